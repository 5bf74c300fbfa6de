"""Predator and prey, with SciPy's ODE solver in the role of ode45."""

import numpy as np
from scipy.integrate import solve_ivp


def kernel(y0, p, t):
    def odefun(t, y):
        dydt = np.zeros(2)
        dydt[0] = p[0] * y[0] - p[1] * y[0] * y[1]
        dydt[1] = p[2] * y[0] * y[1] - p[3] * y[1]
        return dydt

    sol = solve_ivp(odefun, [t[0], t[-1]], y0, t_eval=t, rtol=1e-8, atol=1e-10)
    prey, predators = sol.y
    return prey.max(), predators.max(), sol.y.T


def make_inputs(size, rng):
    T = {"tiny": 5, "large": 500}[size]
    return np.array([10.0, 5.0]), np.array([1.1, 0.4, 0.1, 0.4]), np.linspace(0, T, 10 * T)
