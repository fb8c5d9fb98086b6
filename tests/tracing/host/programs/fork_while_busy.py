"""Forks while other threads keep ending spans."""

import os
import signal
import threading

from storing_app import note

import onetree


def spin():
    while not stop.wait(0.001):
        note("busy")


stop = threading.Event()
threads = [threading.Thread(target=spin) for _ in range(3)]
for thread in threads:
    thread.start()
forks = []
for _ in range(12):
    if not (pid := os.fork()):
        signal.alarm(60)
        note("fork")
        os._exit(0)
    forks.append(pid)
stop.set()
assert [os.waitpid(pid, 0)[1] for pid in forks] == [0] * 12
assert onetree.flush(60)
