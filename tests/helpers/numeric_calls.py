"""Calls of the library's histograms, lookups and other small functions, to compare with CPython."""

# ruff: noqa: E501  Each line of a table is one kernel.

import numpy as np

_random = np.random.default_rng(0)
ARGUMENTS = {
    "x": _random.standard_normal(12),
    "y": _random.uniform(0.1, 0.9, 12),
    "f": _random.standard_normal(12).astype(np.float32),
    "z": _random.standard_normal(12) + 1j * _random.standard_normal(12),
    "odd": np.array([np.nan, 1.5, -np.inf, -0.0, np.inf, 2.5, 1, -1, 0.5, -2, 1e-300, 5e-324]),
    # Each element is within an ulp of an edge of 10 bins over [0, 1].
    "tenths": np.nextafter(
        np.arange(33) // 3 * 0.1, np.arange(33) // 3 * 0.1 + np.arange(33) % 3 - 1
    ),
    "knots": np.array([-2, -1.5, -1, 0, 0, 1e-3, 2e-3, 0.5, 1, 1.5, 2.5, 2.5]),
    "I": np.array([3, 0, 3, 5, 1, 2, 0, 0, 4, 3, 1, 5]),
    "pixels": _random.integers(0, 256, (33, 35)).astype(np.uint8),
    "m": _random.random(12) < 0.5,
    "A": _random.standard_normal((4, 5)),
    "holes": np.where(np.tri(4, 5, dtype=bool), np.nan, _random.standard_normal((4, 5))),
    "T": _random.standard_normal((2, 3, 4)),
    "n": 3,
    "s": 1.5,
}
# Each line is a kernel over `ARGUMENTS`: optional statements, then expressions to return.
COMMON_CALLS = """
np.histogram(tenths, 10, (0, 1)), np.histogram(pixels, 7, (10, 200), density=True), np.histogram(odd, knots, weights=y)
np.interp(odd, knots, x), np.interp(pixels, knots * 100, x, -1, s), np.digitize(odd, knots), np.digitize(odd, knots[::-1], True)
np.gradient(A, s, y[:5].cumsum(), edge_order=2), np.nanstd(holes, 1, ddof=1), np.corrcoef(x, y), np.triu_indices(4, 1), np.hanning(n)
special.logsumexp(A, 0), special.softmax(f), special.expit(odd), special.gammaln(odd[:11] * 2), A.T.flat[n::4], np.fix(x)
""".strip().splitlines()
RARE_CALLS = """
np.histogram(f), np.histogram(I, n, weights=I), np.histogram(x[:1]), np.histogram(x[:0], 2), np.histogram(x[m], 4, density=True), np.histogram_bin_edges(I, 4, [0, s])
np.histogram(tenths.astype(np.float32), 10, (0.1, 0.7)), np.histogram(pixels.astype(np.int8), [-100, 0, 5], weights=pixels * 0.5), np.histogram(odd, [-np.inf, 0, np.inf], weights=z), np.histogram(x, knots, weights=odd)
np.histogram2d(odd, y, (4, n), [[-1, 2.5], [0, 1]], weights=x), np.histogram2d(f, f[::-1], knots[:4], density=True), np.histogramdd(A[:, :3], 2)[0]
np.interp(s, [1, 2], [3, 5]), np.interp(knots, knots, odd), np.interp(odd, knots[:1], I[:1]), np.interp(A, knots, z, right=1j)
np.digitize(s, [1, 2]), np.digitize(tenths, np.linspace(0, 1, 11), right=True), np.digitize(pixels, I[:0]), np.digitize(I, [-np.inf, 0, 1, 2, 3, 3, 4, np.inf])
np.gradient(I), np.gradient(f, s, edge_order=2), np.gradient(odd, np.arange(12)), np.gradient(T, 2, axis=(0, -1)), np.gradient(z, I.cumsum() + np.arange(12))
np.nanvar(holes), np.nanvar(I), np.nanstd(f, keepdims=True), np.nanvar(z), np.nanprod(holes, 0), np.nancumsum(holes), np.nancumprod(holes, 1), np.nanargmax(odd), np.nanargmin(holes, 1)
np.corrcoef(A, rowvar=False), np.corrcoef(x), np.corrcoef(z, x), np.cov(x, y), np.minmax(A, 0), np.average(A, 1, y[:5], True), x.mean(where=m)
np.cumulative_sum(A, axis=1, include_initial=True), np.cumulative_prod(I), np.diff(A, prepend=0, append=A[:, :1]), np.ediff1d(A, s, [1, 2]), np.unwrap(A * 9, axis=0), np.unwrap(I, period=4)
np.correlate(z, z[:3]), np.correlate(x[:4], z, "same"), np.correlate(I[:2], I, "full"), np.hamming(8), np.blackman(1), np.bartlett(0), np.kaiser(7, 14), np.i0(x * 15) / np.exp(abs(x * 15)), np.i0(f)
np.vander(I[:4]), np.vander(f, n, True), np.polyder(y[:4], 2), np.polyint(I[:3], 2, [1, s]), np.polyadd(x[:2], I), np.polysub(x, [1])
np.tril_indices(4, -1, 2), np.triu_indices(2, -5, n), np.triu_indices_from(A, 9), np.tril_indices_from(A), np.diag_indices(n), np.diag_indices_from(A[:, :4]), A[np.mask_indices(4, np.triu, 1)].sum()
np.ravel_multi_index((I, I[::-1]), (6, 4), ("raise", "wrap"), "F"), np.choose(I % 3, [f, 2, f * 2]), I.choose(A[:, :1], mode="clip"), x.take(I * 5, mode="wrap"), knots.searchsorted(x)
np.compress(m[:4], A, 0).sum(0), np.extract(A > 0, A).sum(), x.compress(m).sum(), np.trim_zeros(I[6:]).mean(), np.delete(x, [1, -1]).sum(), np.delete(A, n, 1), np.delete(x, I[0])
np.put(A.T, I, [1, 2]); x.put(20, s, mode="wrap"); np.place(y, m, [7, 8]); np.putmask(f, m, [1, 2, 3]); np.put_along_axis(T, T.argmax(1)[:, None], 0, 1); 0
q = A.flat[:4]; A.T.flat[::3] += 1; T.flat[I] = s; holes.flat = 2; pixels.flat[n] = 1; q, sum(v for v in A.T.flat), A.flat[-1], A.nbytes
np.piecewise(x, [x < 0, x > 1], [np.exp, 2, lambda v: v * s]), np.apply_along_axis(np.cumsum, 1, T), np.apply_along_axis(lambda v: v @ v, 0, A), np.apply_over_axes(np.sum, T, [0, 2])
np.insert(x, 0, 0), np.insert(A, 1, [1, 2, 3, 4], 1), np.insert(I, [2, -1, 2], x[:3] * 9), np.insert(A, I[4], s, 0), np.resize(I, (5, n)), np.block([[A, A[:, :1]], [x[:5], s]])
np.logspace(0, s, 4), np.geomspace(-1, -1000, 4), np.linspace(0, s, 5, retstep=True), np.r_[0, f, s], np.r_[1:4, 0:1:3j], np.c_[x, I], np.ogrid[:n, 0:1:3j], A[np.index_exp[1:]]
np.atleast_3d(x), np.dstack((x, y)), np.diagflat(A[:1], 1), np.hsplit(A, [2])[1], np.vsplit(A, 2)[1], np.dsplit(T, 2)[0], np.unstack(T), np.rot90(T, -1, (1, 2)), np.rollaxis(T, 2), np.matrix_transpose(T)
np.broadcast_arrays(A[:, :1], x), np.broadcast_shapes(A.shape, (2, 1, 1)), np.asanyarray(I, float), np.asarray_chkfinite(x), np.asfortranarray(A), np.array(x, ndmin=2), np.meshgrid(x, I, sparse=True)
F = np.zeros((2, 3), order="F"); F.T.reshape(-1)[1] = 1; F.reshape(-1)[2] = 2; G = np.array(A, order="F"); G.T.ravel()[1] = 3; F, G, A.copy("F")
np.packbits(m), np.packbits(I.reshape(2, 6), 1, "little"), np.unpackbits(pixels[:2, :2], 0, -3), np.bitwise_count(I - 3), np.bitwise_count(pixels)
np.modf(odd), np.frexp(odd), np.frexp(f), np.ldexp(odd, I * 430 - 1075) == odd * 2.0 ** (I * 215 - 537) * 2.0 ** (I * 215 - 538), np.spacing(odd), np.logaddexp2(odd, odd[:, None]), np.angle(z, True)
np.isposinf(odd), np.isneginf(odd), np.iscomplex(z), np.isreal(x), np.iscomplexobj(z), np.isrealobj(s), np.array_equiv(x, [x, x]), np.matvec(T, x[:4]), np.vecmat(z[:4], A)
np.issubdtype(f.dtype, np.floating), np.isdtype(I.dtype, "integral"), np.can_cast(f.dtype, float), callable(np.sin), np.short(n), sys.float_info.epsilon
special.logit(odd / 2), special.logit(f), special.log_expit(odd), special.softplus(f), special.exprel(odd), special.expm1(I), special.log1p(y), special.gamma(odd[:10]), special.factorial(I - 1), special.erf(pixels[0])
special.xlogy(odd, odd[:, None]), special.xlog1py(I, f), special.entr(odd), special.rel_entr(odd, odd[:, None]), special.kl_div(odd, odd[:, None]), special.betaln(y, 1e9), special.betaln(I - 4, 2)
special.logsumexp(odd[2:4]), special.logsumexp(odd[:, None], 1), special.logsumexp(I), special.logsumexp(T, (0, 2), T[0], True, True), special.logsumexp(f, b=2), special.log_softmax(A, 1)
special.ndtr(odd), special.ndtri(odd[:11] / 2), special.erfinv(np.tanh(x * 4)), stats.norm.pdf(f, 1, s), stats.norm.logpdf(x, y, x), stats.norm.cdf(s), stats.norm.sf(odd), stats.norm.ppf(y, 1, s)
np.logaddexp.reduce(A, 1), np.subtract.reduce(I), np.fmax.accumulate(odd), np.gcd.reduce(I[:1] - 9), np.add.reduceat(pixels[0], I), np.maximum.reduceat(A, [0, 2], 1)
ndimage.convolve(holes, [[1, 0], [0, 2], [1, 1]]), ndimage.correlate(f, y[:4], mode="constant", cval=s), ndimage.convolve(I, [1, 2, -1], mode="mirror")
math.factorial(I[3] * 4), math.comb(I[3] * 13, 30), math.perm(n, I[3]), math.isqrt(I[0] ** 38 - 1), math.lcm(I[3], -15), math.isclose(s, x[0]), math.dist(x, y), math.modf(x[0]), math.frexp(s), math.ldexp(s, n), math.hypot(s, n, x[0]), s / constants.k
""".strip().splitlines()
# These have results of a size from data, or call a routine, which CUDA refuses.
CPU_CALLS = """
np.bincount(I), np.bincount(I, x, 8), np.bincount(pixels[0]), np.bincount(I[:0], minlength=n), np.bincount(m)
np.interp(x * 9, y, x, period=0.5), np.interp(x[m], knots[1:][::-2], y[:6]), np.polyfit(x, y, 2), np.polyfit(x[:4], A, 1, w=y[:4])
""".strip().splitlines()


def build_kernel_source(line):
    """Return a kernel with the statements of `line`, which takes the `ARGUMENTS`."""
    *statements, last = line.split("; ")
    body = "".join(f"    {statement}\n" for statement in [*statements, f"return {last}"])
    imports = "import math, sys\nfrom scipy import constants, ndimage, special, stats"
    return f"{imports}\ndef kernel({', '.join(ARGUMENTS)}):\n{body}"
