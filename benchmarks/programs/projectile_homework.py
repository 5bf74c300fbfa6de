"""Homework 3: which launch angle goes furthest with air resistance?"""

import math

import numpy as np

g = 9.81


def fly(speed, angle, drag, dt):
    x = [0.0]
    y = [0.0]
    vx = speed * math.cos(math.radians(angle))
    vy = speed * math.sin(math.radians(angle))
    while y[-1] >= 0:
        v = math.sqrt(vx**2 + vy**2)
        vx = vx - drag * v * vx * dt
        vy = vy - (g + drag * v * vy) * dt
        x.append(x[-1] + vx * dt)
        y.append(y[-1] + vy * dt)
    return x[-1], max(y)


def kernel(angles, speed, dt):
    ranges = []
    heights = []
    for angle in angles:
        r, h = fly(speed, angle, 0.005, dt)
        ranges.append(r)
        heights.append(h)
    best = ranges.index(max(ranges))
    return angles[best], ranges[best], heights[best]


def make_inputs(size, rng):
    n, dt = {"tiny": (5, 0.05), "large": (80, 0.0005)}[size]
    return np.linspace(10, 80, n), 50.0, dt
