"""Kernel-language source of the methods of `scipy.stats.norm`."""

import math
from typing import Any

import numpy as np

from compiler.frontend.library.special_source import ndtr, ndtri


def _standardize(x: Any, loc: Any, scale: Any) -> Any:
    scale = np.asarray(scale)
    return np.where(scale > 0, ((np.asarray(x) - np.asarray(loc)) / scale), np.nan).astype(float)


def pdf(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z = _standardize(x, loc, scale)
    return np.exp(-z * z / 2) / math.sqrt(2 * np.pi) / scale


def logpdf(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z = _standardize(x, loc, scale)
    return -z * z / 2 - math.log(2 * np.pi) / 2 - np.log(scale)


def cdf(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return ndtr(_standardize(x, loc, scale))


def sf(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return ndtr(-_standardize(x, loc, scale))


def ppf(q: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return np.where(np.asarray(scale) > 0, ndtri(q) * scale + loc, np.nan).astype(float)[()]
