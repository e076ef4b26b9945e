"""LISTEN and NOTIFY through psycopg. The server is named by the PG* variables."""

import psycopg

listener, sender = psycopg.connect(autocommit=True), psycopg.connect()


def heard(count):
    return [(note.channel, note.payload) for note in listener.notifies(timeout=30, stop_after=count)]


listener.execute('LISTEN "Jobs"')
sender.execute("NOTIFY \"Jobs\", 'undone'")
sender.rollback()
sender.execute("NOTIFY \"Jobs\", 'one'; NOTIFY jobs, 'another channel'; SELECT pg_notify('Jobs', 'one')")
sender.execute("SAVEPOINT s; NOTIFY \"Jobs\", 'undone'; ROLLBACK TO s; SELECT pg_notify('Jobs', 'two')")
sender.commit()
assert heard(2) == [("Jobs", "one"), ("Jobs", "two")]

listener.execute("UNLISTEN *; LISTEN last")
sender.execute('NOTIFY "Jobs"; NOTIFY last')
sender.commit()
assert heard(1) == [("last", "")]
