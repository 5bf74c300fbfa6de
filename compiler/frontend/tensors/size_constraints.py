"""Records what the interpreter assumes of run-time sizes.

The interpreter decides a question about sizes by the example's values, and records the answer as an
assumption. It then runs again with the assumptions solved. The run that records nothing new yields
the program.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import starmap

from compiler.errors import KernelError, SourcePosition
from compiler.frontend.tensors.size_solver import (
    MAX_SIZE,
    MIN_SIZE,
    Assumption,
    SizeExpressions,
    solve_assumptions,
)
from compiler.ir.affine import Affine, Size, SizeSymbol, as_size
from compiler.ir.integer_sets import Domain, Projection
from compiler.ir.nodes import RuntimeSizes, SizeSource

# After this many runs, all sizes become constants.
_MAX_RUN_COUNT = 16


@dataclass
class SizeConstraints:
    """The expression and the example value of each requested source, for one interpreter run.

    `conditions` are the solved ones and those assumed in this run. `position` is the statement that
    is being interpreted.
    """

    solved: RuntimeSizes = field(default_factory=RuntimeSizes)
    expressions: SizeExpressions = field(default_factory=dict)
    examples: Mapping[SizeSource, int] = field(default_factory=dict)
    conditions: tuple[Affine, ...] = field(init=False)
    position: SourcePosition | None = None
    _assumptions: list[Assumption] = field(default_factory=list)
    _constant_requests: list[Assumption] = field(default_factory=list)
    _guards: dict[Affine, SourcePosition | None] = field(default_factory=dict)
    _preferred_constants: dict[Affine, SourcePosition | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.conditions = self.solved.conditions

    @staticmethod
    def from_hints(
        hints: Mapping[SizeSource, int], examples: Mapping[SizeSource, int]
    ) -> SizeConstraints:
        """Give each source in `examples` its own symbol, unless its value is out of range.

        A symbol has the sign of its example, and a hint gives only the magnitude.
        """

        def create_symbol(index: int, source: SizeSource) -> SizeSymbol:
            hint = max(MIN_SIZE, min(abs(hints[source]), MAX_SIZE))
            if examples[source] < 0:
                return SizeSymbol(index, -MAX_SIZE, -MIN_SIZE, -hint)
            return SizeSymbol(index, MIN_SIZE, MAX_SIZE, hint)

        sources = tuple(
            source for source in examples if MIN_SIZE <= abs(examples[source]) <= MAX_SIZE
        )
        symbols = tuple(starmap(create_symbol, enumerate(sources)))
        expressions = dict(zip(sources, map(Affine.from_value, symbols), strict=True))
        return SizeConstraints(RuntimeSizes(symbols, sources), expressions, examples)

    def run_to_fixed_point[R](self, run: Callable[[SizeConstraints], R]) -> R:
        """Call `run` with ever stronger constraints until it assumes nothing new.

        A `KernelError` propagates only from a run without run-time sizes.
        """
        constraints, run_count = self, 0
        while True:
            try:
                result = run(constraints)
                if not constraints.has_new_assumptions:
                    return result
            except KernelError as error:
                if not constraints.solved.symbols:
                    raise
                constraints._recover_from_error(error.position)
            if (run_count := run_count + 1) >= _MAX_RUN_COUNT:
                constraints._fix_all_symbols()
            constraints = constraints._solve()

    @property
    def has_new_assumptions(self) -> bool:
        return bool(self._assumptions or self._constant_requests)

    def implies(self, condition: Affine) -> bool:
        return Domain((), self.conditions).implies(condition)

    def get_shape(self, name: str, example_shape: tuple[int, ...]) -> tuple[Size, ...]:
        """Return the shape of the array parameter `name`, with its run-time sizes."""
        return tuple(
            as_size(self.expressions.get(SizeSource(name, axis), size))
            for axis, size in enumerate(example_shape)
        )

    def bind_examples(self, value: Size) -> Affine:
        """Return `value` with each run-time size replaced by its example."""
        sources = self.solved.sources
        return Affine.from_value(value).map_sizes(lambda size: self.examples[sources[size.index]])

    def get_example(self, size: Size) -> int:
        """Return the value of an invariant `size` in the example. This assumes nothing."""
        return self.bind_examples(size).constant

    def assume_condition(self, condition: Affine) -> bool:
        """Assume the invariant `condition` if it holds in the example. Return whether it does."""
        holds = self.get_example(condition) >= 0
        if holds and not self.implies(condition):
            for conjunct in condition.split_conjuncts():
                self._record(Assumption(conjunct, False, self.position), self._assumptions)
        return holds

    def assume_equality(self, first: Size, second: Size) -> bool:
        """Assume that two invariant sizes are equal if their examples are. Return whether so."""
        difference = Affine.from_value(first) - second
        holds = not self.get_example(difference)
        if holds:
            self._record(Assumption(difference, True, self.position), self._assumptions)
        return holds

    def decide_condition(self, condition: Affine) -> bool:
        """Return whether the invariant `condition` holds in the example, and assume that answer."""
        return self.assume_condition(condition) or not self.assume_condition(
            condition.negate_condition()
        )

    def decide_unit_size(self, size: Size) -> bool:
        """Return whether `size` is 1. If so, it is a constant in the next run."""
        if isinstance(size, int) or not size.is_invariant:
            return size == 1
        if (example := self.get_example(size)) == 1:
            self.fix_symbols(size)
        else:
            self.assume_condition(size - 2 if example > 1 else -size)
        return example == 1

    def fix_size(self, size: Size) -> int:
        """Return the example's value of an invariant `size`, and assume that it has that value."""
        example = self.get_example(size)
        assumption = Assumption(Affine.from_value(size) - example, True, self.position)
        self._record(assumption, self._constant_requests)
        return example

    def fix_symbols(self, size: Size) -> int:
        """Like `fix_size`, but make each run-time size in `size` a constant."""
        for symbol in sorted(Affine.from_value(size).size_symbols, key=str):
            example = self.get_example(value := Affine.from_value(symbol))
            self._constant_requests.append(Assumption(value - example, True, self.position))
        return self.get_example(size)

    def record_guard(self, condition: Affine) -> None:
        """Record an invariant `condition` that is tested at run time. An error decides it."""
        self._guards.setdefault(condition, self.position)

    def prefer_constant(self, size: Size) -> None:
        """Record that more code compiles if `size` is a constant. An error makes it one."""
        if isinstance(size, Affine) and size.is_invariant and size.size_symbols:
            self._preferred_constants.setdefault(size, self.position)

    def assume_on_domain(self, domain: Domain, condition: Affine) -> bool:
        """Return whether `condition` holds on all of `domain`, with an assumption if one suffices.

        A bound that the example meets exactly, such as `len(a) <= len(b)`, becomes an equality.
        """
        if domain.implies(condition):
            return True
        if condition.is_invariant and self.get_example(condition) >= 0:
            candidates = [condition]
        elif self.solved.symbols:
            violations = Projection((), (domain.add_conditions(condition.negate_condition()),))
            candidates = [
                necessary.negate_condition()
                for necessary in violations.get_hull_conditions(Domain((), self.conditions))
                if necessary.size_symbols and self.get_example(necessary) < 0
            ]
        else:
            return False
        if not candidates:
            return False
        assumption = min(candidates, key=self.get_example)
        is_exact = len(assumption.size_symbols) > 1 and self.assume_equality(assumption, 0)
        return is_exact or self.assume_condition(assumption)

    def _record(self, assumption: Assumption, log: list[Assumption]) -> None:
        if not all(map(self.implies, assumption.conditions)):
            log.append(assumption)
            self.conditions += assumption.conditions

    def _recover_from_error(self, position: SourcePosition | None) -> None:
        """Make the weakest new assumptions that may avoid the error at `position`."""
        if self.has_new_assumptions:
            return
        for guard, guard_position in self._guards.items():
            self.position = guard_position
            self.decide_condition(guard)
        for size, size_position in self._preferred_constants.items():
            if not self.has_new_assumptions:
                self.position = size_position
                self.fix_symbols(size)
        if not self.has_new_assumptions:
            self.position = position or self.position
            self._fix_all_symbols()

    def _fix_all_symbols(self) -> None:
        self._assumptions.clear()
        for symbol in self.solved.symbols:
            self.fix_symbols(Affine.from_value(symbol))

    def _solve(self) -> SizeConstraints:
        """Return the constraints for the next run.

        Requests for constants wait for a run without other assumptions, which may not repeat them.
        """
        assumptions = self._assumptions or self._constant_requests[::-1]
        solved = solve_assumptions(self.solved, self.expressions, assumptions)
        return SizeConstraints(*solved, self.examples)
