"""Risk figures of a portfolio from daily prices."""

import numpy as np

TRADING_DAYS = 252


def kernel(prices, weights):
    returns = np.diff(np.log(prices), axis=0)
    cov = np.cov(returns, rowvar=False) * TRADING_DAYS
    corr = np.corrcoef(returns.T)
    pnl = returns @ weights
    var95 = -np.percentile(pnl, 5)
    cvar95 = -pnl[pnl <= -var95].mean()
    wealth = np.cumprod(1 + pnl)
    drawdown = 1 - wealth / np.maximum.accumulate(wealth)
    mean_corr = corr[np.triu_indices_from(corr, 1)].mean()
    return np.sqrt(weights @ cov @ weights), var95, cvar95, drawdown.max(), mean_corr


def make_inputs(size, rng):
    days, assets = {"tiny": (60, 4), "large": (5000, 400)}[size]
    prices = 100 * np.exp(np.cumsum(rng.normal(0, 0.01, (days, assets)), axis=0))
    return prices, rng.dirichlet(np.ones(assets))
