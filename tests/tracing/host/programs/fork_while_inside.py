"""Forks while another thread is masking, and while one is opening the store."""

import os
import threading
import time

from storing_app import note

from onetree.export.store_file import StoreFile
from onetree.tracing.policy import Policy


def fork_during(kind, name):
    stock, inside, entered, left = getattr(kind, name), threading.Event(), [], []

    def slow(*args):
        entered.append(True)
        inside.set()
        time.sleep(0.1)
        left.append(True)
        return stock(*args)

    setattr(kind, name, slow)
    if not os.fork():  # This leaves the store closed, so that its next user must open it.
        os._exit(0)
    os.wait()
    threading.Thread(target=note, args=[name]).start()
    assert inside.wait(30)
    if not os.fork():
        os._exit(len(left) == len(entered))  # The sender may have been inside too.
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 1
    setattr(kind, name, stock)


fork_during(Policy, "mask")
fork_during(StoreFile, "_connect")
