"""The host's CPUs, memory, C compiler and installation, for the client and the workers.

These modules import only the standard library.
"""
