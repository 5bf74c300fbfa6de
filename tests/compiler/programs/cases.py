"""The registry of example kernels, and factories for their arguments.

A factory takes a `numpy.random.Generator` and returns a tuple of fresh arguments. Importing a
module of `tests.compiler.programs` adds its kernels to `CASES`.
"""

import numpy as np

CASES = {}


def register_case(factory):
    """Return a decorator that registers a kernel with its argument `factory`, unchanged."""

    def register(function):
        CASES[function] = factory
        return function

    return register


def make_normal(*shapes, dtype=np.float64):
    """Return a factory of one standard normal array for each shape.

    Complex arrays also have a random imaginary part.
    """

    def create_array(rng, shape):
        values = rng.standard_normal(shape)
        if np.dtype(dtype).kind == "c":
            values = values + 1j * rng.standard_normal(shape)
        return values.astype(dtype)

    return lambda rng: tuple(create_array(rng, shape) for shape in shapes)


def make_uniform(low, high, *shapes, dtype=np.float64):
    return lambda rng: tuple(rng.uniform(low, high, shape).astype(dtype) for shape in shapes)


def make_integers(low, high, *shapes, dtype=np.int64):
    """Return a factory of arrays of integer values in [low, high), in any dtype."""
    return lambda rng: tuple(rng.integers(low, high, shape).astype(dtype) for shape in shapes)


def make_booleans(*shapes):
    return make_integers(0, 2, *shapes, dtype=np.bool_)


def make_zeros(*shapes, dtype=np.float64):
    return lambda rng: tuple(np.zeros(shape, dtype) for shape in shapes)


def make_permutation(size, dtype=np.int64):
    return lambda rng: (rng.permutation(size).astype(dtype),)


def make_ascending(size):
    return lambda rng: (np.cumsum(rng.uniform(0.1, 1.0, size)),)


def make_positive_definite(size):
    """Return a factory of a symmetric, diagonally dominant matrix, which needs no pivoting."""

    def create_arguments(rng):
        noise = rng.uniform(-0.5, 0.5, (size, size))
        return (noise + noise.T + (size + 1) * np.eye(size),)

    return create_arguments


def make_csr_matrix(rows, columns):
    """Return a factory of the row pointers, column indices and values of a CSR matrix.

    One row is empty.
    """

    def create_arguments(rng):
        is_nonzero = rng.random((rows, columns)) < 0.25
        is_nonzero[rows // 2] = False
        pointers = np.concatenate([[0], np.cumsum(is_nonzero.sum(axis=1))]).astype(np.int32)
        indices = np.nonzero(is_nonzero)[1].astype(np.int32)
        return pointers, indices, rng.standard_normal(indices.size)

    return create_arguments


def combine_factories(*parts):
    """Return a factory that concatenates the arguments of the factories in `parts`.

    A part that is not callable is passed unchanged.
    """
    return lambda rng: tuple(
        argument for part in parts for argument in (part(rng) if callable(part) else (part,))
    )
