"""lost_workers.py BINARY COUNT [SEED]: three workers under COUNT faults, while clients write.

It must run as root in network, mount and pid namespaces of its own. Each stream must equal its local twin.
"""

import random
import sys
import time

import psycopg
from namespaces import HOSTS, build_network, cut, deafened, frozen, inside, isolated, killed, muted, run, start, until

BINARY, COUNT = sys.argv[1], int(sys.argv[2])
RANDOM = random.Random(sys.argv[3] if len(sys.argv) > 3 else "22")
WORKERS = "abc"
QUERIES = [
    "SELECT g, count(*), max(v) FROM s JOIN d USING (k) GROUP BY g",
    "SELECT * FROM (SELECT k, v, rank() OVER (PARTITION BY k ORDER BY v) FROM s) x WHERE rank = 1",
    "SELECT k % 5 AS r, count(*), window_end(*) FROM s GROUP BY k % 5 TUMBLE(to_timestamp(v), INTERVAL '2 s')",
]


def apart(name):
    """The server still reaches them all."""
    return cut([(name, other) for other in WORKERS if other != name])


def main():
    build_network(WORKERS + "s")
    for name in WORKERS:
        start(name, inside(name, f"{BINARY} worker --data-dir /run/{name}/data --listen 0.0.0.0:5491"))
    start("s", inside("s", f"{BINARY} --data-dir /run/s/data --host 0.0.0.0 --auth trust"))
    conninfo = f"host={HOSTS['s']} port=5477 user=postgres options='-c statement_timeout=60s'"
    db, waits = until("the server answers", lambda: psycopg.connect(conninfo, autocommit=True)), []
    db.execute(f"CREATE CLUSTER big WITH (workers = '{','.join(HOSTS[name] + ':5491' for name in WORKERS)}')")
    db.execute("CREATE STREAM s (k int, v int); CREATE TABLE d AS SELECT k, k % 7 AS g FROM generate_series(0, 99) k")
    for at, query in enumerate(QUERIES):
        db.execute(f"CREATE STREAM far{at} WITH (cluster = 'big') AS {query}; CREATE STREAM near{at} AS {query}")

    def told(name):
        rows = sorted(db.execute(f"TABLE {name}"))
        return rows, db.execute("SELECT next_offset FROM freshet.streams WHERE name = %s", [name]).fetchone()

    for turn in range(COUNT):
        db.execute(f"INSERT INTO s SELECT n % 100, {turn} FROM generate_series(1, {RANDOM.randint(1, 3000)}) n")
        with RANDOM.choice([killed, frozen, isolated, muted, deafened, apart])(RANDOM.choice(WORKERS)):
            began = time.monotonic()
            db.execute(f"UPDATE d SET g = (g + 1) % 7 WHERE k % 3 = {turn % 3}")
            waiting = "SELECT count(*) FROM freshet.streams WHERE status LIKE 'waiting: worker%'"
            until("a stream says that it waits", lambda query=waiting: db.execute(query).fetchone()[0])
            waits.append(time.monotonic() - began)
        for at in range(len(QUERIES)):
            assert told(f"far{at}") == told(f"near{at}"), QUERIES[at]
    print(f"{COUNT} faults were noticed after {max(waits):.1f} s at most")


run(main)
