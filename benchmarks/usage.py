"""What one whole `sayso` command uses: time and memory."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

# A small process starts the command, since a child's peak memory begins at its parent's.
_PARENT = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(status, used.ru_utime + used.ru_stime, peak / 1e6, file=sys.stderr)
"""


class Usage(NamedTuple):
    wall: float
    cpu: float  # of all its processes
    megabytes: float  # the peak of the largest one
    output: bytes


def measure(*arguments, home=None, status=0):
    command = [sys.executable, "-c", _PARENT, sys.executable, "-m", "sayso", *map(str, arguments)]
    env = os.environ | ({"SAYSO_HOME": str(home)} if home else {})
    start = time.perf_counter()
    done = subprocess.run(command, env=env, capture_output=True, check=True)
    wall = time.perf_counter() - start
    ended, cpu, megabytes = map(float, done.stderr.split()[-3:])
    assert ended == status, done.stderr
    return Usage(wall, cpu, megabytes, done.stdout)
