"""The inputs of a job's trials, and the reference's outputs for them.

Datasets are stored in files, so that they survive a crash of the sandbox process.
"""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler.ir.dtypes import COMPONENT_DTYPES, get_compute_dtype, is_inexact, is_real_float
from compiler.ir.host_arrays import restore_npy_array
from workers.execution.comparison import ExpectedOutput, compute_typical_magnitude
from workers.verification.reference import ArraysByIndex, KernelRaisedError, Workload, run_reference

_INTEGER_BOUND = 16
_MAX_NAN_FRACTION = 0.1


class Dataset:
    """A stored dataset.

    Dataset 0 is used for timing. The optional dataset 1 replaces inputs that would hide errors,
    such as constant arrays.
    """

    def __init__(self, workload: Workload, dataset_index: int) -> None:
        self._directory = _get_dataset_directory(workload, dataset_index)
        self.scalars: list[np.generic] = [
            array.flat[0] for array in self._load_arrays("scalar").values()
        ]
        self.inputs = self._load_arrays("input")
        sensitivities = self._load_arrays("sensitivity")
        shape_sensitivities = self._load_arrays("shape_sensitivity")
        self.expected = {
            index: ExpectedOutput(
                workload.manifest.arrays[index].name,
                values,
                workload.error_bounds[index],
                compute_typical_magnitude(values),
                sensitivities.get(index),
                int(shape_sensitivities.get(index, 0)),
            )
            for index, values in self._load_arrays("expected").items()
        }

    @staticmethod
    def list_indices(workload: Workload) -> list[int]:
        return [
            dataset_index
            for dataset_index in (0, 1)
            if _get_dataset_directory(workload, dataset_index).exists()
        ]

    @staticmethod
    def remove(workload: Workload, dataset_index: int) -> None:
        shutil.rmtree(_get_dataset_directory(workload, dataset_index), ignore_errors=True)

    @property
    def is_degenerate(self) -> bool:
        """Whether all outputs are zero or non-finite, so that matching them verifies little.

        A single integer, such as an index or a count, is informative even if it is zero.
        """
        outputs = [output for output in self.expected.values() if output.values.size]
        return bool(outputs) and not any(
            output.typical_magnitude or (output.is_discrete and output.values.size == 1)
            for output in outputs
        )

    @property
    def has_many_nans(self) -> bool:
        """Whether an output has so many NaNs that the code that computes it may be unverified."""
        results = (expected.values for expected in self.expected.values())
        return any(np.isnan(values).sum() > _MAX_NAN_FRACTION * values.size for values in results)

    def save_sensitivities(self, sensitivities: ArraysByIndex) -> None:
        _save_arrays(self._directory, "sensitivity", sensitivities)

    def save_shape_sensitivity(self, index: int, length_change: int) -> None:
        _save_arrays(self._directory, "shape_sensitivity", {index: np.asarray(length_change)})

    def _load_arrays(self, role: str) -> ArraysByIndex:
        paths = {
            int(path.stem.removeprefix(role)): path for path in self._directory.glob(f"{role}*.npy")
        }
        return {index: restore_npy_array(np.load(paths[index], "r")) for index in sorted(paths)}


@dataclass(frozen=True)
class DatasetSummary:
    """The summary of a new dataset. See also `Dataset.is_degenerate`."""

    reference_seconds: float
    is_degenerate: bool


def get_example_indices(workload: Workload) -> list[int]:
    """Return the manifest indices of the arguments that the example data contains."""
    if not workload.examples:
        return []
    with np.load(workload.examples) as archive:
        entries = enumerate(workload.manifest.arrays)
        return [
            index
            for index, entry in entries
            if entry.is_argument and workload.example_prefix + entry.name in archive
        ]


def create_primary_dataset(workload: Workload) -> DatasetSummary:
    """Create dataset 0 from the example data, with random values for the missing arrays."""
    rng = np.random.default_rng(workload.seed)
    examples = dict(_load_examples(workload))
    inputs = {
        index: examples[index] if index in examples else _generate_array(workload, index, rng)
        for index, entry in enumerate(workload.manifest.arrays)
        if entry.is_argument
    }
    return _create_in_domain(workload, 0, inputs, inputs.keys() - examples, workload.scalars)


def create_secondary_dataset(workload: Workload, vary_integers: bool) -> DatasetSummary | None:
    """Create dataset 1 by replacing the constant arrays and zero scalars of dataset 0.

    Such values hide wrong indices and missing terms. Return None if there are none, or if the
    kernel raises an exception on their replacements.
    """
    rng, primary = np.random.default_rng([workload.seed, 1]), Dataset(workload, 0)

    def is_replaceable(values: NDArray[Any] | np.generic) -> bool:
        return vary_integers or is_inexact(values.dtype.name)

    replacements = {
        index: _generate_array(workload, index, rng)
        for index in get_example_indices(workload)
        if is_replaceable(primary.inputs[index])
        and (primary.is_degenerate or _is_constant(primary.inputs[index]))
    }
    zero_flags = [is_replaceable(scalar) and not scalar for scalar in primary.scalars]
    if not (replacements or any(zero_flags)):
        return None
    scalars = [
        scalar.dtype.type(1) if is_zero else scalar
        for scalar, is_zero in zip(primary.scalars, zero_flags, strict=True)
    ]
    try:
        return _create_in_domain(
            workload, 1, primary.inputs | replacements, set(replacements), scalars
        )
    except KernelRaisedError:
        return None


