"""Throwaway Freshet and PostgreSQL servers, each on a free loopback port and in a new directory."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import psycopg

from .options import discard, scratch_directory
from .usage import Usage
from .wire import TIMEOUT_SECONDS, ServerError, Wire

# With these flags, PostgreSQL takes no checkpoint during a load.
NO_CHECKPOINTS = ("--max_wal_size=100GB", "--checkpoint_timeout=1d")


def postgres_program(name: str) -> Path:
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[-3]))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise ServerError(f"gave up waiting until {what}")
        time.sleep(0.01)


class Server:
    stop_signal = signal.SIGKILL

    def __init__(self) -> None:
        self.directory = scratch_directory()
        self.data = self.directory / "data"
        self.port = free_port()
        self.conninfo = f"host=127.0.0.1 port={self.port} user=postgres dbname=postgres"
        # That pgbench has completed, for suites to check the tables against.
        self.transactions = 0
        self._connection: psycopg.Connection[Any] | None = None

    def _launch(self, command: list[str | Path], **popen: Any) -> None:
        self._launched_at = time.perf_counter()
        with (self.directory / "log").open("a") as file:
            self._process = subprocess.Popen(command, stdout=file, stderr=file, cwd=self.directory, **popen)
        self.usage = Usage(self._process.pid)
        self._await_clients()

    def _await_clients(self) -> None:
        log, started = self.directory / "log", self._launched_at
        while self._process.poll() is None and time.perf_counter() < started + TIMEOUT_SECONDS:
            try:
                with Wire(self.port):
                    self.start_seconds = time.perf_counter() - started
                    return
            except (OSError, ServerError):
                time.sleep(0.005)
        reason = " ".join(log.read_text().splitlines()[-3:])
        self.__exit__()
        raise ServerError(f"the server did not start: {reason}")

    def send_signal(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def stop(self) -> None:
        self.send_signal(self.stop_signal)
        self._process.wait()
        if self._connection:
            self._connection.close()
            self._connection = None

    def __exit__(self, *_: object) -> None:
        self.stop()
        discard(self.directory)

    def sql(self, text: str) -> psycopg.Cursor[Any]:
        if self._connection is None:
            self._connection = psycopg.connect(self.conninfo, autocommit=True, prepare_threshold=None)
        return self._connection.execute(text.encode())

    def value(self, query: str) -> Any:
        return self.row(query)[0]

    def row(self, query: str) -> tuple[Any, ...]:
        return tuple(self.sql(query).fetchall()[0])

    def timed(self, text: str) -> float:
        started = time.perf_counter()
        self.sql(text)
        return time.perf_counter() - started

    def client(self, program: str, *arguments: str, script: str = "") -> str:
        command = [str(postgres_program(program)), *arguments, self.conninfo]
        done = subprocess.run(command, input=script, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise ServerError(f"{program}: {' '.join(done.stderr.strip().splitlines()[-4:])}")
        return done.stdout

    def pgbench(self, clients: int, seconds: int, *arguments: str, script: str = "") -> float:
        """Transactions a second, with prepared statements."""
        flags = f"-n -M prepared -c {clients} -j {min(clients, 2)} -T {seconds}".split()
        output = self.client("pgbench", *flags, *arguments, *(["-f", "-"] if script else []), script=script)
        self.transactions += int(re.findall(r"actually processed: (\d+)", output)[0])
        return float(re.findall(r"tps = ([\d.]+)", output)[0])


class Freshet(Server):
    def __init__(self, *flags: str, cores: int | None = None) -> None:
        super().__init__()
        program = Path(os.environ["FRESHET_BIN"]).resolve()
        self._command: list[str | Path] = [program, "--data-dir", self.data, "--port", str(self.port), *flags]
        if cores:
            self._command[:0] = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))]

    def __enter__(self) -> Self:
        self.start()
        return self

    def start(self) -> None:
        # The server reads its settings from FRESHET_* too, and is to run with its defaults.
        self._launch(self._command, env={k: v for k, v in os.environ.items() if not k.startswith("FRESHET_")})


class Postgres(Server):
    """With its default, durable settings."""

    stop_signal = signal.SIGQUIT

    def __init__(self, *flags: str) -> None:
        super().__init__()
        self._flags = flags

    def _make_directory(self, user: str | None) -> None:
        initdb: list[str | Path] = [postgres_program("initdb"), self.data, "-U", "postgres", "-A", "trust"]
        initdb += ["-E", "UTF8", "--locale", "C", "--no-sync"]
        subprocess.run(initdb, user=user, cwd=self.directory, check=True, stdout=subprocess.DEVNULL)

    def __enter__(self) -> Self:
        user = "postgres" if os.geteuid() == 0 else None
        if user:
            shutil.chown(self.directory, user)
        self._make_directory(user)
        flags = ["-p", str(self.port), "-h", "127.0.0.1", "-k", "", *self._flags]
        self._launch([postgres_program("postgres"), "-D", self.data, *flags], user=user)
        return self
