"""The Ray backend. Ray runs in separate processes, so that the service survives its failures."""
