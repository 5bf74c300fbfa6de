"""Finds, for each of a job's examples, the point that is its own default schedule."""

from collections.abc import Iterator

from compiler.target import Target
from search_spaces.core.sketch import Point
from search_spaces.space import SearchSpace
from tuner.analysis.analyzed_kernel import AnalyzedKernel
from tuner.analysis.cache import AnalysisCache
from tuner.analysis.examples import find_varying_sizes
from tuner.analysis.size_hints import encode_size_hints
from tuner.requests import JobRequest

# Each costs an analysis and a search space.
_MAX_EXAMPLES = 4


def iterate_example_points(
    analysis_cache: AnalysisCache,
    kernel: AnalyzedKernel,
    request: JobRequest,
    target: Target,
    space: SearchSpace,
) -> Iterator[Point]:
    """Yield the points of `space` nearest to the defaults for each smaller example's sizes.

    The default point of `space` is for the largest sizes, and may suit no small example.
    """
    max_hints = find_varying_sizes(kernel.all_examples)
    example_hints = [
        {
            source: max(1, min(abs(example.size_values[source]), hint))
            for source, hint in max_hints.items()
        }
        for example in kernel.all_examples
    ]
    for hints in [hints for hints in example_hints if hints != max_hints][:_MAX_EXAMPLES]:
        runtime_sizes = request.runtime_sizes | encode_size_hints(hints, kernel.arguments)
        hinted_request = request.remove_narrowing().model_copy(
            update={"runtime_sizes": runtime_sizes}
        )
        hinted_space = analysis_cache.analyze_kernel(hinted_request).create_space(
            hinted_request, target
        )
        if point := space.apply_knob_overrides(_translate_default_point(hinted_space, space)):
            yield point


def _translate_default_point(hinted_space: SearchSpace, space: SearchSpace) -> Point:
    """Return the knob values for `space` that correspond to the default of `hinted_space`."""
    # A flag such as `stream` exists only where the data exceeds the cache.
    absent_flags = {
        knob.name: 0 for knob in space.knobs if knob.kind == "storage" and knob.values == (0, 1)
    }
    default_point = hinted_space.initial_points[0]
    # A tile that covers a short loop would divide a longer one into needlessly small tiles.
    whole_tiles = {
        knob.name
        for knob in hinted_space.knobs
        if knob.accepts_any_size and default_point.get(knob.name) == knob.values[-1]
    }
    return absent_flags | {
        name: value for name, value in default_point.items() if name not in whole_tiles
    }
