"""The second phase of the service's start-up, which imports the tuner but not FastAPI."""

import json
import os
from contextlib import suppress
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from api.startup import ClusterOptions, StartupError
from storage.engine import UnusableDatabase
from tuner.requests import BuildRequest
from tuner.service import Service
from workers.cluster import WorkerLost
from workers.ray_backend.cluster import RayCluster


def create_service(
    data_directory: Path, slot_number: int, cluster_options: ClusterOptions
) -> Service:
    """Return a running service. Raise `StartupError` if the database or the cluster is unusable."""
    database, uploads = (
        os.environ.get(name, "").strip() or None
        for name in ("TILEWRIGHT_DATABASE_URL", "TILEWRIGHT_UPLOADS")
    )
    try:
        cluster = RayCluster(
            cluster_options.work_directory, cluster_options.address, process=cluster_options.process
        )
        return Service(
            data_directory, cluster, database, Path(uploads) if uploads else None, slot_number
        )
    except (SQLAlchemyError, UnusableDatabase, WorkerLost) as error:
        raise StartupError(error) from error


def start_early_build(service: Service, body: bytes) -> None:
    """Start the build whose request has `body`. An invalid request gets its error over HTTP."""
    with suppress(RecursionError, ValueError):
        service.kernels.start_build(BuildRequest.model_validate(json.loads(body)))
