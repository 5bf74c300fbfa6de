"""The registry of samplers, by the name in a job's `sampler` field."""

from tuner.requests import SamplerName
from tuner.samplers.base import SpaceSampler
from tuner.samplers.guided import GuidedSampler
from tuner.samplers.optuna_builtin import RandomSpaceSampler, TpeSpaceSampler

SAMPLERS: dict[SamplerName, type[SpaceSampler]] = {
    "tilewright": GuidedSampler,
    "tpe": TpeSpaceSampler,
    "random": RandomSpaceSampler,
}
