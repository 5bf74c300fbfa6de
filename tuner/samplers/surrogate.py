"""Predicts the performance of untried configurations with a scikit-learn Gaussian process.

This module takes half a second to import, so it is imported when the first model is needed.
"""

from contextlib import AbstractContextManager

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.special import ndtr
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from threadpoolctl import ThreadpoolController

from tuner.samplers.features import FeatureEncoder, FloatArray, IndexArray

_PRIOR_NOISE = 0.02
# The prior's standard deviation, for the logarithms of the relevances and of the noise.
_PRIOR_STD = 1.2
_MAX_OPTIMIZER_STEPS = 10
_REFIT_GROWTH_FACTOR = 1.15
# The prior mean is this many standard deviations below the mean of the observations.
_PRIOR_MEAN_OFFSET = 0.3
# The model underestimates its variance, since it trains on points that it chose.
_VARIANCE_INFLATION = 2.5
_NON_POWER_OF_TWO_WEIGHT = 0.2
_THREAD_POOLS = ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread. Its threads spin after their work, which disturbs measurements."""
    limit: AbstractContextManager[object] = _THREAD_POOLS.limit(limits=1, user_api="blas")
    return limit


class Posterior:
    """The joint posterior of some candidates, which is updated as they are chosen for a batch."""

    def __init__(
        self,
        mean_improvement: FloatArray,
        covariance: FloatArray,
        noise: float,
        prior_weights: FloatArray,
    ) -> None:
        self._mean_improvement = mean_improvement
        self._covariance = covariance
        self._noise = noise
        self._prior_weights = prior_weights

    def compute_acquisition(self) -> FloatArray:
        """Return each candidate's expected improvement, times its prior weight."""
        return self._prior_weights * _compute_expected_improvement(
            self._mean_improvement, self._covariance.diagonal()
        )

    def condition_on_pending(self, candidate: int) -> None:
        """Reduce the covariance as if `candidate` were observed, which diversifies a batch."""
        covariances = self._covariance[candidate]
        explained = np.outer(covariances, covariances) / (covariances[candidate] + self._noise)
        self._covariance = self._covariance - explained


class Surrogate:
    """A Gaussian process with a Matern kernel and one learned relevance for each feature group."""

    def __init__(self, encoder: FeatureEncoder) -> None:
        self._encoder = encoder
        self._prior = np.log(np.append(encoder.prior_relevance, _PRIOR_NOISE))
        self._log_hyperparameters = self._prior
        self._next_refit_count = 6.0

    def fit(self, value_indices: IndexArray, ms: FloatArray, sample_count: int) -> FloatArray:
        """Fit the model, and return each configuration's denoised objective (higher is better).

        A failure has infinite `ms`. `sample_count` counts all samples so far. As it grows, the
        hyperparameters are refitted at geometrically increasing intervals.
        """
        # Times would only tell the bad settings apart, and plain speeds only the good ones.
        speed = np.sqrt(ms.min() / ms)
        objective = (speed - speed.mean()) / (speed.std() or 1.0) + _PRIOR_MEAN_OFFSET
        columns = self._encoder.encode_configurations(value_indices)
        if sample_count >= self._next_refit_count:
            self._next_refit_count = sample_count * _REFIT_GROWTH_FACTOR
            self._fit_hyperparameters(columns, objective)
        self._feature_scales = np.exp(self._log_hyperparameters[self._encoder.groups] / 2)
        self._noise = float(np.exp(self._log_hyperparameters[-1]))
        self._model = GaussianProcessRegressor(Matern(nu=1.5), alpha=self._noise, optimizer=None)
        self._model.fit(columns * self._feature_scales, objective)
        smoothed: FloatArray = objective - self._noise * self._model.alpha_
        self._best_objective = smoothed.max()
        self._prefers_powers_of_two = not self._encoder.count_penalized_sizes(value_indices)[
            smoothed.argmax()
        ]
        return smoothed

    def compute_acquisition(self, value_indices: IndexArray) -> FloatArray:
        """Return each configuration's expected improvement, times its prior weight."""
        mean, deviation = self._model.predict(self._encode_inputs(value_indices), return_std=True)
        return self._compute_prior_weights(value_indices) * _compute_expected_improvement(
            mean - self._best_objective, deviation**2
        )

    def compute_posterior(self, value_indices: IndexArray) -> Posterior:
        mean, covariance = self._model.predict(self._encode_inputs(value_indices), return_cov=True)
        return Posterior(
            mean - self._best_objective,
            covariance,
            self._noise,
            self._compute_prior_weights(value_indices),
        )

    def _compute_prior_weights(self, value_indices: IndexArray) -> FloatArray:
        """Return weights that penalise sizes other than powers of two, while the best has none."""
        return np.float_power(
            _NON_POWER_OF_TWO_WEIGHT,
            self._encoder.count_penalized_sizes(value_indices) * self._prefers_powers_of_two,
        )

    def _encode_inputs(self, value_indices: IndexArray) -> FloatArray:
        inputs: FloatArray = (
            self._encoder.encode_configurations(value_indices) * self._feature_scales
        )
        return inputs

    def _fit_hyperparameters(self, columns: FloatArray, objective: FloatArray) -> None:
        self._log_hyperparameters = minimize(
            self._compute_loss,
            self._log_hyperparameters,
            args=(columns, objective),
            jac=True,
            method="L-BFGS-B",
            bounds=[(mean - 5, mean + 5) for mean in self._prior],
            options={"maxfun": _MAX_OPTIMIZER_STEPS, "maxiter": _MAX_OPTIMIZER_STEPS},
        ).x

    def _compute_loss(
        self, log_hyperparameters: FloatArray, columns: FloatArray, objective: FloatArray
    ) -> tuple[float, FloatArray]:
        """Return the negative log posterior and its gradient.

        scikit-learn's gradient builds a matrix for each column, where one product suffices.
        """
        groups, noise = self._encoder.groups, np.exp(log_hyperparameters[-1])
        inputs, identity = columns * np.exp(log_hyperparameters[groups] / 2), np.eye(len(objective))
        squared_norms = (inputs**2).sum(axis=1)
        distance = np.sqrt(
            3 * np.maximum(squared_norms[:, None] + squared_norms - 2 * inputs @ inputs.T, 0)
        )
        decay = np.exp(-distance)
        factor = cho_factor((1 + distance) * decay + noise * identity, check_finite=False)
        inverse = cho_solve(factor, identity, check_finite=False)
        weights = inverse @ objective
        covariance_gradient = (inverse - np.outer(weights, weights)) / 2
        distance_gradient = -3 * covariance_gradient * decay
        column_gradient = distance_gradient.sum(axis=1) @ inputs**2 - (
            inputs * (distance_gradient @ inputs)
        ).sum(axis=0)
        gradient = np.append(
            np.bincount(groups, column_gradient), noise * covariance_gradient.trace()
        )
        prior_z_scores = (log_hyperparameters - self._prior) / _PRIOR_STD
        loss = (
            objective @ weights / 2
            + np.log(factor[0].diagonal()).sum()
            + prior_z_scores @ prior_z_scores / 2
        )
        return loss, gradient + prior_z_scores / _PRIOR_STD


def _compute_expected_improvement(mean_improvement: FloatArray, variance: FloatArray) -> FloatArray:
    deviation = np.sqrt(np.maximum(_VARIANCE_INFLATION * variance, 1e-12))
    z_score = mean_improvement / deviation
    improvement: FloatArray = mean_improvement * ndtr(z_score) + deviation * np.exp(
        -(z_score**2) / 2
    ) / np.sqrt(2 * np.pi)
    return improvement
