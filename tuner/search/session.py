"""Assembles one job's search from its budget, trial log, proposer and queue."""

from collections.abc import Iterable, Sequence
from threading import Event

from compiler.scheduling.recipe import parse_recipe
from search_spaces.core.sketch import Point
from search_spaces.space import SearchSpace
from storage import models
from storage.leases import Lease
from tuner.requests import JobRequest
from tuner.search.budget import BudgetTracker
from tuner.search.recipe_rows import RecipeRowFactory
from tuner.search.trial_log import TrialLog
from tuner.search.trial_proposer import TrialProposer
from tuner.search.trial_queue import TrialQueue
from workers.outcome import Outcome, TrialState


class SearchSession:
    """Resumes from the job's `previous_trials`. Once `paused` is set, it issues no more trials.

    It tries the request's `start` recipe and the point nearest to that, then the default point,
    `transferred_points`, the space's other initial points, and the sampler's proposals.
    """

    def __init__(
        self,
        job: models.Job,
        lease: Lease,
        request: JobRequest,
        space: SearchSpace,
        transferred_points: Sequence[Point],
        budget: BudgetTracker,
        thread_count: int,
        previous_trials: Iterable[models.Trial],
    ) -> None:
        self.budget, self.paused = budget, Event()
        start_recipe = None if request.start is None else parse_recipe(request.start)
        start_point = None if start_recipe is None else space.find_similar_point(start_recipe)
        default_point, *other_points = space.initial_points
        initial_points = [default_point, *transferred_points, *other_points]
        if start_point is not None:
            initial_points.insert(0, start_point)
        self.row_factory = RecipeRowFactory(job, space, request.is_narrowed, start_point)
        self.log = TrialLog(lease, self.row_factory, len(space.knobs), job.baseline_ms)
        proposer = TrialProposer(request, space, initial_points, self.is_finished)
        for row in previous_trials:
            state, region_ms = TrialState(row.state), tuple(row.region_ms)
            outcome = Outcome(
                state,
                row.ms,
                row.message,
                region_ms,
                row.is_disturbed,
                example_ms=tuple(row.example_ms),
            )
            self.log.restore_trial(row.parameters, row.recipe, outcome)
            proposer.restore_trial(row.parameters, row.recipe, outcome)
        start_trial = None if start_recipe is None else proposer.propose_recipe(start_recipe)
        initial_trials = [start_trial] if start_trial else []
        self.queue = TrialQueue(
            proposer, self.log, budget, thread_count, initial_trials, self.is_finished
        )

    def is_finished(self) -> bool:
        """Return whether to issue no more trials. A trial limit disables early stopping."""
        budget, log = self.budget, self.log
        has_converged = not budget.has_trial_limit and log.has_converged(budget.elapsed_seconds)
        return self.paused.is_set() or has_converged or budget.is_spent(log.trial_count)
