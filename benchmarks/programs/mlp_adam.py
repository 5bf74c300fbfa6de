"""A two-layer classifier, trained with Adam."""

import numpy as np
from scipy.special import softmax


def gradients(params, X, y):
    h = np.maximum(X @ params["W1"] + params["b1"], 0)
    probs = softmax(h @ params["W2"] + params["b2"], axis=1)
    loss = -np.log(probs[np.arange(len(y)), y]).mean()
    delta = (probs - np.eye(probs.shape[1])[y]) / len(y)
    dh = (delta @ params["W2"].T) * (h > 0)
    return loss, {"W1": X.T @ dh, "b1": dh.sum(0), "W2": h.T @ delta, "b2": delta.sum(0)}


def kernel(params, X, y, epochs, lr=1e-2):
    params = {k: v.copy() for k, v in params.items()}
    m = {k: np.zeros_like(v) for k, v in params.items()}
    v = {k: np.zeros_like(p) for k, p in params.items()}
    history = []
    for t in range(1, epochs + 1):
        loss, grads = gradients(params, X, y)
        history.append(loss)
        for k in params:
            m[k] = 0.9 * m[k] + 0.1 * grads[k]
            v[k] = 0.999 * v[k] + 0.001 * grads[k] ** 2
            params[k] -= lr * (m[k] / (1 - 0.9**t)) / (np.sqrt(v[k] / (1 - 0.999**t)) + 1e-8)
    return params, np.array(history)


def make_inputs(size, rng):
    n, d, h, epochs = {"tiny": (20, 5, 7, 4), "large": (4000, 64, 128, 40)}[size]
    params = {"W1": rng.normal(0, 0.1, (d, h)), "b1": np.zeros(h), "W2": rng.normal(0, 0.1, (h, 3)), "b2": np.zeros(3)}
    return params, rng.normal(size=(n, d)), rng.integers(0, 3, n), epochs
