"""The Prometheus counters of this service process."""

from prometheus_client import Counter

TRIALS = Counter("tilewright_trials", "Trials recorded, by how they ended.", ["state"])
JOBS_ENDED = Counter("tilewright_jobs_ended", "Jobs that ended, by how.", ["state"])
