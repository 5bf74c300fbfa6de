"""ROC AUC, the confusion matrix and the calibration error of a binary classifier."""

import numpy as np
from scipy.special import expit


def roc_auc(y_true: np.ndarray, score: np.ndarray) -> float:
    order = np.argsort(-score, kind="stable")
    hits = y_true[order]
    tpr = np.r_[0, np.cumsum(hits) / hits.sum()]
    fpr = np.r_[0, np.cumsum(1 - hits) / (1 - hits).sum()]
    return float(np.trapezoid(tpr, fpr))


def kernel(logits: np.ndarray, y_true: np.ndarray, n_bins: int = 10):
    assert logits.shape == y_true.shape, "one label per logit"
    prob = expit(logits)
    y_pred = (prob > 0.5).astype(int)
    confusion = np.bincount(2 * y_true + y_pred, minlength=4).reshape(2, 2)
    bin_ids = np.digitize(prob, np.linspace(0, 1, n_bins + 1)[1:-1])
    ece = 0.0
    for b in range(n_bins):
        mask = bin_ids == b
        if mask.any():
            ece += mask.mean() * abs(y_true[mask].mean() - prob[mask].mean())
    return roc_auc(y_true, prob), confusion, ece


def make_inputs(size, rng):
    n = {"tiny": 60, "large": 1_000_000}[size]
    y = rng.integers(0, 2, n)
    return rng.normal(y - 0.5, 1.0), y
