"""with_avro.py BROKERS TOPIC: a source and a sink in Avro, checked with fastavro and a small schema registry."""

import io
import json
import sys
import threading
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
import psycopg
from confluent_kafka import Consumer, Producer, TopicPartition

BROKERS, TOPIC = sys.argv[1:]
DB = psycopg.connect(autocommit=True)
PLACE = {"type": "record", "name": "shop.Place", "fields": [{"name": "x", "type": "double"}]}
FIRST = [
    {"name": "id", "type": "int"},
    {"name": "name", "type": ["null", "string"]},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "day", "type": {"type": "int", "connect.name": "io.debezium.time.Date"}},
    {"name": "tags", "type": {"type": "array", "items": "string"}},
    {"name": "blob", "type": "bytes"},
]
SECOND = [
    {"name": "id", "type": "long"},
    {"name": "title", "type": "string", "aliases": ["name"]},
    {"name": "place", "type": "Place"},
]
schemas = [{"type": "record", "name": "shop.Item", "fields": fields} for fields in (FIRST, SECOND)]


class Registry(BaseHTTPRequestHandler):
    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        if self.path == "/subjects/place/versions/1":
            return self.answer(200, {"schema": json.dumps(PLACE)})
        number = int(self.path.removeprefix("/schemas/ids/"))
        if number >= len(schemas):
            return self.answer(404, {"error_code": 40403, "message": "Schema not found"})
        references = [{"name": "shop.Place", "subject": "place", "version": 1}] * (number == 1)
        return self.answer(200, {"schema": json.dumps(schemas[number]), "references": references})

    def do_POST(self):
        assert self.path in (f"/subjects/{TOPIC}-key/versions", f"/subjects/{TOPIC}-value/versions")
        schemas.append(json.loads(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["schema"]))
        self.answer(200, {"id": len(schemas) - 1})

    def log_message(self, *_):
        pass


def encode(number, record):
    out, named = io.BytesIO(), {}
    fastavro.parse_schema(PLACE, named)
    fastavro.schemaless_writer(out, fastavro.parse_schema(schemas[number], named), record)
    return b"\0" + number.to_bytes(4) + out.getvalue()


def decode(data):
    return fastavro.schemaless_reader(io.BytesIO(data[5:]), schemas[int.from_bytes(data[1:5])])


def wait_for(sql, expected):
    deadline = time.monotonic() + 30
    while (rows := DB.execute(sql).fetchall()) != expected:
        assert time.monotonic() < deadline, (rows, DB.execute("TABLE freshet.subscriptions").fetchall())
        time.sleep(0.05)


registry = ThreadingHTTPServer(("127.0.0.1", 0), Registry)
threading.Thread(target=registry.serve_forever, daemon=True).start()
url = f"http://127.0.0.1:{registry.server_port}"
kafka = f"KAFKA (brokers = '{BROKERS}', topic = '{TOPIC}', format = 'avro', schema_registry = '{url}')"
at = datetime(2026, 1, 2, 3, 4, 5, 678000, UTC)
item = {"id": 1, "name": 'a "pen"', "price": Decimal("-12.50"), "at": at, "tags": ["x"], "blob": b"\0\xff"}
producer = Producer({"bootstrap.servers": BROKERS})
first, second = encode(0, item | {"day": 19000}), encode(1, {"id": 2, "title": "ink", "place": {"x": 0.5}})
for value in [first, second, b"\0\0\0\1\0", b"{}", first[:-1]]:
    producer.produce(TOPIC, value, partition=0)
producer.flush()

columns = "name text, price numeric(9, 2) DEFAULT 1, at timestamptz, day date, tags text[], blob bytea, place jsonb"
DB.execute(f"CREATE STREAM items (id bigint PRIMARY KEY, {columns})")
DB.execute(f"CREATE SOURCE src INTO items FROM {kafka} WITH (on_error = 'skip')")
rows = [(1, item["name"], item["price"], at, date(2022, 1, 8), ["x"], b"\0\xff", None)]
rows.append((2, "ink", 1, None, None, None, None, {"x": 0.5}))
wait_for("TABLE items ORDER BY id", rows)
wait_for("SELECT count(*) FROM freshet.errors", [(3,)])

DB.execute(f"DROP SOURCE src; CREATE STREAM again (id bigint PRIMARY KEY, {columns})")
DB.execute(f"CREATE SOURCE src INTO again FROM {kafka} WITH (envelope = 'upsert', start = 'latest')")
DB.execute(f"CREATE SINK snk FROM items INTO {kafka}")
wait_for("TABLE again ORDER BY id", rows)
DB.execute("DELETE FROM items WHERE id = 2")
wait_for("TABLE again", rows[:1])
consumer = Consumer({"bootstrap.servers": BROKERS, "group.id": "test", "enable.auto.commit": False})
consumer.assign([TopicPartition(TOPIC, partition, 0) for partition in range(3)])
sent = [(decode(r.key()), r.value() and decode(r.value())) for r in consumer.consume(8, 30) if r.key()]
assert ({"id": 1}, item | {"day": date(2022, 1, 8), "place": None}) in sent, sent
assert ({"id": 2}, None) in sent
