"""Prints a loop that decides in each call whether to enter a parallel region."""

from dataclasses import dataclass

from compiler.codegen.c.thread_runtime import wrap_parallel_loop
from compiler.codegen.lines import CallLine, Line, indent_lines

# The IR and C names of the start and the stop of the iterations that one call runs.
RANGE_VARIABLES = {"#range_start": "range_start", "#range_stop": "range_stop"}


@dataclass(frozen=True)
class RangeLoop:
    """A loop whose `call` runs one range of iterations, with local buffers at `thread_scratch`.

    The strings are C expressions. Each thread has `scratch_bytes`. With a `chunk_size` the ranges
    are scheduled dynamically, and otherwise each thread gets one.
    """

    start: str
    stop: str
    call: CallLine
    can_fail: bool
    scratch_start: str
    scratch_bytes: str
    chunk_size: str | None

    def print_parallel_if(self, condition: str, max_threads: int) -> list[Line]:
        """Return the loop, which calls the OpenMP runtime only if the C `condition` holds."""
        scratch = f"char *thread_scratch = scratch + ({self.scratch_start})"
        region = [
            "long thread_index = omp_get_thread_num();",
            f"{scratch} + ({self.scratch_bytes}) * thread_index;",
            *self._print_share(),
        ]
        clauses = " reduction(max: status)" * self.can_fail
        lines: list[Line] = [
            f"long loop_start = {self.start}, loop_stop = {self.stop};",
            f"if (loop_stop - loop_start > 1 && {condition})",
            *wrap_parallel_loop(region, max_threads, clauses),
            "else {",
            "  long range_start = loop_start, range_stop = loop_stop;",
            f"  {scratch};",
            "  " + self._statement,
            "}",
        ]
        return ["{", *indent_lines(lines), "}"]

    @property
    def _statement(self) -> Line:
        return ("if (status <= 0) status = " if self.can_fail else "") + self.call + ";"

    def _print_share(self) -> list[Line]:
        if self.chunk_size is None:
            return [
                "long count = loop_stop - loop_start, team_size = omp_get_num_threads();",
                "long range_start = loop_start + count * thread_index / team_size;",
                "long range_stop = loop_start + count * (thread_index + 1) / team_size;",
                self._statement,
            ]
        return [
            f"long chunk = {self.chunk_size};",
            "#pragma omp for schedule(dynamic) nowait",
            "for (long range_start = loop_start; range_start < loop_stop; range_start += chunk) {",
            "  long range_stop = range_start + chunk;",
            "  if (range_stop > loop_stop) range_stop = loop_stop;",
            "  " + self._statement,
            "}",
        ]
