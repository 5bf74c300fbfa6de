"""The state that rewrite rules share: a program, its steps so far and their knobs."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from compiler.analysis.sibling_nests import BlockContext, FusionCandidate, get_fusion_candidate
from compiler.errors import RecipeError
from compiler.ir.affine import estimate_size
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Loop, Node, Program
from compiler.scheduling.recipe import apply_restructuring
from compiler.scheduling.steps.base import ProgramStep
from compiler.target import Target
from search_spaces.core.sketch import Choice, Knob, KnobKind, find_nearest_value, snap_to_knob


class RewriteState:
    """A program under restructuring.

    `knob_defaults` maps each structural knob declared so far to its default value. `thread_loops`
    are the loops that were created to run in parallel.
    """

    def __init__(self, program: Program, target: Target, choices: Mapping[str, Choice]) -> None:
        self.body, self.target, self._choices = program.body, target, choices
        self.steps: list[ProgramStep] = []
        self.knob_defaults: dict[Knob, int] = {}
        self.tiled_loops: set[str] = set()
        self.thread_loops: set[str] = set()

    def choose_value(self, knob: Knob, default: int) -> int:
        """Declare `knob` with the value nearest to `default`, and return its chosen value."""
        self.knob_defaults[knob] = (
            find_nearest_value([value for value in knob.values if value], default) if default else 0
        )
        return int(snap_to_knob(knob, self._choices.get(knob.name, self.knob_defaults[knob])))

    def choose_flag(
        self, stem: str, subject: str, kind: KnobKind, default: bool, weight: float = 0.3
    ) -> bool:
        """Declare a Boolean knob, and return its chosen value."""
        knob = Knob(stem, kind, (0, 1), weight, subject=subject)
        return bool(self.choose_value(knob, int(default)))

    def is_legal(self, step: ProgramStep) -> bool:
        with suppress(RecipeError):
            apply_restructuring(self.body, step)
            return True
        return False

    def try_add_step(self, step: ProgramStep) -> bool:
        """Apply and record `step` if it is legal, and return whether it was."""
        with suppress(RecipeError):
            self.body = apply_restructuring(self.body, step)
            self.steps.append(step)
            return True
        return False

    def get_block_context(self, parent: str | None) -> BlockContext:
        """Return the context of the body of loop `parent`, or of the program for None."""
        if parent is None:
            return BlockContext((), self.body)
        context = BlockContext.from_loop(self.body, parent)
        return context.enter_loop(context.get_nest(parent))


def estimate_trip_count(loop: Loop) -> int:
    """Return the trip count of `loop` at the hints, or 0 if it varies during a call."""
    trip_count = loop.stop - loop.start
    return estimate_size(trip_count) if trip_count.is_invariant else 0


def get_top_level_loops(context: BlockContext) -> list[str]:
    return [node.name for node in context.block if isinstance(node, Loop)]


def iterate_fusion_candidates(context: BlockContext, node: Node) -> Iterator[FusionCandidate]:
    """Yield a candidate for each perfectly nested loop of `node` that can become outermost.

    Loops with a single iteration are skipped.
    """
    for loop in get_perfect_nest(node):
        with suppress(RecipeError):
            if (candidate := get_fusion_candidate(context, node, loop.name)).interval.extent > 1:
                yield candidate


def is_recurrence(candidate: FusionCandidate, loop: str) -> bool:
    """Return whether `loop` carries a dependence other than a reduction."""
    return any(
        not relation.dependence.is_reorderable
        for relation in candidate.get_carried_dependences(loop)
    )
