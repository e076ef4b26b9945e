"""with_kafka.py ADDRESS CASE: librdkafka and kafka-python, against the stream e (n int)."""

import json
import os
import subprocess
import sys
import time

import psycopg
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

import kafka

ADDRESS = sys.argv[1]
DB = psycopg.connect(autocommit=True)


def settings(user="postgres", **more):
    login = {"sasl.mechanism": "PLAIN", "sasl.username": user, "sasl.password": "damson"}
    given = {name.replace("_", "."): value for name, value in more.items()}
    return {"bootstrap.servers": ADDRESS, "security.protocol": "SASL_PLAINTEXT", "log_level": 0} | login | given


def produce(producer, topic, values, key=None):
    """Each record's offset, or its error."""
    outcomes = []
    for value in values:
        producer.produce(topic, value, key, on_delivery=lambda error, sent: outcomes.append(error or sent.offset()))
    assert producer.flush(30) == 0
    return outcomes


def consumer(group="readers", **more):
    return Consumer(settings(group_id=group, auto_offset_reset="earliest", enable_auto_commit=False, **more))


def take(reader, count):
    records = []
    while len(records) < count:
        records += reader.consume(count - len(records), 0.1)
    return records


def read(topic, count, **more):
    """Each record's offset, key and value, or its error."""
    reader = consumer(**more)
    reader.assign([TopicPartition(topic, 0, 0)])
    return [r.error().code() if r.error() else (r.offset(), r.key(), r.value()) for r in take(reader, count)]


def rows(sql):
    return DB.execute(sql).fetchall()


