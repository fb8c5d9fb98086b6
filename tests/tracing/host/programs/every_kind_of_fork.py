"""Ends spans in forks, processes and pools, which end in every way."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

from storing_app import note, tracer

fork = multiprocessing.get_context("fork")
note("before")
with tracer.start_as_current_span("open"):
    note("pending")
    for leave in (sys.exit, os._exit):
        if not os.fork():
            note(leave.__name__)
            leave(0)
        os.wait()
    (process := fork.Process(target=note, args=["process"])).start()
    process.join()
    with fork.Pool(2) as pool:  # This kills the workers at its end.
        pool.map(note, ["pool"] * 20)
        pool.apply_async(note, ["failing"]).wait()
    with ProcessPoolExecutor(2, fork) as pool:
        list(pool.map(note, ["executor"] * 20))
        assert pool.submit(os._exit, 0).exception(30)
