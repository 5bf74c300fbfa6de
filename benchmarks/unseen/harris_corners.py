"""Harris corner response of a grey image from Sobel gradients and a 3 x 3 window."""

import numpy as np

FAMILY = "stencil"
STYLE = "arrays"


def sobel(im):
    across = im[:, 2:] - im[:, :-2]
    down = im[2:] - im[:-2]
    gx = (across[:-2] + 2 * across[1:-1] + across[2:]) / 8
    gy = (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) / 8
    return gx, gy


def window_sum(a):
    h, w = a.shape
    acc = np.zeros((h - 2, w - 2), dtype=a.dtype)
    for dy in range(3):
        for dx in range(3):
            acc += a[dy : dy + h - 2, dx : dx + w - 2]
    return acc


def kernel(image, k):
    gx, gy = sobel(np.pad(image, 2, mode="edge"))
    sxx = window_sum(gx * gx)
    syy = window_sum(gy * gy)
    sxy = window_sum(gx * gy)
    return sxx * syy - sxy**2 - k * (sxx + syy) ** 2


def inputs(size, rng):
    h, w = {"tiny": (21, 26), "small": (290, 390), "large": (2600, 3900)}[size]
    return rng.random((h, w), dtype=np.float32), 0.04
