"""The solvers and factorisations of `numpy.linalg` and `scipy.linalg`."""
