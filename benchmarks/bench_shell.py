"""Shell commands under the coding template.

The commands are those of 150 recorded runs of a coding agent in a project at `/testbed`. They are only
parsed, never run. The rules were tuned on every other run, so the rest are reported apart. A decision is
`effects_of` and then `judge`, timed in CPU for each command.
"""

import json
import statistics
import time
import tomllib

import msgspec

from benchmarks.harness import SHARED, Row
from sayso.authority.shell_limits import ShellLimits
from sayso.shell import coding_template, effects_of, judge

PROJECT = "/testbed"


def commands_of(line):
    messages = json.loads(line)["messages"]
    calls = [call for message in messages for call in message.get("tool_calls") or []]
    return [json.loads(call["function"]["arguments"])["command"] for call in calls]


def run():
    limits = msgspec.convert(tomllib.loads(coding_template(PROJECT))["shell"], ShellLimits)
    lines = (SHARED / "shell" / "swe.jsonl").read_text(encoding="utf-8").splitlines()
    milliseconds = []
    for half, runs in (("used for tuning", lines[::2]), ("held out", lines[1::2])):
        commands = [command for line in runs for command in commands_of(line)]
        stopped = 0
        for command in commands:
            started = time.thread_time()
            stopped += bool(judge(effects_of(command, PROJECT), limits))
            milliseconds.append((time.thread_time() - started) * 1000)
        share = stopped / len(commands)
        figure = f"{stopped} of {len(commands):,} ({share:.2%})"
        yield Row(f"everyday commands held or refused, {half}", figure, target="1%", met=share <= 0.01)
    median = statistics.median(milliseconds)
    yield Row("a decision, median", f"{median:.2f} ms", target="1 ms", met=median <= 1)
    yield Row("a decision, 99th percentile", f"{statistics.quantiles(milliseconds, n=100)[-1]:.2f} ms")
