"""Encodes knob configurations as feature vectors for the surrogate."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from search_spaces.core.sketch import Choice, Knob

type FloatArray = NDArray[np.float64]
# A row for each configuration and a column for each knob, holding the index of the knob's value.
type IndexArray = NDArray[np.intp]

# The prior relevance of each feature, which the surrogate refines from measured times.
_CATEGORICAL_RELEVANCE, _RANK_RELEVANCE, _LOG_RELEVANCE, _PRODUCT_RELEVANCE = 0.3, 0.6, 0.6, 1.0
_ONE_HOT_RELEVANCE, _POWER_OF_TWO_RELEVANCE, _ALIGNMENT_RELEVANCE = 0.03, 0.3, 0.2
_MAX_PAIRED_KNOBS = 5
# A knob with at least this many sizes is penalised for those that are not powers of two.
_MIN_SIZES_FOR_PENALTY = 6
# A knob with more values than this is neither one-hot encoded nor enumerated.
MAX_ENUMERATED_VALUES = 64


def is_ordered(knob: Knob) -> bool:
    """Return whether `knob` is ordinal: it has more than two values, all integers."""
    return len(knob.values) > 2 and all(isinstance(value, int) for value in knob.values)


def is_power_of_two(value: Choice) -> bool:
    return isinstance(value, int) and value.bit_count() <= 1


class FeatureEncoder:
    """Produces columns in [0, 1]. The columns of one feature form a group with one relevance."""

    def __init__(self, knobs: Sequence[Knob]) -> None:
        self._tables: list[FloatArray] = []
        widths, relevances = [], []
        for knob in knobs:
            groups = [
                group for group in _generate_feature_groups(knob) if np.ptp(group[0], axis=0).any()
            ]
            self._tables.append(np.hstack([columns for columns, _ in groups]))
            widths += [columns.shape[1] for columns, _ in groups]
            relevances += [relevance for _, relevance in groups]
        # Products of sizes determine footprints and thread counts.
        size_knobs = [index for index, knob in enumerate(knobs) if is_ordered(knob)]
        size_knobs = sorted(size_knobs, key=lambda index: -knobs[index].weight)[:_MAX_PAIRED_KNOBS]
        self._logarithms = {index: _compute_logarithms(knobs[index]) for index in size_knobs}
        self._pairs = list(combinations(size_knobs, 2))
        widths += [1] * len(self._pairs)
        relevances += [_PRODUCT_RELEVANCE / max(len(size_knobs) - 1, 1)] * len(self._pairs)
        self._penalty_masks = list(map(_build_penalty_mask, knobs))
        self.groups = np.repeat(np.arange(len(widths)), widths)
        self.prior_relevance = np.array(relevances)

    def encode_configurations(self, value_indices: IndexArray) -> FloatArray:
        """Return the feature matrix, with a row for each configuration."""
        columns = [table[value_indices[:, index]] for index, table in enumerate(self._tables)]
        for left, right in self._pairs:
            first, second = self._logarithms[left], self._logarithms[right]
            product = first[value_indices[:, left]] + second[value_indices[:, right]]
            columns.append(product[:, None] / max(np.ptp(first) + np.ptp(second), 1.0))
        return np.hstack(columns)

    def count_penalized_sizes(self, value_indices: IndexArray) -> IndexArray:
        """Return each configuration's number of sizes that are not powers of two."""
        counts: IndexArray = np.sum(
            [mask[value_indices[:, index]] for index, mask in enumerate(self._penalty_masks)],
            axis=0,
        )
        return counts


def _build_penalty_mask(knob: Knob) -> NDArray[np.bool_]:
    has_penalty = is_ordered(knob) and len(knob.values) >= _MIN_SIZES_FOR_PENALTY
    return np.array([has_penalty and not is_power_of_two(value) for value in knob.values])


def _generate_feature_groups(knob: Knob) -> Iterator[tuple[FloatArray, float]]:
    """Yield each feature's columns, with a row per value of `knob`, and its prior relevance."""
    count = len(knob.values)
    if not is_ordered(knob):
        yield (
            np.eye(count) / np.sqrt(2) if count > 2 else np.array([[0.0], [1.0]]),
            _CATEGORICAL_RELEVANCE,
        )
        return
    if count <= MAX_ENUMERATED_VALUES:
        yield np.eye(count) / np.sqrt(2), _ONE_HOT_RELEVANCE
    yield _normalize_column(np.arange(count)), _RANK_RELEVANCE
    yield _normalize_column(_compute_logarithms(knob)), _LOG_RELEVANCE
    yield (
        _normalize_column([is_power_of_two(value) for value in knob.values]),
        _POWER_OF_TWO_RELEVANCE,
    )
    yield (
        _normalize_column([(int(value) & -int(value)).bit_length() for value in knob.values]),
        _ALIGNMENT_RELEVANCE,
    )


def _compute_logarithms(knob: Knob) -> FloatArray:
    logarithms: FloatArray = np.log2(np.maximum(np.array(knob.values, dtype=float), 0.5))
    return logarithms


def _normalize_column(values: object) -> FloatArray:
    column = np.array(values, dtype=float)[:, None]
    scaled: FloatArray = (column - column.min()) / (np.ptp(column) or 1.0)
    return scaled
