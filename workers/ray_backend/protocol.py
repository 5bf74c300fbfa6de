"""The protocol between the service and the Ray driver, on a Unix socket in the session directory.

A connection carries one request and its reply. The service never imports Ray, and the driver never
imports the compiler, so it relays calls and their results as opaque pickles.
"""

from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Client, Connection, Listener
from operator import methodcaller
from pathlib import Path
from threading import Thread
from typing import Concatenate, NoReturn, Protocol

from workers.cluster import WorkerLost

_SOCKET_NAME = "driver"
_BACKLOG = 1024


@dataclass(frozen=True)
class ActorStatus:
    """The status of a node's actor. `key` changes when the actor is replaced.

    `node_info` is a pickled `NodeInfo`, and is empty until the actor has started.
    """

    node_id: str
    address: str
    key: str
    node_info: bytes = b""
    rejection_reason: str | None = None

    @property
    def is_starting(self) -> bool:
        return not (self.node_info or self.rejection_reason)


class Driver(Protocol):
    """The methods that the service can call in the driver's process."""

    def list_statuses(self) -> list[ActorStatus]: ...

    def call_actor(self, key: str, request: bytes) -> bytes:
        """Return the reply of the actor's `TrialWorker.call`. Raise `WorkerLost` if it died."""


def is_driver_started(session_directory: Path) -> bool:
    return (session_directory / _SOCKET_NAME).exists()


def call_driver[**P, R](
    session_directory: Path,
    method: Callable[Concatenate[Driver, P], R],
    *args: P.args,
    **kwargs: P.kwargs,
) -> R:
    """Call `method` on the driver. Raise `WorkerLost` if the connection fails."""
    try:
        with Client(str(session_directory / _SOCKET_NAME)) as connection:
            connection.send(methodcaller(method.__name__, *args, **kwargs))
            reply: R | WorkerLost = connection.recv()
    except (EOFError, OSError) as error:
        raise WorkerLost("the connection to Ray was lost") from error
    if isinstance(reply, WorkerLost):
        raise reply
    return reply


def serve_calls(session_directory: Path, driver: Driver) -> NoReturn:
    """Execute each `call_driver` in a new thread. Only the owner can access `session_directory`."""
    with Listener(str(session_directory / _SOCKET_NAME), backlog=_BACKLOG) as listener:
        while True:
            Thread(target=_execute_call, args=(listener.accept(), driver), daemon=True).start()


def _execute_call(connection: Connection, driver: Driver) -> None:
    with connection:
        try:
            reply = connection.recv()(driver)
        except WorkerLost as error:
            reply = error
        connection.send(reply)
