"""OLS with heteroskedasticity-robust standard errors."""

import numpy as np


def kernel(y, regressors):
    n = y.size
    X = np.column_stack([np.ones(n), regressors])
    k = X.shape[1]
    XtX_inv = np.linalg.inv(X.T @ X)
    beta = XtX_inv @ X.T @ y
    resid = y - X.dot(beta)
    meat = (X * resid[:, None] ** 2).T @ X
    vcov = n / (n - k) * XtX_inv @ meat @ XtX_inv
    se = np.sqrt(np.diag(vcov))
    r2 = 1 - resid.var() / y.var()
    durbin_watson = np.sum(np.ediff1d(resid) ** 2) / np.sum(resid**2)
    return dict(beta=beta, se=se, t=beta / se, r2=r2, dw=durbin_watson)


def make_inputs(size, rng):
    n, k = {"tiny": (40, 3), "large": (500_000, 12)}[size]
    X = rng.normal(size=(n, k))
    return 1 + X @ rng.normal(size=k) + rng.normal(size=n) * (1 + abs(X[:, 0])), X
