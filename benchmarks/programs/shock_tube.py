"""Sod's shock tube by the Rusanov scheme. Ported from euler1d.f90; the indices start at 1."""

import numpy as np

GAMMA = 1.4e0
CFL = 0.5e0


def kernel(u0, dx, tend):
    nx = u0.shape[1] - 2
    u = np.array(u0, dtype=np.float64, order="F")
    f = np.zeros((3, nx + 2), order="F")
    time = 0.0
    nstep = 0
    while True:
        u[:, 0] = u[:, 1]
        u[:, nx + 1] = u[:, nx]
        smax = 0.0
        for i in range(0, nx + 2):
            rho, vel = u[0, i], u[1, i] / u[0, i]
            p = (GAMMA - 1.0) * (u[2, i] - 0.5 * rho * vel**2)
            if p < 0.0:
                raise RuntimeError("negative pressure in cell {}".format(i))
            f[:, i] = rho * vel, rho * vel**2 + p, vel * (u[2, i] + p)
            smax = max(smax, abs(vel) + (GAMMA * p / rho) ** 0.5)
        dt = min(CFL * dx / smax, tend - time)
        flux = 0.5 * (f[:, 1:] + f[:, :-1]) - 0.5 * smax * (u[:, 1:] - u[:, :-1])
        u[:, 1 : nx + 1] -= dt / dx * (flux[:, 1:] - flux[:, :-1])
        time += dt
        nstep += 1
        if time >= tend:
            return u, nstep


def make_inputs(size, rng):
    nx = {"tiny": 20, "large": 500}[size]
    left = np.arange(nx + 2) <= nx // 2
    return np.array([np.where(left, 1, 0.125), np.zeros(nx + 2), np.where(left, 2.5, 0.25)]), 1.0 / nx, 0.2
