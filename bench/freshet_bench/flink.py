"""Runs queries on Flink, in a child process that owns one JVM.

The JVM serves all the queries of a call, each on a new mini-cluster, so later ones find Flink's code compiled.
Between them it collects its garbage and gives the memory back, and its peak is measured afresh.
"""

import multiprocessing
import os
import re
import shutil
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from .datasets import COLUMNS, EVENT_TABLES, SIDE_INPUT_ROWS, Events
from .options import scratch_directory
from .queries import Query
from .results import Trial
from .usage import Usage

BACKENDS = {"flink-rocksdb": "rocksdb", "flink-heap": "hashmap"}
# What `Trial.error` starts with when Flink's planner will not take the query.
REFUSED = "refused"

SETTINGS = {
    "parallelism.default": "2",
    "pipeline.object-reuse": "true",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2 s",
    "table.exec.mini-batch.size": "50000",
    "table.optimizer.distinct-agg.split.enabled": "true",
    "table.local-time-zone": "UTC",
    "execution.checkpointing.interval": "30 s",
    "execution.checkpointing.incremental": "true",
    "execution.checkpointing.checkpoints-after-tasks-finish": "false",
    "restart-strategy.type": "none",
    "rest.address": "127.0.0.1",
    "rest.bind-address": "127.0.0.1",
    "jobmanager.rpc.address": "127.0.0.1",
    "jobmanager.bind-host": "127.0.0.1",
    "taskmanager.host": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
}


@dataclass(frozen=True)
class Memory:
    heap_mb: int = 12 << 10
    managed_mb: int = 4 << 10

    def settings(self) -> dict[str, str]:
        settings = {"taskmanager.memory.managed.size": f"{self.managed_mb}m"}
        if self.managed_mb < 256:
            # With the default sizes, so little memory has RocksDB flush at every write and evict whole indexes.
            settings["state.backend.rocksdb.writebuffer.size"] = f"{self.managed_mb // 8}m"
            settings["state.backend.rocksdb.memory.partitioned-index-filters"] = "true"
            settings["state.backend.rocksdb.use-bloom-filter"] = "true"
        return settings


def run(engine: str, queries: Sequence[Query], events: Events, memory: Memory) -> Iterator[Trial]:
    directory = scratch_directory()
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(engine, queries, events, memory, directory, sender))
    child.start()
    sender.close()
    jvm = None
    try:
        jvm = receiver.recv()
        for _ in queries:
            yield receiver.recv()
    except EOFError:
        raise RuntimeError(f"Flink stopped: {(directory / 'log').read_text()[-300:]!r}") from None
    finally:
        if jvm:
            with suppress(ProcessLookupError):
                os.kill(jvm, signal.SIGKILL)
        child.kill()
        child.join()
        shutil.rmtree(directory, ignore_errors=True)


def _serve(
    engine: str, queries: Sequence[Query], events: Events, memory: Memory, directory: Path, parent: Connection
) -> None:
    log = os.open(directory / "log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ["JVM_ARGS"] = f"-Xmx{memory.heap_mb}m -Djava.io.tmpdir={directory}"
    os.environ["FLINK_LOG_DIR"] = os.environ["TMPDIR"] = str(directory)

    from pyflink.common import Configuration
    from pyflink.java_gateway import get_gateway
    from pyflink.table import EnvironmentSettings, TableDescriptor, TableEnvironment

    java = get_gateway().jvm.java.lang
    jvm = java.management.ManagementFactory.getRuntimeMXBean().getPid()
    parent.send(jvm)
    usage = Usage(jvm)
    configuration = Configuration()
    for key, value in (SETTINGS | memory.settings()).items():
        configuration.set_string(key, value)
    configuration.set_string("state.backend.type", BACKENDS[engine])
    configuration.set_string("execution.checkpointing.dir", (directory / "checkpoints").as_uri())
    settings = EnvironmentSettings.new_instance().in_streaming_mode().with_configuration(configuration).build()
    environment = TableEnvironment.create(settings)
    (directory / "side_input").write_text("".join(f"{n},label {n}\n" for n in range(SIDE_INPUT_ROWS)))
    for table in COLUMNS:
        environment.execute_sql(_definition(table, (events.directory if table in EVENT_TABLES else directory) / table))

    for query in queries:
        events.warm(query.streams)
        java.System.gc()
        usage.reset_peak()
        outcome = REFUSED
        try:
            sink = TableDescriptor.for_connector("blackhole").build()
            job = environment.sql_query(query.dialect("flink")).execute_insert(sink).get_job_client()
            outcome = "failed"
            seconds = job.get_job_execution_result().result().get_net_runtime() / 1000
            parent.send(Trial(query.name, engine, events.count, events.rows(query.streams) / seconds, usage.peak_mb()))
        except Exception as error:
            causes = re.findall(r"(?:Exception|Error): (.*)", str(error)) or [str(error)]
            parent.send(Trial(query.name, engine, events.count, error=f"{outcome}: {causes[-1][:200]}"))
    # The parent ends this process and the JVM, whose pid must stay its own until then.
    signal.pause()


def _definition(table: str, path: Path) -> str:
    columns = re.sub(r"\btext\b", "STRING", COLUMNS[table]).replace("timestamp", "TIMESTAMP(3)")
    if table in EVENT_TABLES:
        columns += ", WATERMARK FOR date_time AS date_time - INTERVAL '4' SECOND"
    return f"CREATE TABLE {table} ({columns}) WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv')"
