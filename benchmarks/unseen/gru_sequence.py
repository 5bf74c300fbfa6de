"""Forward pass of a gated recurrent unit over a batch of sequences."""

import numpy as np

FAMILY = "contraction"
STYLE = "arrays"


def sigmoid(a):
    return 1 / (1 + np.exp(-a))


def kernel(xs, h0, w_in, w_rec, bias):
    seq_len, batch, _ = xs.shape
    H = h0.shape[1]
    states = np.empty((seq_len, batch, H), dtype=xs.dtype)
    h = h0
    for t in range(seq_len):
        gi = np.dot(xs[t], w_in) + bias
        gh = np.dot(h, w_rec)
        reset = sigmoid(gi[:, :H] + gh[:, :H])
        update = sigmoid(gi[:, H : 2 * H] + gh[:, H : 2 * H])
        candidate = np.tanh(gi[:, 2 * H :] + reset * gh[:, 2 * H :])
        h = (1 - update) * candidate + update * h
        states[t] = h
    return states, h


def inputs(size, rng):
    seq_len, batch, n_in, hidden = {
        "tiny": (4, 3, 7, 10),
        "small": (20, 24, 50, 80),
        "large": (50, 96, 200, 300),
    }[size]
    limit = hidden**-0.5
    xs = rng.standard_normal((seq_len, batch, n_in), dtype=np.float32)
    h0 = rng.uniform(-0.5, 0.5, (batch, hidden)).astype(np.float32)
    w_in = rng.uniform(-limit, limit, (n_in, 3 * hidden)).astype(np.float32)
    w_rec = rng.uniform(-limit, limit, (hidden, 3 * hidden)).astype(np.float32)
    bias = rng.uniform(-limit, limit, 3 * hidden).astype(np.float32)
    return xs, h0, w_in, w_rec, bias
