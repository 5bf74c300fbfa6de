"""The methods of `np.random.Generator` that are written in the kernel language.

Each makes the draws that NumPy makes, in its order. See `composites` for the rules on names.
"""

from typing import Any

import numpy as np

from compiler.frontend.library.intrinsics import draw_beta, draw_index, draw_multinomial


def shuffle(generator: Any, x: Any, axis: Any = 0) -> None:
    items = np.swapaxes(x, 0, axis) if axis else x
    for position in range(len(items) - 1, 0, -1):
        other = draw_index(generator, position)
        item = items[other].copy() if np.ndim(items[position]) else items[other]
        items[other] = items[position]
        items[position] = item


def permutation(generator: Any, x: Any, axis: Any = 0) -> Any:
    if np.ndim(x) == 0:
        permuted = np.arange(x)
    elif np.ndim(x) == 1:
        permuted = np.array(x)
    else:
        return np.take(x, permutation(generator, np.shape(x)[axis]), axis)
    shuffle(generator, permuted)
    return permuted


def permuted(generator: Any, x: Any, *, axis: Any = None) -> Any:
    if axis is None:
        return permutation(generator, np.ravel(x)).reshape(np.shape(x))
    result = np.array(x)
    _shuffle_rows(generator, np.moveaxis(result, axis, -1))
    return result


def _shuffle_rows(generator: Any, rows: Any) -> None:
    if rows.ndim == 1:
        shuffle(generator, rows)
    else:
        for row in range(len(rows)):
            _shuffle_rows(generator, rows[row])


def choice(
    generator: Any,
    a: Any,
    size: Any = None,
    replace: Any = True,
    p: Any = None,
    axis: Any = 0,
    shuffle: Any = True,
) -> Any:
    if np.ndim(a) == 0 and np.asarray(a).dtype.kind not in "iu":
        raise ValueError("`a` must be a sequence or an integer")
    population = np.shape(a)[axis] if np.ndim(a) else a
    if p is not None:
        p = _convert_probabilities(p, population)
    if not replace:
        count = 1 if size is None else size if np.ndim(size) == 0 else _multiply_sizes(size)
        if count > population:
            raise ValueError("a sample without replacement cannot be larger than the population")
        if p is None:
            sample = _sample_uniformly(generator, population, count, shuffle)
        else:
            sample = _sample_weighted(generator, p, count)
        chosen = sample[0] if size is None else sample.reshape(size)
    elif p is None:
        chosen = generator.integers(0, population, size)
    else:
        chosen = np.searchsorted(_accumulate_probabilities(p), generator.random(size), "right")
    if np.ndim(a):
        return np.take(a, chosen, axis)
    return int(chosen) if size is None else chosen


def _multiply_sizes(sizes: Any) -> Any:
    return sizes[0] * _multiply_sizes(sizes[1:]) if len(sizes) else 1


def _convert_probabilities(p: Any, population: Any) -> Any:
    tolerance = 2**-11.5 if np.asarray(p).dtype == np.float32 else 2**-26
    probabilities = np.asarray(p, np.float64)
    if probabilities.ndim != 1 or len(probabilities) != population:
        raise ValueError("`p` must have one probability for each item of `a`")
    if not np.all(probabilities >= 0):
        raise ValueError("the probabilities `p` must be non-negative, and not NaN")
    if abs(np.sum(probabilities) - 1) > tolerance:
        raise ValueError("the probabilities `p` do not sum to 1")
    return probabilities


def _accumulate_probabilities(p: Any) -> Any:
    cumulative = np.cumsum(p)
    return cumulative / cumulative[-1]


def _sample_weighted(generator: Any, p: Any, count: Any) -> Any:
    """Draw the missing items in rounds, and drop the repetitions of each round."""
    if np.count_nonzero(p > 0) < count:
        raise ValueError("`p` has fewer non-zero entries than `size`")
    sample, weights, found = np.zeros(count, np.int64), p.copy(), 0
    while found < count:
        cumulative = _accumulate_probabilities(weights)
        for _ in range(count - found):
            item = np.searchsorted(cumulative, generator.random(), "right")
            if weights[item] > 0:
                weights[item] = 0.0
                sample[found] = item
                found += 1
    return sample


def _sample_uniformly(generator: Any, population: Any, count: Any, shuffle: Any) -> Any:
    sample = np.zeros(count, np.int64)
    if population > 10_000 and count > population // (50 if shuffle else 20):
        items = np.arange(population)
        _shuffle_tail(generator, items, max(population - count, 1))
        sample[:] = items[population - count :]
    else:
        # Floyd's algorithm, with an open-addressing set.
        table = np.full(2 * count + 1, -1)
        for position in range(count):
            limit = population - count + position
            item = generator.integers(0, limit, endpoint=True)
            if table[_find_slot(table, item)] == item:
                item = np.int64(limit)
            table[_find_slot(table, item)] = item
            sample[position] = item
        if shuffle:
            _shuffle_tail(generator, sample, 1)
    return sample


