"""Only its pool's worker sets tracing up."""

import importlib
import multiprocessing


def start():
    importlib.import_module("storing_app")


def job(name):
    importlib.import_module("storing_app").note(name)


with multiprocessing.get_context("fork").Pool(1, start) as pool:
    pool.map(job, ["job"] * 5)
