"""Freshet as a Kafka broker, with librdkafka."""

import json
import subprocess
import time
from collections.abc import Iterator
from statistics import median

from confluent_kafka import Consumer, Producer, TopicPartition

from ..options import Options
from ..results import Figure, ratio
from ..servers import Freshet, free_port
from ..wire import ServerError, Wire
from .writes import latencies_ms

COLUMNS = "(shop int, amount bigint, page text, agent text) APPEND ONLY"
TOTALS = "SELECT shop, sum(amount) FROM {} GROUP BY shop"


def kafka(options: Options) -> Iterator[Figure]:
    """producing, against COPY of the same; a source, likewise; consuming; and from produce to a consumer"""
    port, rows = free_port(), options.rows(2_000_000)
    address = f"127.0.0.1:{port}"
    with Freshet("--kafka-port", str(port)) as server:
        records = server.directory / "records"
        with records.open("w") as file:
            for n in range(rows):
                row = {"shop": n % 1000, "amount": n, "page": f"/items/{n * 7919}", "agent": f"{n * 104729:x}" * 13}
                print(json.dumps(row), file=file)
        for name in ("copied", "produced", "idempotent"):
            server.sql(f"CREATE STREAM {name} {COLUMNS}; CREATE STREAM {name}_totals AS {TOTALS.format(name)}")

        def measure(command: list[str], stream: str) -> tuple[float, float]:
            """Freshet's CPU for each row in microseconds, and the rows a second."""
            cpu, started = server.usage.cpu_seconds(), time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            if server.value(f"SELECT sum(sum) FROM {stream}_totals") != rows * (rows - 1) // 2:
                raise ServerError("rows are missing")
            return 1e6 * (server.usage.cpu_seconds() - cpu) / rows, rows / (time.perf_counter() - started)

        # kcat is librdkafka with no interpreter in the way.
        kcat = ["kcat", "-q", "-b", address, "-t", "produced"]
        copying = measure(
            ["psql", "-X", server.conninfo, "-c", f"\\copy copied FROM {records} (FORMAT jsonl)"], "copied"
        )
        producing = measure([*kcat, "-P", "-l", str(records)], "produced")
        unbounded = ["-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2000000"]
        consuming = measure([*kcat, "-C", "-o", "beginning", "-c", str(rows), *unbounded], "produced")
        # With idempotence, librdkafka has one batch in flight, so each is a commit.
        idempotent = [*kcat[:-1], "idempotent", "-X", "enable.idempotence=true"]
        once = measure([*idempotent, "-P", "-l", str(records)], "idempotent")
        yield ratio("Freshet's CPU for a produced row, against COPY", producing[0], copying[0], "µs", at_most=1.3)
        yield ratio("the same, from an idempotent producer", once[0], copying[0], "µs")
        yield ratio("consuming, against producing", consuming[1], producing[1], "rows/s", at_least=2)

        # Another Freshet reads the topic. The broker shares its cores, as kcat and psql do.
        with Freshet() as reader_server:
            reader_server.sql(f"CREATE STREAM got {COLUMNS}; CREATE STREAM totals AS {TOTALS.format('got')}")
            started, cpu = time.perf_counter(), reader_server.usage.cpu_seconds()
            reader_server.sql(f"CREATE SOURCE s INTO got FROM KAFKA (brokers = '{address}', topic = 'produced')")
            while reader_server.value("SELECT coalesce(sum(sum), 0) FROM totals") != rows * (rows - 1) // 2:
                time.sleep(0.02)
            rate, used = rows / (time.perf_counter() - started), reader_server.usage.cpu_seconds() - cpu
        yield ratio("a source catching up, against COPY", rate, copying[1], "rows/s", at_least=0.7)
        yield ratio("its CPU for each row, against COPY", 1e6 * used / rows, copying[0], "µs")

        count = options.rows(2000)
        with Wire(server.port) as reader:
            reader.follow("SELECT * FROM copied_totals EMIT CHANGES FROM NOW")
            pushed = latencies_ms(server, "INSERT INTO copied VALUES (1, 1)", count, reader)
        end = server.value("SELECT next_offset FROM freshet.streams WHERE name = 'produced_totals'")
        producer = Producer({"bootstrap.servers": address, "linger.ms": 0})
        consumer = Consumer({"bootstrap.servers": address, "group.id": "bench", "enable.auto.commit": False})
        consumer.assign([TopicPartition("produced_totals", 0, end)])
        consumed = []
        for _ in range(count):
            started = time.perf_counter()
            producer.produce("produced", b'{"shop": 1, "amount": 1}')
            if len(consumer.consume(2, 10)) != 2:
                raise ServerError("the aggregate did not come")
            consumed.append(1000 * (time.perf_counter() - started))
            producer.flush()
        consumer.close()
    measured = "from produce to a consumer of the aggregate, against INSERT to push"
    yield ratio(measured, median(consumed), median(pushed), "ms", at_most=2)
