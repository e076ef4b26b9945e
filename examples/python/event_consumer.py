"""Calls a handler for each payment as it happens, and goes on from there after a restart of either end.

usage: python3 event_consumer.py [CONNINFO [COUNT]]

It runs for ever, or until it has handled COUNT payments. Run ../consumers.sql first.
A crash between the handler and the acknowledgement repeats that one payment; polling_consumer.py shows how to avoid it.
"""

import math
import sys
import time
from contextlib import closing
from decimal import Decimal

import psycopg


def on_payment(payment: int, amount: Decimal) -> None:
    print(f"payment {payment}: {amount}", flush=True)


def main() -> None:
    conninfo = sys.argv[1] if len(sys.argv) > 1 else "host=127.0.0.1 port=5477 user=postgres"
    left = int(sys.argv[2]) if len(sys.argv) > 2 else math.inf
    while left > 0:
        try:
            # SUBSCRIBE never ends, so the acknowledgements need a second connection.
            with (
                closing(psycopg.connect(conninfo, autocommit=True)) as reader,
                closing(psycopg.connect(conninfo, autocommit=True)) as writer,
            ):
                for offset, _state, payment, amount in reader.cursor().stream("SUBSCRIBE notifier"):
                    on_payment(payment, amount)
                    writer.execute(f"ACK SUBSCRIPTION notifier {offset}")
                    left -= 1
                    if left == 0:
                        break
        except psycopg.OperationalError as error:
            print(f"trying again: {error}", file=sys.stderr)
            time.sleep(1)


if __name__ == "__main__":
    main()
