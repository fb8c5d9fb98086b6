"""Measures one run of a command.

Linux starts a process's peak memory at that of its parent. So this file runs as a small parent in between.
"""

import json
import resource
import subprocess
import sys
import time
from typing import NamedTuple


class Run(NamedTuple):
    output: str
    status: int
    seconds: float
    cpu_seconds: float
    peak_mb: float


def measure(*command: object) -> Run:
    return Run(*json.loads(subprocess.check_output([sys.executable, __file__, *map(str, command)])))


if __name__ == "__main__":
    started = time.perf_counter()
    done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=False)
    seconds = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    print(json.dumps(Run(done.stdout, done.returncode, seconds, cpu_seconds, usage.ru_maxrss * 1024 / 1e6)))
