"""Gives jobs to a forked worker, which the pool then kills."""

import multiprocessing

from storing_app import note

with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(note, ["job"] * 5)
