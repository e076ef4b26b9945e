"""Processes that each have a network namespace and a small disk, and the faults that can befall them."""

import contextlib
import glob
import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psycopg

os.environ["PATH"] += ":/usr/sbin:/sbin"
HOSTS, processes = {}, {}


def shell(command):
    subprocess.run(command, shell=True, check=True)


def build_network(names):
    shell("mount -t tmpfs tmpfs /run && ip link set lo up && echo 1 >/proc/sys/net/ipv4/ip_forward")
    HOSTS.update({name: f"10.21.{number}.2" for number, name in enumerate(names, 1)})
    for name, host in HOSTS.items():
        router = host[:-1] + "1"
        shell(f"ip netns add {name} && ip link add to-{name} type veth peer name eth0 netns {name}")
        shell(f"ip address add {router}/24 dev to-{name} && ip link set to-{name} up && ip -n {name} link set lo up")
        shell(f"ip -n {name} address add {host}/24 dev eth0 && ip -n {name} link set eth0 up")
        shell(f"ip -n {name} route add default via {router}")
        shell(f"mkdir /run/{name} && mount -t tmpfs -o size=400m tmpfs /run/{name}")


def start(name, command):
    with open(f"/run/{name}.log", "a") as log:
        processes[name] = subprocess.Popen(command, stdout=log, stderr=log)


def inside(name, command):
    return f"ip netns exec {name} env FRESHET_PEER_SECRET=quince {command}".split()


def until(what, check):
    deadline = time.monotonic() + 60
    while True:
        with contextlib.suppress(psycopg.Error):
            if found := check():
                return found
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


@contextlib.contextmanager
def killed(name):
    processes[name].kill()
    processes[name].wait()
    yield
    start(name, processes[name].args)


@contextlib.contextmanager
def frozen(name):
    processes[name].send_signal(signal.SIGSTOP)
    yield
    processes[name].send_signal(signal.SIGCONT)


@contextlib.contextmanager
def cut(pairs):
    """The router drops the packets, so that neither end is told."""
    rules = [f"from {HOSTS[sender]} to {HOSTS[receiver]} blackhole" for sender, receiver in pairs]
    shell(" && ".join(f"ip rule add {rule}" for rule in rules))
    yield
    shell(" && ".join(f"ip rule del {rule}" for rule in rules))


def isolated(name):
    return cut([pair for pair in itertools.permutations(HOSTS, 2) if name in pair])


def muted(name):
    return cut([(name, other) for other in HOSTS if other != name])


def deafened(name):
    return cut([(other, name) for other in HOSTS if other != name])


def run(main):
    """Fails if any process has panicked or found that its results differ, and shows the logs if anything fails."""
    try:
        main()
        logs = [Path(f"/run/{name}.log").read_text() for name in HOSTS]
        assert not any(word in log for log in logs for word in ("panicked", "differ"))
    except BaseException:
        for path in sorted(glob.glob("/run/?.log")):
            print(path, *Path(path).read_text().splitlines()[-40:], sep="\n", file=sys.stderr)
        raise
