"""Edit: none but the decorator."""

import numba
import numpy as np


@numba.njit
def kernel(model, measurements):
    state_size = model.transition.shape[0]
    state, covariance = np.zeros(state_size), np.eye(state_size)
    estimates, log_likelihood = np.empty((len(measurements), state_size)), 0.0
    for index, measurement in enumerate(measurements):
        state = model.transition @ state
        covariance = model.transition @ covariance @ model.transition.T + model.process_noise
        residual = measurement - model.observation @ state
        innovation = model.observation @ covariance @ model.observation.T + model.measurement_noise
        gain = np.linalg.solve(innovation, model.observation @ covariance).T
        state = state + gain @ residual
        covariance = covariance - gain @ model.observation @ covariance
        log_likelihood -= 0.5 * (residual @ np.linalg.inv(innovation) @ residual + np.linalg.slogdet(innovation)[1])
        estimates[index] = state
    return estimates, log_likelihood
