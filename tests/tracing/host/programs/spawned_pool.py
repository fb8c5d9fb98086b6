"""Gives jobs to a spawned worker, which the pool then kills."""

import multiprocessing

from storing_app import note

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.map(note, ["job"] * 5)