def _find_slot(table: Any, item: Any) -> Any:
    slot = item % len(table)
    while table[slot] != -1 and table[slot] != item:
        slot = (slot + 1) % len(table)
    return slot


def _shuffle_tail(generator: Any, items: Any, first: Any) -> None:
    for position in range(len(items) - 1, first - 1, -1):
        other = generator.integers(0, position, endpoint=True)
        items[other], items[position] = items[position], items[other]


def _as_batch_shape(size: Any) -> Any:
    return () if size is None else (size,) if np.ndim(size) == 0 else tuple(size)


def multinomial(generator: Any, n: Any, pvals: Any, size: Any = None) -> Any:
    probabilities = np.array(pvals, np.float64)
    if probabilities.shape[-1] == 0 or np.any(np.asarray(n) < 0):
        raise ValueError("`pvals` must not be empty, and `n` must be non-negative")
    if not np.all((probabilities >= 0) & (probabilities <= 1)):
        raise ValueError("`pvals` must be in [0, 1]")
    if np.any(np.sum(probabilities[..., :-1], -1) > 1 + 1e-12):
        raise ValueError("the sum of `pvals[:-1]` must be at most 1")
    batch_shape = (n + probabilities[..., 0]).shape if size is None else _as_batch_shape(size)
    counts = np.zeros((*batch_shape, probabilities.shape[-1]), np.int64)
    trials = np.broadcast_to(np.astype(np.asarray(n), np.int64), batch_shape)
    draw_multinomial(generator, trials, np.broadcast_to(probabilities, counts.shape), counts)
    return counts


def dirichlet(generator: Any, alpha: Any, size: Any = None) -> Any:
    alpha = np.asarray(alpha, np.float64)
    if alpha.ndim != 1 or np.any(alpha < 0):
        raise ValueError("`alpha` must be a vector of non-negative numbers")
    batch_shape = _as_batch_shape(size)
    samples = np.zeros((_multiply_sizes(batch_shape), len(alpha)))
    if len(alpha) > 0 and np.max(alpha) < 0.1:
        _break_sticks(generator, alpha, samples)
    else:
        samples[...] = generator.standard_gamma(alpha, samples.shape)
        samples *= 1 / np.sum(samples, 1, keepdims=True)
    return samples.reshape((*batch_shape, len(alpha)))


def _break_sticks(generator: Any, alpha: Any, samples: Any) -> None:
    """Fill `samples` from beta draws, since gamma draws for a small `alpha` underflow."""
    remaining_alpha = np.cumsum(alpha[::-1])[::-1]
    if remaining_alpha[0] > 0:
        for sample in samples:
            remainder = 1.0
            for part in range(len(alpha) - 1):
                fraction = draw_beta(generator, alpha[part], remaining_alpha[part + 1])
                sample[part] = remainder * fraction
                remainder *= 1 - fraction
                if remaining_alpha[part + 1] == 0:
                    break
            sample[-1] = remainder


def multivariate_normal(
    generator: Any,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: Any = "warn",
    tol: Any = 1e-8,
    *,
    method: Any = "svd",
) -> Any:
    mean, cov = np.asarray(mean), np.asarray(cov)
    if "c" in (mean.dtype.kind, cov.dtype.kind):
        raise TypeError("`mean` and `cov` must be real")
    if mean.ndim != 1 or cov.shape != (len(mean), len(mean)):
        raise ValueError("`mean` must be a vector, and `cov` a square matrix of that length")
    if check_valid not in ("warn", "raise", "ignore") or method not in ("svd", "eigh", "cholesky"):
        raise ValueError("`check_valid` or `method` has an unknown value")
    batch_shape = _as_batch_shape(size)
    normals = generator.standard_normal((_multiply_sizes(batch_shape), len(mean)))
    factor, is_valid = _factor_covariance(cov.astype(np.float64), method, tol)
    if check_valid == "raise" and not is_valid:
        raise ValueError("`cov` is not symmetric positive-semidefinite")
    return (mean + normals @ factor.T).reshape((*batch_shape, len(mean)))


def _factor_covariance(cov: Any, method: Any, tol: Any) -> Any:
    """Return a square root of `cov`, and whether `cov` is positive-semidefinite."""
    if method == "cholesky":
        return np.linalg.cholesky(cov), True
    if method == "eigh":
        values, vectors = np.linalg.eigh(cov)
        return vectors * np.sqrt(np.abs(values)), not np.any(values < -tol)
    vectors, values, transposed = np.linalg.svd(cov)
    is_valid = np.allclose((transposed.T * values) @ transposed, cov, tol, tol)
    return vectors * np.sqrt(values), is_valid
