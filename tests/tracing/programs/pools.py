"""Gives jobs of several users to each kind of pool."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

from traced_app import note, tracer

import onetree

fork = multiprocessing.get_context("fork")


async def in_executor(user):
    await asyncio.get_running_loop().run_in_executor(None, note, user)


with onetree.session("first", user="first"), tracer.start_as_current_span("first"):
    pools = [ThreadPoolExecutor(1), ThreadPool(1), ProcessPoolExecutor(1, fork), fork.Pool(1)]
    for pool in pools:
        list(pool.map(note, ["first"]))
for user in ("ada", "bob"):
    with onetree.session(user, user=user), tracer.start_as_current_span(user):
        for pool in pools:
            list(pool.map(note, [user]))
        pools[-1].apply_async(func=note, args=[user]).get()
        asyncio.run(in_executor(user))
for pool in pools:
    list(pool.map(note, ["nobody"]))
    pool.__exit__(None, None, None)
