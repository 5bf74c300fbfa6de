"""NumPy's Fourier transforms. Each takes rows and a scale factor."""

from math import log2, prod

from .bindings import Gufunc, Routine


def _estimate_work(*shapes: tuple[int, ...]) -> float:
    return 4 * prod(shapes[-1]) * log2(shapes[-1][-1] + 1)


ROUTINES: dict[str, Routine] = {
    f"fft.{name}": Gufunc("numpy.fft._pocketfft_umath", name, work=_estimate_work)
    for name in ("fft", "ifft", "rfft_n_even", "rfft_n_odd", "irfft")
}
