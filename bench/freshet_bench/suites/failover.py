"""What a synchronous standby costs, and how long a group is without a primary."""

import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from tempfile import NamedTemporaryFile

import psycopg

from ..checks import expect_rows
from ..datasets import COLUMNS, SCHEMA, Events
from ..options import Options
from ..results import Figure, ratio
from ..servers import NO_CHECKPOINTS, Freshet, Postgres, Server, free_port, postgres_program, wait_until
from ..wire import TIMEOUT_SECONDS, ServerError
from .writes import COPY_CONNECTIONS, INSERT_SCRIPT, READINGS


class Node(Freshet):
    """It takes no client until its peers are there, so starting it waits for nothing."""

    def _await_clients(self) -> None:
        pass

    def ask(self, sql: str) -> object:
        """On a new connection. None if it is refused."""
        try:
            with psycopg.connect(self.conninfo, autocommit=True) as connection:
                return connection.execute(sql.encode()).fetchall()[0][0]
        except psycopg.Error:
            return None


def primary_of(nodes: list[Node], in_sync: int) -> Node:
    sql = f"SELECT NOT pg_is_in_recovery() AND count(*) = {in_sync} FROM freshet.nodes WHERE in_sync AND status = 'ok'"
    wait_until("the group is whole", lambda: any(node.ask(sql) for node in nodes))
    return next(node for node in nodes if node.ask(sql))


@contextmanager
def group(*flags_of_each: list[str]) -> Iterator[list[Node]]:
    peers = ",".join(f"n{at}=127.0.0.1:{free_port()}" for at in range(len(flags_of_each)))
    with NamedTemporaryFile("w") as secret, ExitStack() as stack:
        print("a benchmark's secret", file=secret, flush=True)
        shared = ["--peers", peers, "--peer-secret-file", secret.name]
        yield [
            stack.enter_context(Node("--node-name", f"n{at}", *shared, *flags))
            for at, flags in enumerate(flags_of_each)
        ]


class PostgresStandby(Postgres):
    def __init__(self, primary: Postgres) -> None:
        super().__init__(*NO_CHECKPOINTS)
        self._primary = primary

    def _make_directory(self, user: str | None) -> None:
        command: list[str | Path] = [postgres_program("pg_basebackup"), "-D", self.data, "-R", "-c", "fast"]
        subprocess.run([*command, "-d", self._primary.conninfo], user=user, cwd=self.directory, check=True)


def standby(options: Options) -> Iterator[Figure]:
    """one-row commits and COPY with one synchronous standby, against PostgreSQL with one"""
    events = Events(options.rows(2_000_000))

    def rates(server: Server) -> list[float]:
        commits = [server.pgbench(clients, options.seconds(3), script=INSERT_SCRIPT) for clients in (1, 16)]
        copied = events.load(server, connections=COPY_CONNECTIONS)
        expect_rows(server, "readings", server.transactions)
        expect_rows(server, "bid", events.rows())
        return [*commits, copied]

    with Postgres(*NO_CHECKPOINTS) as postgres, PostgresStandby(postgres):
        postgres.sql(f"CREATE TABLE {READINGS}; CREATE TABLE bid ({COLUMNS['bid']})")
        postgres.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        postgres.sql("SELECT pg_reload_conf()")
        is_synchronous = "SELECT count(*) = 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
        wait_until("the standby is synchronous", lambda: postgres.value(is_synchronous))
        theirs = rates(postgres)
    with group([], [], ["--witness"]) as nodes:
        primary = primary_of(nodes, 2)
        primary.sql(f"CREATE STREAM {READINGS}; {SCHEMA}")
        ours = rates(primary)
        if primary.value("SELECT count(*) FROM freshet.nodes WHERE in_sync") != 2:
            raise ServerError("the standby has left the set")
    measures = [("commits from 1 client", "a second", 1), ("commits from 16", "a second", 1), ("COPY", "rows/s", 2)]
    for (measure, unit, target), our, their in zip(measures, ours, theirs, strict=True):
        yield ratio(f"{measure} with a standby, against PostgreSQL with one", our, their, unit, at_least=target)


def failover(options: Options) -> Iterator[Figure]:
    """from killing the primary of three to the next commit, with 1 GB of state"""
    rows, gaps = options.rows(1_000_000), []
    with group([], [], []) as nodes:
        primary = primary_of(nodes, 3)
        primary.sql("CREATE STREAM notes (k int, body text) APPEND ONLY")
        primary.sql("CREATE STREAM longest AS SELECT k, length(max(body)) FROM notes GROUP BY k")
        body = " || ".join(f"md5((n * 32 + {part})::text)" for part in range(32))
        for done in range(0, rows, 50_000):
            primary.sql(f"INSERT INTO notes SELECT n, {body} FROM generate_series({done + 1}, {done + 50_000}) n")
        total = primary.value("SELECT count(*) FROM longest")
        state_mb = primary.value("SELECT state_bytes FROM freshet.streams WHERE name = 'longest'") / 2**20
        for turn in range(1, 10):
            primary = primary_of(nodes, 3)
            others, insert = [node for node in nodes if node is not primary], f"INSERT INTO notes VALUES (-{turn}, '')"
            started = time.perf_counter()
            primary.send_signal(signal.SIGKILL)
            while not any(node.ask(f"{insert} RETURNING true") for node in others):
                if time.perf_counter() > started + TIMEOUT_SECONDS:
                    raise ServerError("no standby has taken over")
                time.sleep(0.01)
            gaps.append(time.perf_counter() - started)
            if primary_of(others, 2).ask("SELECT count(*) FROM longest") != total + turn:
                raise ServerError("the new primary has another result")
            primary.stop()
            primary.start()
    detail = f"{len(gaps)} times, with {state_mb:,.0f} MB of state"
    yield Figure("from killing the primary to the next commit: median", median(gaps), " s", at_most=3, detail=detail)
    yield Figure("the same at worst", max(gaps), " s", at_most=5)
