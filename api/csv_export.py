"""Trials as CSV."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from itertools import chain

from storage.models import Trial

_FIELDS = ("number", "state", "ms", "elapsed_s")


def generate_csv(batches: Iterator[Sequence[Trial]]) -> Iterator[str]:
    """Yield CSV text for `batches`, with a column for each example and knob of the first batch."""
    first_batch = next(batches, ())
    knobs = list(dict.fromkeys(name for trial in first_batch for name in trial.parameters))
    example_indices = range(max((len(trial.example_ms) for trial in first_batch), default=0))
    example_titles = [f"example{index}_ms" for index in example_indices]
    # Without the byte order mark, Excel does not read UTF-8.
    yield "\ufeff" + _format_rows([[*_FIELDS, *example_titles, *knobs, "message"]])
    for batch in chain([first_batch], batches):
        yield _format_rows(
            [
                *(getattr(trial, name) for name in _FIELDS),
                *(
                    trial.example_ms[index] if trial.example_ms else None
                    for index in example_indices
                ),
                *map(trial.parameters.get, knobs),
                trial.message,
            ]
            for trial in batch
        )


def _format_rows(rows: Iterable[Sequence[object]]) -> str:
    csv.writer(text := StringIO()).writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue()


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to a text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
