"""Types a push query into psql on a terminal, as a person would. The server is named by the PG* variables."""

import os
import pty
import select
import subprocess

pid, terminal = pty.fork()
if pid == 0:
    os.environ["TERM"] = "dumb"
    os.execvp("psql", ["psql", "--no-psqlrc", "--no-readline", "--pset=pager=off"])
screen = ""


def wait_for(text):
    """Reads until `text` has been shown, and returns what came before it."""
    global screen
    while text not in screen:
        assert select.select([terminal], [], [], 60)[0], f"expected {text!r} in {screen!r}"
        screen += os.read(terminal, 4096).decode()
    before, screen = screen.split(text, 1)
    return before


def elsewhere(sql):
    subprocess.run(["psql", "--no-psqlrc", "--quiet", "--command", sql], check=True)


elsewhere("CREATE STREAM chat (who text, said text); INSERT INTO chat VALUES ('ada', 'hello')")
wait_for("=# ")
os.write(terminal, b"SELECT pg_state(xmax), * FROM chat EMIT CHANGES;\n")
assert "said" in wait_for("hello")

elsewhere("UPDATE chat SET said = E'good\\x1b[2Jbye'")
assert "-" in wait_for("hello")
assert "\x1b" not in wait_for("bye"), "a value may not drive the terminal"

os.write(terminal, b"\x03")
wait_for("canceling statement")
wait_for("=# ")
os.write(terminal, b"SELECT 6 * 7;\n")
wait_for("42")
os.write(terminal, b"\\q\n")
assert os.waitpid(pid, 0)[1] == 0
