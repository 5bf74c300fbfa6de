"""An ensemble of driven pendulums, integrated by RK4."""

import numpy as np


class Pendulum:
    def __init__(self, damping, drive, omega):
        self.damping = damping
        self.drive = drive
        self.omega = omega

    def rhs(self, t, y):
        theta, v = y
        return np.array([v, -self.damping * v - np.sin(theta) + self.drive * np.cos(self.omega * t)])


def rk4(f, t, y, h):
    k1 = f(t, y)
    k2 = f(t + h / 2, y + h / 2 * k1)
    k3 = f(t + h / 2, y + h / 2 * k2)
    k4 = f(t + h, y + h * k3)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def kernel(y0, steps):
    system = Pendulum(0.5, 0.9, 2 / 3)
    y, h = y0, 0.01
    for n in range(steps):
        y = rk4(system.rhs, n * h, y, h)
    return (y[0] + np.pi) % (2 * np.pi) - np.pi, y[1]


def make_inputs(size, rng):
    n, steps = {"tiny": (5, 20), "large": (2000, 1000)}[size]
    return rng.normal(size=(2, n)), steps
