"""Flushes while its own exporter hangs, and again afterwards."""

import threading

from own_exporter import Printing, note, provider_with

import onetree


class Hanging(Printing):
    def export(self, spans):
        released.wait()


released = threading.Event()
provider_with(Hanging())
onetree.setup("app")
note("span")
print(onetree.flush(0.1))
released.set()
print(onetree.flush(30))
