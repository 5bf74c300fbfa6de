"""Combines the trials that are fastest on each of a job's examples into one recipe with cases."""

from itertools import chain
from math import inf

from compiler.scheduling.recipe import has_cases, parse_recipe, serialize_recipe
from tuner.search.case_rule import choose_cases
from tuner.search.node_session import NodeSession
from tuner.search.results import TimedRecipe
from tuner.search.session import SearchSession
from workers.runner import JobSpec

# Without time for this many runs of each result, only the fastest on each example is retimed.
_MIN_RUNS = 3


def combine_best_trials(
    search: SearchSession, session: NodeSession, job_spec: JobSpec
) -> TimedRecipe | None:
    """Return the untimed recipe with cases, or None if one trial's recipe suits every example.

    It has the parameters of the best trial, which is the one that transfers to similar kernels.
    A model has no cases.
    """
    trial_log = search.log
    names = list(map(str, job_spec.program.sizes.sources))
    if job_spec.program.network or not (trial_log.best and trial_log.example_rankings and names):
        return None
    rankings, seconds = trial_log.example_rankings.values(), search.budget.final_seconds
    results = dict.fromkeys([trial_log.best, *chain.from_iterable(rankings)])
    if _MIN_RUNS * sum(result.total_ms for result in results) / 1000 > seconds:
        results = dict.fromkeys([trial_log.best, *(ranking[0] for ranking in rankings)])
    recipes = [parse_recipe(result.recipe) for result in results]
    recipes = [recipe for recipe in recipes if not has_cases(recipe)]
    verified = {
        build.candidate: recipe
        for build, recipe in zip(session.build_candidates(recipes), recipes, strict=True)
        if build.candidate and session.measure_build(build, is_baseline=True).ms is not None
    }
    if len(verified) < 2:
        return None
    outcomes = session.retime_candidates(list(verified), seconds)
    timed = [
        (recipe, outcome.example_ms)
        for recipe, outcome in zip(verified.values(), outcomes, strict=True)
        if outcome.example_ms
    ]
    example_sizes = [dict(zip(names, call.size_values, strict=True)) for call in job_spec.calls]
    cases = choose_cases(example_sizes, [times for _, times in timed]) if timed else ()
    if len(cases) < 2:
        return None
    steps = [step for case, index in cases for step in (case, *timed[index][0])]
    return TimedRecipe(trial_log.best.parameters, serialize_recipe(steps), inf)
