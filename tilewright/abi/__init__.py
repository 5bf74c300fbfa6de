"""The calling convention of a built kernel, for the client and the service. It needs only NumPy."""
