"""Real servers for tests and benchmarks: PostgreSQL, and Tilewright's own commands."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

import psutil

from tilewright import Client

ROOT = Path(__file__).parents[1]
TOKEN = "a-token-that-no-log-may-hold"


def wait_until[T](condition: Callable[[], T], timeout_seconds: float = 90) -> T:
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"`condition` was still false after {timeout_seconds} s")
        time.sleep(0.05)
    return result


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        # The main thread is a zombie before the others have exited and released the open files.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    return False


class Postgres:
    """A temporary server, on a Unix socket in `directory` and optionally on a loopback `port`."""

    def __init__(
        self, port: int | None = None, password: str = "", command_prefix: Sequence[str] = ()
    ) -> None:
        self.directory, self._port = Path(mkdtemp(dir="/tmp")), port
        # PostgreSQL refuses to run as root.
        self._user, self._command_prefix = (
            "nobody" if os.geteuid() == 0 and not command_prefix else None,
            command_prefix,
        )
        if self._user:
            shutil.chown(self.directory, self._user)
        (self.directory / "password").write_text(password or "unused")
        options = ["--auth-local=trust", "--auth-host=scram-sha-256", "--pwfile=password"]
        self._run_program(
            "initdb", "-D", "data", "-U", "tilewright", "-E", "UTF8", "--no-sync", *options
        )
        self.start()

    def start(self) -> None:
        hosts = f"127.0.0.1 -p {self._port}" if self._port else "''"
        self._run_program(
            "pg_ctl", "start", "-D", "data", "-l", "log", "-o", f"-k {self.directory} -h {hosts}"
        )

    def crash(self) -> None:
        """Stop the server immediately, without a checkpoint."""
        self._run_program("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def create_database(self, name: str = "") -> str:
        """Create a database, and return its URL."""
        name, query = (
            name or f"d{secrets.token_hex(6)}",
            f"host={self.directory}&port={self._port or 5432}",
        )
        self._run_program(
            "createdb", f"--maintenance-db=postgresql://tilewright@/postgres?{query}", name
        )
        return f"postgresql://tilewright@/{name}?{query}"

    def close(self) -> None:
        with suppress(subprocess.CalledProcessError):
            self.crash()
        shutil.rmtree(self.directory)

    def _run_program(self, program: str, *arguments: str) -> None:
        # Debian keeps the server's programs off the path.
        search_path = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
        executable = shutil.which(program, path=os.pathsep.join(search_path)) or program
        subprocess.run(
            [*self._command_prefix, executable, *arguments],
            cwd=self.directory,
            user=self._user,
            check=True,
            stdout=subprocess.DEVNULL,
        )


class CommandProcess:
    """A running `tilewright` command, with its own data directory, which also holds its output."""

    def __init__(
        self,
        data_directory: Path,
        arguments: Sequence[str],
        command_prefix: Sequence[str] = (),
        **environment: str,
    ) -> None:
        data_directory.mkdir(parents=True, exist_ok=True)
        self.data_directory, self._log_path = data_directory, data_directory / "output"
        base_environment = {
            "TILEWRIGHT_HOME": str(data_directory),
            "TILEWRIGHT_TOKEN": TOKEN,
            "PYTHONPATH": str(ROOT),
        }
        with self._log_path.open("w") as log:
            self.process = psutil.Popen(
                [*command_prefix, sys.executable, "-P", "-m", "tilewright", *arguments],
                env=os.environ | base_environment | environment,
                stdout=log,
                stderr=log,
            )

    @property
    def output(self) -> str:
        return self._log_path.read_text()

    def wait_for_output(self, text: str) -> str:
        """Wait until the output contains `text`, and return the word that follows it."""
        wait_until(lambda: self.process.poll() is not None or text in self.output)
        if text not in self.output:
            raise RuntimeError(self.output)
        return self.output.partition(text)[2].split()[0].rstrip(",")

    def create_client(self) -> Client:
        return Client(self.wait_for_output("serving at "), TOKEN)

    def get_process_tree(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def find_processes(self, prefix: str) -> list[psutil.Process]:
        matches = []
        for process in self.get_process_tree():
            with suppress(psutil.NoSuchProcess):
                matches += [process] * process.name().startswith(prefix)
        return matches

    def kill(self) -> None:
        """Kill the process. Raise `TimeoutError` if any of its descendants survives."""
        process_tree = self.get_process_tree()
        self.process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(is_alive, process_tree)), 30)

    def close(self) -> None:
        if self.process.poll() is None:
            self.process.terminate()
            self.process.wait(60)


class Deployment:
    """A group of commands that are stopped together. They share no directory."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._commands = directory, list[CommandProcess]()
        self.address, self.ray_token = f"127.0.0.1:{find_free_port()}", secrets.token_hex(16)

    def start_command(
        self,
        *arguments: str,
        data_directory: Path | None = None,
        command_prefix: Sequence[str] = (),
        **environment: str,
    ) -> CommandProcess:
        data_directory = data_directory or self._directory / f"{arguments[0]}{len(self._commands)}"
        self._commands.append(
            CommandProcess(
                data_directory,
                arguments,
                command_prefix,
                **{"RAY_AUTH_TOKEN": self.ray_token} | environment,
            )
        )
        return self._commands[-1]

    def start_service(
        self,
        data_directory: Path | None = None,
        command_prefix: Sequence[str] = (),
        **environment: str,
    ) -> CommandProcess:
        return self.start_command(
            "serve",
            "--port",
            "0",
            data_directory=data_directory,
            command_prefix=command_prefix,
            **environment,
        )

    def start_head(self) -> CommandProcess:
        (head := self.start_command("head", "--address", self.address)).wait_for_output(
            "cluster at "
        )
        return head

    def start_worker(self, core: int = 0, **environment: str) -> CommandProcess:
        """Start a worker pinned to one core. `core` indexes the cores that this process may use."""
        cores = sorted(os.sched_getaffinity(0))
        taskset_prefix = ["taskset", "-c", str(cores[core % len(cores)])]
        return self.start_command(
            "worker", "--address", self.address, command_prefix=taskset_prefix, **environment
        )

    def close(self) -> None:
        for command in reversed(self._commands):
            command.close()


@contextmanager
def create_deployment() -> Iterator[Deployment]:
    directory = Path(mkdtemp())
    try:
        with closing(Deployment(directory)) as commands:
            yield commands
    finally:
        shutil.rmtree(directory)
