"""Distributes a search's trials to the nodes in batches, and collects their outcomes."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from threading import Condition, Lock

import optuna

from compiler.scheduling.recipe import serialize_recipe
from tuner.samplers.base import SpaceExhausted
from tuner.search.budget import BudgetTracker
from tuner.search.trial_log import TrialLog
from tuner.search.trial_proposer import PendingTrial, TrialProposer
from workers.outcome import Outcome

# A large batch leaves the cores idle less often, and a small one gives the sampler feedback sooner.
_TRIALS_PER_CORE, _MAX_BATCH_SIZE = (2, 4), 32
_FAST_TRIALS_PER_SECOND = 3
# The sampler fits its surrogate once per batch, so a batch lasts at least this long.
_BATCH_SECONDS = 0.5
_POLL_SECONDS = 0.1


class TrialQueue:
    """Issues `initial_trials` first, and nothing once `should_stop()`. It is thread-safe.

    Each trial of a batch must be either completed or requeued.
    """

    def __init__(
        self,
        proposer: TrialProposer,
        log: TrialLog,
        budget: BudgetTracker,
        thread_count: int,
        initial_trials: Iterable[PendingTrial],
        should_stop: Callable[[], bool],
    ) -> None:
        self._proposer, self._log, self._budget = proposer, log, budget
        self._thread_count, self._should_stop = thread_count, should_stop
        self._queued, self._in_flight_count = deque(initial_trials), 0
        # Sampling is slow, so it has its own lock, and outcomes are reported at the next batch.
        self._proposer_lock, self._condition = Lock(), Condition()
        self._unreported: deque[tuple[optuna.Trial, Outcome]] = deque()

    def take_batch(self) -> list[PendingTrial]:
        """Return a batch, or [] when the search ends. Wait while other nodes may requeue trials."""
        while not self._should_stop():
            with self._proposer_lock:
                if batch := self._create_batch():
                    return batch
                with self._condition:
                    if not (self._in_flight_count or self._queued):
                        break
            with self._condition:
                self._condition.wait(_POLL_SECONDS)
        return []

    def complete_trial(self, pending: PendingTrial, outcome: Outcome) -> None:
        """Record `outcome` in the log, and queue it for the sampler."""
        parameters = pending.trial.params if pending.trial else {}
        recipe = serialize_recipe(pending.recipe)
        with self._condition:
            self._log.record_trial(parameters, recipe, outcome, self._budget.elapsed_seconds)
            self._in_flight_count -= 1
            if pending.trial:
                self._unreported.append((pending.trial, outcome))
            self._condition.notify_all()

    def requeue_trials(self, unfinished: Sequence[PendingTrial]) -> None:
        with self._condition:
            self._queued.extend(unfinished)
            self._in_flight_count -= len(unfinished)
            self._condition.notify_all()

    def _create_batch(self) -> list[PendingTrial]:
        proposer = self._proposer
        proposer.set_disturbed(self._log.is_disturbed)
        while self._unreported:
            proposer.report_outcome(*self._unreported.popleft())
        with self._condition:
            batch_size = self._compute_batch_size()
        batch: list[PendingTrial] = []
        with suppress(SpaceExhausted):
            while len(batch) < batch_size:
                batch.append(self._queued.popleft() if self._queued else proposer.propose_trial())
        with self._condition:
            self._in_flight_count += len(batch)
        return batch

    def _compute_batch_size(self) -> float:
        """Return the size of the next batch, limited by the trials and the time that remain.

        A candidate that is built too late to be measured only delays the job's end.
        """
        trial_count = self._log.trial_count
        trials_per_second = trial_count / self._budget.elapsed_seconds
        is_fast = trials_per_second > _FAST_TRIALS_PER_SECOND
        preferred_size = max(
            _TRIALS_PER_CORE[is_fast] * self._thread_count, _BATCH_SECONDS * trials_per_second
        )
        remaining_count = self._budget.estimate_trials_left(trial_count) - self._in_flight_count
        return min(preferred_size, _MAX_BATCH_SIZE, remaining_count)
