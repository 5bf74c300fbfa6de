"""Inserts trial records that a real search rarely produces."""

from sqlalchemy import insert, update

from storage.engine import open_database
from storage.models import Job, Trial

HTML_INJECTION = "</pre></title><img src=x onerror=\"document.title='ran'\">{{ 7 * 7 }}"
FAILURES = [
    ("wrong_result", "`result[0, 3]` is 7.0, and should be 0.25"),
    ("crashed", "=HYPERLINK(1) " + HTML_INJECTION),
    ("crashed", "=HYPERLINK(1) " + HTML_INJECTION),
]


def add_failures(data_directory, client, job):
    """Append a failed trial to `job` for each of `FAILURES`, directly in the database."""
    *_, last_trial = client.all_trials(job)
    rows = [
        last_trial | {"job": job, "number": number, "state": state, "message": message, "ms": None}
        for number, (state, message) in enumerate(FAILURES, last_trial["number"] + 1)
    ]
    with (engine := open_database(data_directory / "tilewright.db")).begin() as connection:
        connection.execute(insert(Trial), rows)
        connection.execute(
            update(Job).where(Job.id == job).values(trial_count=rows[-1]["number"] + 1)
        )
    engine.dispose()
