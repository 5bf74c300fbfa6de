"""Lab report: fit a calibration curve, reject the outliers, and fit again."""

import numpy as np


def kernel(voltage, temperature):
    coeffs = np.polyfit(voltage, temperature, 2)
    residuals = temperature - np.polyval(coeffs, voltage)
    mad = np.median(np.abs(residuals - np.median(residuals)))
    good = np.abs(residuals) < 3 * 1.4826 * mad
    coeffs = np.polyfit(voltage[good], temperature[good], 2)
    sensitivity = np.polyval(np.polyder(coeffs), voltage.mean())
    print("rejected %d points" % (len(good) - good.sum()))
    return coeffs, sensitivity


def make_inputs(size, rng):
    n = {"tiny": 40, "large": 1_000_000}[size]
    v = rng.uniform(0, 5, n)
    return v, 3 + 20 * v - 0.8 * v**2 + 0.2 * rng.standard_t(2, n)
