"""Conway's Game of Life, and the population over time."""

import numpy as np


def step(board):
    neighbours = sum(
        np.roll(board, (i, j), axis=(0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if (i, j) != (0, 0)
    )
    return ((neighbours == 3) | (board.astype(bool) & (neighbours == 2))).astype(np.uint8)


def kernel(board, generations):
    population = np.empty(generations, int)
    for t in range(generations):
        board = step(board)
        population[t] = board.sum()
    return board, population, np.argwhere(board)


def make_inputs(size, rng):
    n, generations = {"tiny": (12, 4), "large": (600, 100)}[size]
    return (rng.random((n, n)) < 0.3).astype(np.uint8), generations
