"""Data in and out: following a PostgreSQL, and HTTP."""

import json
import socket
import threading
import time
from collections.abc import Iterator
from statistics import median

from ..options import Options
from ..results import Figure, ratio
from ..servers import Freshet, Postgres, Server, free_port
from ..wire import TIMEOUT_SECONDS, ServerError, Wire, message
from .writes import INSERT_READING, INSERT_SCRIPT, READING_TOTALS, READINGS, add_readings

BATCH_ROWS = 1000


def wait_until(server: Server, condition: str) -> None:
    deadline = time.perf_counter() + TIMEOUT_SECONDS
    while not server.value(f"SELECT {condition}"):
        if time.perf_counter() > deadline:
            raise ServerError(f"gave up waiting for {condition}")
        time.sleep(0.02)


def copy_and_catch_up(upstream: Postgres, follower: Server, transactions: int) -> tuple[float, float]:
    """The seconds for the first copy, and then for a backlog of pgbench's transactions."""
    copied = "status = 'active' FROM freshet.subscriptions"
    if isinstance(follower, Postgres):
        follower.client("pgbench", "--initialize", "--init-steps=dtp")
        follower.sql("CREATE TABLE marks (at timestamptz)")
        copied = "bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel"
    started = time.perf_counter()
    follower.sql(f"CREATE SUBSCRIPTION shop CONNECTION '{upstream.conninfo}' PUBLICATION everything")
    wait_until(follower, copied)
    copying = time.perf_counter() - started
    if isinstance(follower, Postgres):
        wait_until(follower, "bool_and(srsubstate = 'r') FROM pg_subscription_rel")

    follower.sql("ALTER SUBSCRIPTION shop DISABLE")
    wait_until(upstream, "NOT bool_or(active) FROM pg_replication_slots")
    upstream.client("pgbench", "-n", "-M", "prepared", "-c", "2", "-t", str(transactions // 2))
    upstream.sql("INSERT INTO marks VALUES (now())")
    marks = upstream.value("SELECT count(*) FROM marks")
    # PostgreSQL's launcher starts no worker within five seconds of its last one.
    time.sleep(5)
    started = time.perf_counter()
    follower.sql("ALTER SUBSCRIPTION shop ENABLE")
    wait_until(follower, f"count(*) = {marks} FROM marks")
    catching_up = time.perf_counter() - started

    check = "SELECT count(*), sum(abalance), (SELECT sum(delta) FROM pgbench_history) FROM pgbench_accounts"
    if follower.sql(check).fetchall() != upstream.sql(check).fetchall():
        raise ServerError("the copy differs from the upstream")
    follower.sql("DROP SUBSCRIPTION shop")
    return copying, catching_up


def following(options: Options) -> Iterator[Figure]:
    """the first copy and a backlog, against a PostgreSQL subscriber; and from an upstream commit to a push"""
    scale, transactions = max(1, round(100 * options.size)), options.rows(200_000)
    # The upstream does not sync, only to make its backlog sooner.
    with Postgres("--wal_level=logical", "--fsync=off", "--max_wal_size=8GB") as upstream:
        upstream.client("pgbench", "--initialize", "--quiet", f"--scale={scale}")
        upstream.sql("CREATE TABLE marks (at timestamptz); CREATE PUBLICATION everything FOR ALL TABLES")
        with Postgres("--max_wal_size=8GB") as postgres:
            theirs = copy_and_catch_up(upstream, postgres, transactions)
        with Freshet() as server:
            ours = copy_and_catch_up(upstream, server, transactions)
    rows = scale * 100_000
    measure = f"the first copy of {rows:,} rows, against a PostgreSQL subscriber"
    yield ratio(measure, rows / ours[0], rows / theirs[0], "rows/s", at_least=2)
    measure = f"catching up on {transactions:,} pgbench transactions, against a PostgreSQL subscriber"
    yield ratio(measure, transactions / ours[1], transactions / theirs[1], "transactions/s", at_least=2)

    with Postgres("--wal_level=logical") as upstream, Freshet() as server:
        upstream.sql(f"CREATE TABLE {READINGS}; CREATE PUBLICATION everything FOR ALL TABLES")
        add_readings(upstream, 1000)
        server.sql(f"CREATE SUBSCRIPTION shop CONNECTION '{upstream.conninfo}' PUBLICATION everything")
        server.sql(f"CREATE STREAM totals AS {READING_TOTALS}")
        wait_until(server, "count(*) > 0 FROM totals")
        commits, pushes = [], []
        with Wire(upstream.port) as writer, Wire(server.port) as reader:
            execute = writer.prepare(INSERT_READING)
            reader.follow("SELECT * FROM totals EMIT CHANGES FROM NOW")
            for _ in range(options.rows(3000)):
                started = time.perf_counter()
                writer.socket.sendall(execute)
                writer.until(b"Z")
                commits.append(1000 * (time.perf_counter() - started))
                reader.until(b"D")
                pushes.append(1000 * (time.perf_counter() - started))
    measure = "from the start of an upstream commit to its aggregate being pushed, against that commit"
    yield ratio(measure, median(pushes), median(commits), "ms", at_most=3)


def posting(options: Options) -> Iterator[Figure]:
    """JSON lines over HTTP in batches of 1,000, against COPY of the same"""
    lines = (json.dumps({"id": n, "page": f"/items/{n * 7919}", "millis": n / 8}) for n in range(BATCH_ROWS))
    body, port, batches = "\n".join(lines).encode(), free_port(), options.rows(2000)
    head = f"POST /v1/streams/views HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    request = f"{head}Content-Type: application/x-ndjson\r\n\r\n".encode() + body
    statement = message(b"Q", b"COPY views FROM STDIN (FORMAT jsonl)\0")
    with Freshet("--web-port", str(port)) as server, Wire(server.port) as wire:
        server.sql("CREATE STREAM views (id bigint, page text, millis float8) APPEND ONLY")
        posted = copied = 0.0
        with socket.create_connection(("127.0.0.1", port)) as web:
            web.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for _ in range(batches):
                started = time.perf_counter()
                web.sendall(request)
                answer = web.recv(4096)
                while not answer.endswith(b"}"):
                    answer += web.recv(4096)
                halfway = time.perf_counter()
                wire.socket.sendall(statement)
                wire.until(b"G")
                wire.socket.sendall(message(b"d", body) + message(b"c"))
                wire.until(b"Z")
                posted, copied = posted + halfway - started, copied + time.perf_counter() - halfway
        rows = batches * BATCH_ROWS
        if server.value("SELECT count(*) FROM views") != 2 * rows:
            raise ServerError("rows are missing")
    yield ratio("JSON lines over HTTP, against COPY", rows / posted, rows / copied, "rows/s", at_least=0.8)


def event_streams(options: Options) -> Iterator[Figure]:
    """a writer's rate with 1,000 event-stream clients on its stream, against none"""
    port, seconds, is_done = free_port(), options.seconds(10), threading.Event()
    with Freshet("--web-port", str(port)) as server:
        server.sql(f"CREATE STREAM {READINGS} APPEND ONLY")
        alone = server.pgbench(1, seconds, script=INSERT_SCRIPT)
        server.sql("TRUNCATE readings")
        clients = [socket.create_connection(("127.0.0.1", port)) for _ in range(1000)]
        for client in clients:
            client.sendall(b"GET /v1/streams/readings/changes HTTP/1.1\r\nHost: localhost\r\n\r\n")
            client.recv(4096)
        received = [0] * len(clients)

        def drain() -> None:
            # The kernel discards the bytes, which leaves the cores to the server, as clients elsewhere would.
            buffer = bytearray(1 << 22)
            while not is_done.wait(0.25):
                for at, client in enumerate(clients):
                    try:
                        received[at] += client.recv_into(buffer, 0, socket.MSG_DONTWAIT | socket.MSG_TRUNC)
                    except BlockingIOError:
                        continue

        reader = threading.Thread(target=drain)
        reader.start()
        try:
            followed = server.pgbench(1, seconds, script=INSERT_SCRIPT)
            time.sleep(1.5)
        finally:
            is_done.set()
            reader.join()
        # No event is shorter than this.
        if min(received) < 60 * server.value("SELECT count(*) FROM readings"):
            raise ServerError("a client has fallen behind")
        for client in clients:
            client.close()
    yield ratio("INSERTs with 1,000 event-stream clients, against none", followed, alone, "commits/s", at_least=0.8)
