"""Samples points of a search space."""

import random


def sample_points(space, count, seed):
    generator = random.Random(seed)
    points = (
        {knob.name: generator.choice(knob.values) for knob in space.knobs} for _ in range(count)
    )
    return [space.repair_point(point, generator) for point in points]