def producing():
    DB.execute("CREATE STREAM total AS SELECT count(*), sum(n) FROM e")
    values, stored = [json.dumps({"n": n}, indent=1) for n in range(100)], 0
    for codec, acks in [("none", 1), ("gzip", -1), ("snappy", -1), ("lz4", -1), ("zstd", -1)]:
        producer = Producer(settings(compression_type=codec, acks=acks, enable_idempotence=acks == -1))
        assert produce(producer, "e", values) == list(range(stored, stored + 100))
        stored += 100
        assert rows("TABLE total") == [(stored, stored * 99 // 2)]
    for bad in ['{"n": "many"}', "[1]", None, b"\xff"]:
        assert produce(producer, "e", [bad])[0].code() == KafkaError.INVALID_RECORD
    assert produce(producer, "postgres.public.e", ['{"n": 0}']) == [500]
    assert produce(producer, "total", ["{}"])[0].code() == KafkaError.TOPIC_EXCEPTION
    assert producer.list_topics("missing").topics["missing"].error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
    produce(Producer(settings(acks=0)), "e", ['{"n": 0}'])
    while rows("SELECT count FROM total") != [(502,)]:
        time.sleep(0.05)


def keys():
    DB.execute("INSERT INTO e VALUES (7), (7); CREATE STREAM counts AS SELECT n, count(*) FROM e GROUP BY n")
    DB.execute("CREATE STREAM log (n int) APPEND ONLY; INSERT INTO log VALUES (1); DELETE FROM e")
    first, second = b'{"row_id":0}', b'{"row_id":1}'
    assert read("e", 4) == [(0, first, b'{"n":7}'), (1, second, b'{"n":7}'), (2, first, None), (3, second, None)]
    assert read("counts", 2) == [(0, b'{"n":7}', b'{"n":7,"count":2}'), (1, b'{"n":7}', None)]
    assert read("log", 1) == [(0, None, b'{"n":1}')]
    DB.execute("""CREATE STREAM "raw.v1" (key bytea, value bytea, id serial) WITH (kafka_format = 'raw')""")
    assert produce(Producer(settings()), "raw.v1", [b"\x00\xff", None], b"k") == [0, 1]
    assert read("raw.v1", 2) == [(0, b"k", b"\x00\xff"), (1, b"k", None)]


def grants_and_the_past():
    DB.execute("CREATE USER ann PASSWORD 'damson'; CREATE TABLE t (id int PRIMARY KEY, secret text)")
    for change in ["INSERT INTO t VALUES (1, 'kept'), (2, 'old')", "UPDATE t SET secret = 'new' WHERE id = 2"]:
        DB.execute(change)
    DB.execute("GRANT INSERT ON t TO ann")
    assert read("t", 1, user="ann") == [KafkaError.TOPIC_AUTHORIZATION_FAILED]
    DB.execute("REVOKE INSERT ON t FROM ann")
    DB.execute("GRANT SELECT ON t TO ann")
    DB.execute("DELETE FROM t WHERE id = 2")
    DB.execute("INSERT INTO t VALUES (3)")
    got = read("t", 3, user="ann")
    assert got[0] == (0, b'{"id":1}', b'{"id":1,"secret":"kept"}') and [record[0] for record in got] == [0, 4, 5]
    ann = Producer(settings("ann"))
    assert list(ann.list_topics().topics) == ["t"]
    assert produce(ann, "t", ['{"id": 9}'])[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED

    consumer("mine").commit(offsets=[TopicPartition("t", 0, 2)], asynchronous=False)
    thief = consumer("mine", user="ann")
    thief.subscribe(["t"])
    assert take(thief, 1)[0].error().code() == KafkaError.GROUP_AUTHORIZATION_FAILED
    assert rows("SELECT name, stream, acked_offset, lag FROM freshet.subscriptions") == [("mine", "t", 1, 4)]


def barriers():
    DB.execute("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    live = Consumer(settings(group_id="live", auto_offset_reset="error", enable_auto_commit=False))
    live.assign([TopicPartition("t", 0, 0)])
    live.commit(take(live, 1)[0], asynchronous=False)
    DB.execute("ALTER TABLE t ALTER v TYPE bigint USING v * 100")
    assert take(live, 1)[0].error().code() == KafkaError._AUTO_OFFSET_RESET
    resumed = consumer("live")
    resumed.subscribe(["t"])
    assert take(resumed, 1)[0].value() == b'{"id":1,"v":100}'
    DB.execute("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)")
    live.assign([TopicPartition("u", 0, 0)])
    assert take(live, 1)[0].key() == b'{"id":1}'
    DB.execute("ALTER TABLE u DROP CONSTRAINT u_pkey; DELETE FROM u")
    assert take(live, 1)[0].error().code() == KafkaError._AUTO_OFFSET_RESET

    DB.execute("INSERT INTO e VALUES (1)")
    live = consumer()
    live.assign([TopicPartition("e", 0, 0)])
    take(live, 1)
    DB.execute("BEGIN; DROP STREAM e; CREATE STREAM e (n int); INSERT INTO e VALUES (5), (6); COMMIT")
    assert [record.value() for record in take(live, 2)] == [b'{"n":5}', b'{"n":6}']


def empty_offsets():
    DB.execute("CREATE USER ann PASSWORD 'damson'; CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2)")
    DB.execute("DELETE FROM t WHERE id = 2")
    DB.execute("GRANT SELECT ON t TO ann")
    assert read("t", 2, user="ann", enable_partition_eof=True)[1] == KafkaError._PARTITION_EOF
    login = {"sasl_mechanism": "PLAIN", "sasl_plain_username": "ann", "sasl_plain_password": "damson"}
    reader = kafka.KafkaConsumer(bootstrap_servers=ADDRESS, security_protocol="SASL_PLAINTEXT", **login)
    partition = kafka.TopicPartition("t", 0)
    reader.assign([partition])
    reader.seek(partition, 0)
    while reader.position(partition) < 3:
        reader.poll(100)


def doomed_member():
    reader = consumer(session_timeout_ms=3000, heartbeat_interval_ms=300)
    reader.subscribe(["e"])
    reader.commit(take(reader, 1)[0], asynchronous=False)
    os._exit(0)


def groups():
    DB.execute("INSERT INTO e VALUES (1), (2), (3); CREATE STREAM f (n int)")
    subprocess.run([sys.executable, __file__, ADDRESS, "doomed_member"], check=True)
    first = consumer(heartbeat_interval_ms=300, partition_assignment_strategy="roundrobin")
    first.subscribe(["e", "f"])
    assert [record.offset() for record in take(first, 2)] == [1, 2]
    first.commit(asynchronous=False)
    second = consumer(heartbeat_interval_ms=300, partition_assignment_strategy="roundrobin")
    second.subscribe(["e", "f"])
    while [len(member.assignment()) for member in (first, second)] != [1, 1]:
        assert first.poll(0.05) is None and second.poll(0.05) is None
    first.close()
    while len(second.assignment()) < 2:
        assert second.poll(0.05) is None
    DB.execute("INSERT INTO e VALUES (4); INSERT INTO f VALUES (5)")
    assert sorted(record.value() for record in take(second, 2)) == [b'{"n":4}', b'{"n":5}']
    second.commit(asynchronous=False)
    assert rows("SELECT name, lag FROM freshet.subscriptions ORDER BY 1") == [("readers", 0), ("readers/f", 0)]


def kafka_python():
    login = {"sasl_mechanism": "SCRAM-SHA-256", "sasl_plain_username": "postgres", "sasl_plain_password": "damson"}
    login |= {"bootstrap_servers": ADDRESS, "security_protocol": "SASL_PLAINTEXT"}
    producer = kafka.KafkaProducer(**login)
    assert [producer.send("e", b'{"n": %d}' % n).get(30).offset for n in range(2)] == [0, 1]
    for expected in [b'{"n":0}', b'{"n":1}']:
        reader = kafka.KafkaConsumer("e", group_id="python", auto_offset_reset="earliest", **login)
        assert next(reader).value == expected
        reader.close()


globals()[sys.argv[2]]()
