"""Chooses a job's winner, and decides whether it is served.

The minimum of many noisy times is too low, so the finalists are timed again, in alternation with
the untransformed program, the default schedule and the stored best.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf

from compiler.scheduling.recipe import Recipe, parse_recipe, serialize_recipe
from search_spaces.core.sketch import Point
from storage.leases import Lease
from tuner.recipes.binary_cache import BinaryCache
from tuner.search.node_session import NodeSession
from tuner.search.results import DECISIVE_RATIO, TimedRecipe
from tuner.search.session import SearchSession
from workers.outcome import BuildResult, Outcome, WorkloadError

_MAX_FINALISTS = 6
_FINALIST_MARGIN = 1.15
# An undisturbed time that is this many times the fastest needs no second timing.
_MAX_RETIMED_RATIO = 1.5
_ISOLATED_TIME_FRACTION = 0.3
_MAX_ATTEMPTS = 2
# A recipe must win by more than the noise to displace the untransformed program or a stored one.
_IMPROVEMENT_RATIO = 0.98


@dataclass(frozen=True)
class ServedRecipes:
    """The recipes that `best` serves without this job: the stored one, or else the default.

    `default_point` is None for a job that is narrowed or has a `start`. The default can win such a
    job only as one of its trials.
    """

    stored: Recipe | None
    default: Recipe
    default_point: Point | None


class FinalSelection:
    """Retimes the finalists and stores the winner, on one node, whichever nodes ran the trials."""

    def __init__(
        self,
        search: SearchSession,
        lease: Lease,
        binary_cache: BinaryCache,
        served_recipes: ServedRecipes,
        session: NodeSession,
    ) -> None:
        self._log, self._budget, self._row_factory = search.log, search.budget, search.row_factory
        self._lease, self._binary_cache = lease, binary_cache
        self._served_recipes, self._session = served_recipes, session

    def select_winner(self, combined: TimedRecipe | None) -> None:
        """Store the job's best. Raise `WorkloadError` if no code passes verification.

        `combined` is a further finalist, whose cases are the recipes of several trials.
        """
        served_recipes, baseline = self._served_recipes, self._log.baseline
        last_failure = self._log.last_failure
        default = TimedRecipe(
            served_recipes.default_point or {}, serialize_recipe(served_recipes.default), inf
        )
        stored = (
            []
            if served_recipes.stored is None
            else [TimedRecipe({}, serialize_recipe(served_recipes.stored), inf)]
        )
        for finalists in self._group_finalists():
            eligible = [default] * (served_recipes.default_point is not None) + finalists
            eligible += filter(None, [combined, baseline])
            results = list(dict.fromkeys([*eligible, default, *stored]))
            recipes = [parse_recipe(result.recipe) for result in results]
            builds = self._session.build_candidates(recipes)
            outcomes, retimed = self._time_builds(builds)
            for outcome in outcomes.values():
                last_failure = outcome.message or last_failure
            timed: dict[TimedRecipe, TimedRecipe] = {}
            passed: dict[TimedRecipe, str] = {}
            for result, build in zip(results, builds, strict=True):
                new = TimedRecipe.from_outcome(result.parameters, result.recipe, outcomes[build])
                if new and build.candidate:
                    timed[result] = new
                    if result in eligible:
                        passed[new] = build.candidate
            if passed:
                winner = _choose_winner(list(passed))
                timed_stored = timed.get(stored[0]) if stored else None
                self._store_winner(winner, passed, retimed, timed.get(default), timed_stored)
                return
        self._lease.delete_best()
        raise WorkloadError(f"no candidate passed verification; the last failure: {last_failure}")

    def _group_finalists(self) -> Iterator[list[TimedRecipe]]:
        """Yield groups of trials, the fastest first, then an empty group in case all fail."""
        rankings = [list(ranking) for ranking in self._log.rankings.values()]
        while rankings := list(filter(None, rankings)):
            finalists = []
            for ranking in rankings:
                max_count = self._budget.final_seconds / (3 * ranking[0].total_ms / 1000)
                count = max(1, int(min(_MAX_FINALISTS, max_count)) // len(rankings))
                limit = _FINALIST_MARGIN * ranking[0].ms
                near_best = [result for result in ranking[:count] if result.ms <= limit]
                finalists += near_best
                del ranking[: len(near_best)]
            yield finalists
        yield []

    def _time_builds(
        self, builds: Sequence[BuildResult]
    ) -> tuple[dict[BuildResult, Outcome], list[str]]:
        """Return each build's outcome on this node, and the candidates that were retimed.

        A candidate keeps its trial's time if that is clearly slower than another's. If no time was
        disturbed, all keep their times when the budget is spent or every retiming is disturbed.
        """
        outcomes = {build: self._session.measure_build(build) for build in dict.fromkeys(builds)}
        times = {
            build.candidate: outcome.ms
            for build, outcome in outcomes.items()
            if build.candidate and outcome.ms is not None
        }
        is_disturbed = any(outcomes[BuildResult(candidate)].is_disturbed for candidate in times)
        ratio = _MAX_RETIMED_RATIO * (DECISIVE_RATIO if is_disturbed else 1)
        limit = ratio * min(times.values(), default=0)
        to_retime = [candidate for candidate, ms in times.items() if ms <= limit]
        round_ms = sum(
            sum(outcomes[BuildResult(candidate)].example_ms) or times[candidate]
            for candidate in to_retime
        )
        is_comparison = len(to_retime) > 1
        if not to_retime or not (self._has_time_for(round_ms) or (is_disturbed and is_comparison)):
            return outcomes, []
        seconds = self._budget.final_seconds * (1 - _ISOLATED_TIME_FRACTION if is_comparison else 1)
        for _ in range(_MAX_ATTEMPTS):
            retimings = self._session.retime_candidates(to_retime, seconds)
            new_outcomes = dict(zip(map(BuildResult, to_retime), retimings, strict=True))
            if is_disturbed or not any(outcome.is_disturbed for outcome in retimings):
                return outcomes | new_outcomes, to_retime
            outcomes |= {
                build: outcome for build, outcome in new_outcomes.items() if outcome.ms is None
            }
        return outcomes, []

    def _has_time_for(self, round_ms: float) -> bool:
        """Return whether the budget allows a warm-up and one round, each of `round_ms`."""
        seconds_left = max(self._budget.seconds_left, self._budget.final_seconds)
        return 2 * round_ms / 1000 <= seconds_left

    def _store_winner(
        self,
        winner: TimedRecipe,
        candidates: Mapping[TimedRecipe, str],
        retimed: Sequence[str],
        default: TimedRecipe | None,
        stored: TimedRecipe | None,
    ) -> None:
        lease, candidate = self._lease, candidates[winner]
        is_slower = bool(default and _IMPROVEMENT_RATIO * winner.estimate_ms(default) > default.ms)
        best = self._row_factory.create_row(winner, retimed=candidate in retimed)
        best.source_hash, best.is_withheld = candidate, is_slower
        if stored and default and default.is_faster_than(stored, _IMPROVEMENT_RATIO):
            lease.withhold_other_recipes(best)
        elif stored:
            best.is_superseded = not winner.is_faster_than(stored, _IMPROVEMENT_RATIO)
        baseline = next((result for result in candidates if result.is_baseline), None)
        is_baseline_close = bool(baseline and candidates[baseline] in retimed)
        if (
            len(retimed) > 1
            and self._has_time_for(winner.total_ms)
            and not (winner.is_disturbed or is_baseline_close)
        ):
            isolated = self._measure_isolated(candidate)
            if isolated.ms and not isolated.is_disturbed:
                best.ms, best.example_ms = isolated.ms, list(isolated.example_ms)
        if library := self._session.read_library(candidate):
            self._binary_cache.add_library(candidate, library, is_verified=True)
        if baseline:
            lease.set_baseline(baseline.ms)
        lease.set_disturbed(winner.is_disturbed or self._log.is_disturbed)
        if best.is_superseded or best.is_withheld:
            lease.set_best(best)
        else:
            lease.set_incumbent(best)

    def _measure_isolated(self, candidate: str) -> Outcome:
        """Time `candidate` without interleaving.

        When interleaved, a candidate finds the caches full of the others' code and scratch memory.
        """
        (outcome,) = self._session.retime_candidates(
            [candidate], _ISOLATED_TIME_FRACTION * self._budget.final_seconds
        )
        return outcome


def _choose_winner(results: Sequence[TimedRecipe]) -> TimedRecipe:
    """Return the fastest result. The default is first, so it wins a tie within the noise."""
    winner, *challengers = results
    for challenger in challengers:
        if challenger.is_faster_than(winner) or (
            challenger.is_baseline and _IMPROVEMENT_RATIO * challenger.ms < winner.ms
        ):
            winner = challenger
    return winner
