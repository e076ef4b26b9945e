"""failovers.py BINARY COUNT [SEED]: a group of three under faults, while clients write and read, until COUNT failovers.

It must run as root in network, mount and pid namespaces of its own. Each server gets a further network namespace, a
small disk and a wrong clock. Each transaction raises a counter and stores the new value, which two primaries could not
both do.
"""

import contextlib
import glob
import itertools
import os
import random
import subprocess
import sys
import threading
import time

import psycopg
from namespaces import (
    HOSTS,
    build_network,
    deafened,
    frozen,
    inside,
    isolated,
    killed,
    muted,
    processes,
    run,
    start,
    until,
)

BINARY, COUNT = sys.argv[1], int(sys.argv[2])
RANDOM = random.Random(sys.argv[3] if len(sys.argv) > 3 else "21")
[FAKETIME] = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
acknowledged, refused, seen, faults = {}, set(), set(), {}
is_over = threading.Event()


def start_node(name):
    peers = ",".join(f"{peer}={host}:5490" for peer, host in HOSTS.items())
    flags = f"--data-dir /run/{name}/data --host 0.0.0.0 --auth trust --node-name {name} --peers {peers}"
    clock = f"LD_PRELOAD={FAKETIME} FAKETIME={RANDOM.randint(-90, 90):+} FAKETIME_DONT_FAKE_MONOTONIC=1"
    clock += " FAKETIME_FORCE_MONOTONIC_FIX=0"
    start(name, inside(name, f"{clock} {BINARY} {flags}"))


def connect(names, role="any"):
    hosts = ",".join(HOSTS[name] for name in names)
    options = {"connect_timeout": 2, "tcp_user_timeout": 15000, "target_session_attrs": role}
    return psycopg.connect(host=hosts, port=5477, user="postgres", dbname="postgres", autocommit=True, **options)


def primary(names, in_sync):
    with connect(names, "read-write") as db:
        nodes = db.execute("SELECT name, role FROM freshet.nodes WHERE in_sync AND status = 'ok'").fetchall()
    return len(nodes) >= in_sync and next((name for name, role in nodes if role == "primary"), None)


def write(name):
    """It knows one server, and goes on trying it whether or not that is the primary."""
    ids = (f"{name}{number}" for number in itertools.count())
    statement = """WITH raised AS (UPDATE counter SET n = n + 1 RETURNING n)
                   INSERT INTO log SELECT %s, n, part FROM raised, generate_series(1, %s::int) part RETURNING n"""
    while not is_over.is_set():
        with contextlib.suppress(psycopg.Error), connect(name) as db:
            for key in itertools.takewhile(lambda _: not is_over.is_set(), ids):
                try:
                    acknowledged[key] = db.execute(statement, [key, 2100 if key.endswith("500") else 1]).fetchone()[0]
                except psycopg.errors.ReadOnlySqlTransaction:
                    refused.add(key)
                time.sleep(0.02)
        time.sleep(0.1)


def read(name):
    while not is_over.is_set():
        with contextlib.suppress(psycopg.Error), connect(name) as db:
            while not is_over.is_set():
                seen.update(db.execute("SELECT id, n FROM log WHERE part = 1 ORDER BY n DESC LIMIT 3").fetchall())
                time.sleep(0.02)
        time.sleep(0.1)


@contextlib.contextmanager
def disk_full(name):
    subprocess.run(["dd", "if=/dev/zero", f"of=/run/{name}/filler", "bs=1M"], capture_output=True, check=False)
    with contextlib.suppress(psycopg.Error), connect(name) as db:
        for _ in range(100):
            db.execute("INSERT INTO ballast SELECT md5(random()::text) FROM generate_series(1, 1000)")
    yield
    os.remove(f"/run/{name}/filler")


def fail_over():
    old = until("the group is whole", lambda: primary(HOSTS, 3))
    others = [name for name in HOSTS if name != old]
    fault = RANDOM.choice([killed, frozen, isolated, muted, deafened, disk_full])
    # A standby is often lost just before, so that the set is changing when the primary is.
    with RANDOM.choice([killed, frozen, isolated, contextlib.nullcontext, contextlib.nullcontext])(
        RANDOM.choice(others)
    ):
        time.sleep(RANDOM.random() * 2)
    time.sleep(RANDOM.random() * 0.5)
    with fault(old):
        deadline, before = time.monotonic() + 12, sum(key[0] != old for key in list(acknowledged))
        while time.monotonic() < deadline and sum(key[0] != old for key in list(acknowledged)) == before:
            time.sleep(0.1)
    # Otherwise too few were in sync to go on without it.
    outcome = fault.__name__ if time.monotonic() < deadline + 0.05 else "waited"
    faults[outcome] = faults.get(outcome, 0) + 1
    assert all(process.poll() is None for process in processes.values()), "a server has exited"


def check():
    with connect(HOSTS, "read-write") as db:
        stored = db.execute("SELECT id, n FROM log WHERE part = 1 ORDER BY n").fetchall()
        [(counter,)] = db.execute("TABLE counter").fetchall()
        assert not db.execute("SELECT id FROM log GROUP BY id HAVING count(*) NOT IN (1, 2100)").fetchall()
    assert [n for _, n in stored] == list(range(1, counter + 1)), "two primaries have committed"
    assert len(dict(stored)) == len(stored), "a commit is there twice"
    assert set(acknowledged.items()) <= set(stored), "an acknowledged commit is lost"
    assert seen <= set(stored), "a reader saw a commit that is lost"
    assert not refused & dict(stored).keys(), "a commit that was refused is there"

    def history(name):
        query = "SELECT stream_offset(), pg_state(xmax), * FROM totals EMIT CHANGES FROM OFFSET 0 WITH (timeout='2s')"
        with connect(name) as db:
            return db.execute(query).fetchall()

    until("offsets agree", lambda: history("a") == history("b") == history("c") != [])
    print(f"{faults}: {len(acknowledged)} acknowledged, {len(stored) - len(acknowledged)} in doubt, {len(seen)} read")


def main():
    build_network("abc")
    for name in HOSTS:
        start_node(name)
    with connect(until("the group forms", lambda: primary(HOSTS, 3))) as db:
        db.execute("""CREATE TABLE counter AS SELECT 0 AS n;
                      CREATE STREAM log (id text, n int, part int); CREATE INDEX ON log (n);
                      CREATE STREAM totals AS SELECT n % 7 AS k, count(*) FROM log GROUP BY 1;
                      CREATE STREAM ballast (pad text) APPEND ONLY WITH (retention_rows = 1)""")
    threads = [threading.Thread(target=work, args=[name], daemon=True) for work in (write, read) for name in HOSTS]
    for thread in threads:
        thread.start()
    while sum(count for outcome, count in faults.items() if outcome != "waited") < COUNT:
        fail_over()
    is_over.set()
    for thread in threads:
        thread.join()
    until("the group is whole", lambda: primary(HOSTS, 3))
    check()


run(main)
