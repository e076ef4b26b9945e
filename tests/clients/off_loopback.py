"""off_loopback.py BINARY: what a server that listens beyond loopback takes without TLS.

It must run as root in network, mount and pid namespaces of its own.
"""

import contextlib
import subprocess
import sys

import psycopg
from namespaces import HOSTS, build_network, inside, processes, run, shell, start, until

CERTIFICATE = "--tls-cert /run/cert.pem --tls-key /run/key.pem"


def connect(options=""):
    return psycopg.connect(f"host={HOSTS['s']} port=5477 user=postgres password=damson {options}")


@contextlib.contextmanager
def server(flags="", variables=""):
    ports = "--host 0.0.0.0 --web-port 8477 --kafka-port 9092"
    start("s", inside("s", f"{variables} {sys.argv[1]} --data-dir /run/s/data {ports} {flags}"))
    until("the server answers", connect).close()
    yield
    processes["s"].terminate()
    assert processes["s"].wait() == 0


def sql(options):
    try:
        connect(options).close()
    except psycopg.OperationalError:
        return False
    return True


def http(scheme="http", login="-u postgres:damson"):
    curl = f"curl -sk --noproxy * -o /dev/null -w %{{http_code}} {login} {scheme}://{HOSTS['s']}:8477/v1/sql"
    return int(subprocess.check_output([*curl.split(), "-d", '{"query": "SELECT 1"}']))


def kafka(mechanism, protocol="SASL_PLAINTEXT"):
    settings = f"security.protocol={protocol} sasl.mechanism={mechanism} sasl.username=postgres sasl.password=damson"
    settings += " enable.ssl.certificate.verification=false"
    command = ["kcat", "-b", f"{HOSTS['s']}:9092", "-L", "-m", "3", *(f"-X{own}" for own in settings.split())]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def main():
    build_network("s")
    shell("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=s -out /run/cert.pem -keyout /run/key.pem 2>/dev/null")
    with server(variables="FRESHET_PASSWORD=damson"):
        assert sql("sslmode=disable") and kafka("SCRAM-SHA-256") and not kafka("PLAIN")
        assert (http(), http(login="")) == (403, 403)
    with server("--allow-plaintext"):
        assert kafka("PLAIN") and (http(), http(login="")) == (200, 401)
        assert not sql("password=wrong")
    with server("--auth trust"):
        assert kafka("PLAIN") and http(login="") == 200
    with server(CERTIFICATE):
        assert not sql("sslmode=disable") and sql("sslmode=require channel_binding=require")
        assert kafka("PLAIN", "SASL_SSL") and not kafka("SCRAM-SHA-256")
        assert (http(), http("https")) == (403, 200)
    with server(f"{CERTIFICATE} --allow-plaintext"):
        assert sql("sslmode=disable") and kafka("PLAIN") and http() == 200


run(main)
