"""Gradients of batch normalisation for NCHW activations, from the saved statistics."""

import numpy as np

FAMILY = "reduction"
STYLE = "arrays"


def kernel(grad_out, x, weight, mean, inv_std):
    n, c, h, w = x.shape
    count = n * h * w
    axes = (0, 2, 3)
    x_hat = (x - mean) * inv_std

    grad_bias = grad_out.sum(axis=axes, keepdims=True)
    grad_weight = (grad_out * x_hat).sum(axis=axes, keepdims=True)

    grad_x = grad_out - grad_bias / count
    grad_x -= x_hat * (grad_weight / count)
    grad_x *= weight.reshape(1, c, 1, 1) * inv_std
    return grad_x, grad_weight.ravel(), grad_bias.ravel()


def inputs(size, rng):
    shape = {"tiny": (3, 5, 6, 7), "small": (10, 24, 14, 18), "large": (48, 120, 56, 56)}[size]
    x = 1.5 * rng.standard_normal(shape, dtype=np.float32) + 0.3
    grad_out = rng.standard_normal(shape, dtype=np.float32) + 0.2 * x
    weight = rng.uniform(0.5, 1.5, shape[1]).astype(np.float32)
    mean = x.mean(axis=(0, 2, 3), keepdims=True)
    inv_std = 1 / np.sqrt(x.var(axis=(0, 2, 3), keepdims=True) + 1e-5)
    return grad_out, x, weight, mean, inv_std