def create_small_dataset(workload: Workload, source: Workload) -> DatasetSummary | None:
    """Create dataset 0 of `workload` from slices of the inputs of `source`, or from random values.

    A slice keeps properties such as symmetry, but its indices may be out of range. Return None if
    the kernel raises an exception on both.
    """
    dataset = Dataset(source, Dataset.list_indices(source)[-1])
    with suppress(KernelRaisedError):
        slices = {
            index: _slice_array(values, workload.manifest.arrays[index].shape)
            for index, values in dataset.inputs.items()
        }
        return _create_dataset(workload, 0, slices, dataset.scalars)
    rng = np.random.default_rng(workload.seed)
    inputs = {index: _generate_array(workload, index, rng) for index in dataset.inputs}
    with suppress(KernelRaisedError):
        return _create_in_domain(workload, 0, inputs, set(inputs), dataset.scalars)
    return None


def _slice_array(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Return the first `shape` elements of `values`. An axis that is too short is repeated."""
    indices = (np.arange(size) % limit for size, limit in zip(shape, values.shape, strict=True))
    return np.asarray(values[np.ix_(*indices)])


def _load_examples(workload: Workload) -> Iterator[tuple[int, NDArray[Any]]]:
    if workload.examples:
        with np.load(workload.examples) as archive:
            for index in get_example_indices(workload):
                entry = workload.manifest.arrays[index]
                example = archive[workload.example_prefix + entry.name].transpose(
                    entry.axes or range(len(entry.shape))
                )
                yield index, np.asarray(restore_npy_array(example), entry.dtype, order="C")


def _generate_array(workload: Workload, index: int, rng: np.random.Generator) -> NDArray[Any]:
    entry = workload.manifest.arrays[index]
    dtype = np.dtype(entry.dtype)
    if entry.dtype in COMPONENT_DTYPES:
        parts = rng.standard_normal((*entry.shape, 2), np.dtype(COMPONENT_DTYPES[entry.dtype]))
        return parts.view(dtype).reshape(entry.shape)
    if is_inexact(entry.dtype):
        values = rng.standard_normal(entry.shape, np.dtype(get_compute_dtype(entry.dtype)))
        return values.astype(dtype, copy=False)
    # Integers below every size are valid as indices into any of the arrays.
    shapes = [workload.table_sizes, *(array.shape for array in workload.manifest.arrays)]
    sizes = [size for shape in shapes for size in shape if size and size > 1]
    bound = 2 if entry.dtype == "bool" else min([_INTEGER_BOUND, *sizes])
    return np.asarray(rng.integers(0, bound, entry.shape, dtype))


def _is_constant(values: NDArray[Any]) -> bool:
    return bool(
        values.size and values.min() == values.max() and (values.size > 1 or not values.any())
    )


def _get_dataset_directory(workload: Workload, dataset_index: int) -> Path:
    return workload.directory / f"dataset{dataset_index}"


def _create_in_domain(
    workload: Workload,
    dataset_index: int,
    inputs: ArraysByIndex,
    generated_indices: set[int],
    scalars: list[np.generic],
) -> DatasetSummary:
    """Create a dataset, and retry with other `generated_indices` arrays if the kernel raises.

    For example, `math.log` raises on negative inputs, and `cholesky` on most random matrices.
    """
    try:
        return _create_dataset(workload, dataset_index, inputs, scalars)
    except KernelRaisedError:
        if not generated_indices:
            raise
    positive = {index: _make_positive(inputs[index]) for index in generated_indices}
    try:
        return _create_dataset(workload, dataset_index, inputs | positive, scalars)
    except KernelRaisedError as error:
        if not str(error).startswith("LinAlgError"):
            raise
    definite = {index: _make_definite(values) for index, values in positive.items()}
    return _create_dataset(workload, dataset_index, inputs | definite, scalars)


def _make_definite(values: NDArray[Any]) -> NDArray[Any]:
    """Make the diagonal of square matrices dominant, so that they are positive definite.

    They stay asymmetric, so that a result from the wrong triangle differs.
    """
    if values.ndim < 2 or values.shape[-1] != values.shape[-2]:
        return values
    magnitudes = np.abs(values)
    diagonal = 1 + magnitudes.sum(-1) + magnitudes.sum(-2)
    is_diagonal = np.eye(values.shape[-1], dtype=bool)
    return np.where(is_diagonal, diagonal[..., None], values).astype(values.dtype)


def _make_positive(values: NDArray[Any]) -> NDArray[Any]:
    """Map integers to at least 1, and floats into (0, 1), where `math.asin` is also defined."""
    if is_real_float(values.dtype.name):
        return np.asarray(0.5 + 0.45 * np.tanh(values), values.dtype)
    return np.asarray(np.maximum(values, 1)) if values.dtype.kind in "iu" else values


def _create_dataset(
    workload: Workload, dataset_index: int, inputs: ArraysByIndex, scalars: list[np.generic]
) -> DatasetSummary:
    outputs, seconds = run_reference(workload, inputs, scalars)
    (directory := _get_dataset_directory(workload, dataset_index)).mkdir(parents=True)
    _save_arrays(directory, "input", inputs)
    _save_arrays(directory, "expected", outputs)
    _save_arrays(directory, "scalar", dict(enumerate(map(np.asarray, scalars))))
    return DatasetSummary(seconds, Dataset(workload, dataset_index).is_degenerate)


def _save_arrays(directory: Path, role: str, arrays: ArraysByIndex) -> None:
    """Write each array atomically, since the process may be killed at any time."""
    for index, values in arrays.items():
        np.save(temporary_path := directory / "partial.npy", values)
        temporary_path.replace(directory / f"{role}{index}.npy")
