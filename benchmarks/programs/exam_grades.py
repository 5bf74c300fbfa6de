"""Curve the exam scores and count the letter grades. A missed exam is NaN."""

import numpy as np


def kernel(scores):
    z = (scores - np.nanmean(scores, axis=0)) / np.nanstd(scores, axis=0, ddof=1)
    curved = np.round(75 + 10 * z, 1)
    curved[np.isnan(curved)] = 0
    final = np.sort(curved, axis=1)[:, 1:].mean(axis=1)  # drop the lowest
    points = np.select([final >= 90, final >= 80, final >= 70, final >= 60], [4, 3, 2, 1], default=0)
    grades, how_many = np.unique(points, return_counts=True)
    return final, grades, how_many, np.nanmedian(scores)


def make_inputs(size, rng):
    students = {"tiny": 25, "large": 400_000}[size]
    scores = rng.normal(70, 12, (students, 5))
    scores[rng.random(scores.shape) < 0.05] = np.nan
    return (scores,)
