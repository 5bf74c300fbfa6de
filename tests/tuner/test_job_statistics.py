import numpy as np

from storage.models import Trial
from tuner.job_statistics import compute_knob_effects


def test_knob_effects_ranks_dominant_knob_first_and_omits_constant_knob():
    random = np.random.default_rng(0)
    points = [
        {"noise": int(random.integers(9)), "order": str(random.choice(["ij", "ji"])), "fixed": 1}
        for _ in range(60)
    ]
    trials = [
        Trial(parameters=point, ms=(1 + 2 * (point["order"] == "ji")) * random.uniform(1, 1.1))
        for point in points
    ]
    first, second = compute_knob_effects(trials)
    assert (first.name, first.values, second.name) == ("order", ["ij", "ji"], "noise")
    assert first.importance > 0.9
    assert {effect.importance for effect in compute_knob_effects(trials[:5])} == {None}
