"""Writes a receipt for each payment, exactly once, however often this program or the server is restarted.

usage: python3 polling_consumer.py [CONNINFO [COUNT]]

It runs for ever, or until it has handled COUNT payments. Run ../consumers.sql first.
"""

import math
import sys
import time

import psycopg

BATCH = 100


def poll(connection: psycopg.Connection, most: int) -> int:
    """Handles up to `most` payments. The receipts and the acknowledgement commit together, or not at all."""
    with connection.transaction():
        changes = connection.execute(f"FETCH {most} FROM SUBSCRIPTION billing WITH (timeout = '1s')").fetchall()
        for _offset, _state, payment, amount in changes:
            connection.execute("INSERT INTO receipts VALUES (%s, %s)", (payment, amount))
        if changes:
            last_offset = changes[-1][0]
            connection.execute(f"ACK SUBSCRIPTION billing {last_offset}")
    for _offset, _state, payment, amount in changes:
        print(f"payment {payment}: {amount}", flush=True)
    return len(changes)


def main() -> None:
    conninfo = sys.argv[1] if len(sys.argv) > 1 else "host=127.0.0.1 port=5477 user=postgres"
    left = int(sys.argv[2]) if len(sys.argv) > 2 else math.inf
    while left > 0:
        try:
            with psycopg.connect(conninfo, autocommit=True) as connection:
                while left > 0:
                    left -= poll(connection, int(min(left, BATCH)))
        except psycopg.OperationalError as error:
            # There is nothing to remember: the next FETCH starts after the last acknowledgement that committed.
            print(f"trying again: {error}", file=sys.stderr)
            time.sleep(1)


if __name__ == "__main__":
    main()
