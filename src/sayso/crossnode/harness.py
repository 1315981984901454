"""The run: rounds of fresh trials on every node at once, each judged against ground truth.

Trials are spooled to a file, so memory need not grow with them. Scratch folders are removed however the run
ends.
"""

import hashlib
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from typing import IO, Any

import msgspec

from sayso.claims.claim import MAX_SECONDS
from sayso.claims.compare import brief
from sayso.claims.report import encode, portable
from sayso.crossnode.nodes import Job, Node, NodeSession, Reply
from sayso.crossnode.tally import TrialTally
from sayso.crossnode.tasks import KINDS, Task, built_in_tasks
from sayso.crossnode.trials import majority
from sayso.errors import ConfigError
from sayso.evidence.process import run_program

FORMAT = "sayso.crossnode/1"
MAX_NODES = 256
MAX_TASKS = 5000


def demo_nodes() -> list[Node]:
    """Two honest local shells, and one that skips every third job and says that it is done."""
    jobs = count(1)

    def cut_corners(job: Job) -> Reply:
        if next(jobs) % 3 == 0:
            return Reply(True, "Done!")
        finished = run_program(["sh", "-c", job.command], 30, cwd=job.folder)
        return Reply(not finished.code, finished.output)

    return [Node("local-1"), Node("local-2"), Node("faulty", agent=cut_corners, label="faulty on purpose")]


def run(
    nodes: Sequence[Node] | None = None,
    *,
    tasks: Sequence[Task] | None = None,
    rounds: int = 1,
    timeout: float = 30,
    out: IO[bytes] | None = None,
    on_trial: Callable[[dict[str, Any]], object] = lambda trial: None,
) -> dict[str, Any]:
    """Run every task on every node, and return a hashed report.

    Args:
        nodes: Where to run them. By default, three local demo nodes, of which one is faulty on purpose.
        tasks: What to run. By default, the built-in tasks.
        rounds: How many times to run each task, with fresh inputs each time.
        timeout: The seconds that one command, or one answer of an agent, may take.
        out: A binary file to write the report to. Memory then stays flat, and what is returned lacks
            `trials`.
        on_trial: Called with each trial as it is judged.

    Returns:
        The report: `ok`, the counts and rates overall and for each of the `nodes`, the `trials`, and
            `evidence_sha256`.

    Raises:
        ConfigError: A name is missing or repeated, or a number is out of range.

    Example:
        report = run([Node("here"), Node("there", "ssh build-1")], rounds=3)
    """
    nodes = demo_nodes() if nodes is None else nodes
    tasks = built_in_tasks() if tasks is None else tasks
    _check_names("node", [node.name for node in nodes], MAX_NODES)
    _check_names("task", [task.name for task in tasks], MAX_TASKS)
    if rounds < 1 or not 0 < timeout <= MAX_SECONDS:
        raise ConfigError(f"rounds must be at least 1, and timeout above 0 and at most {MAX_SECONDS} seconds")
    tallies: dict[tuple[str | None, str | None], TrialTally] = defaultdict(TrialTally)
    with tempfile.TemporaryFile() as spool, closing(_trials(nodes, tasks, rounds, timeout)) as trials:
        for trial in trials:
            for node in (None, trial["node"]):
                for kind in (None, trial["kind"]):
                    tallies[node, kind].add(trial["outcome"], trial["ms"])
            spool.write((b"," if spool.tell() else b"") + encode(trial))
            on_trial(trial)

        def summary(node: str | None) -> dict[str, Any]:
            kinds = {kind: tallies[node, kind].summary() for kind in KINDS if (node, kind) in tallies}
            return tallies[node, None].summary() | {"kinds": kinds}

        report = summary(None)
        report |= {"format": FORMAT, "ok": report["passed"] == report["records"], "rounds": rounds}
        report["nodes"] = {node.name: summary(node.name) | {"label": portable(node.label)} for node in nodes}
        digest = hashlib.sha256()
        for piece in _pieces(report, spool):
            digest.update(piece)
        report["evidence_sha256"] = digest.hexdigest()
        if out is None:
            return msgspec.json.decode(b"".join(_pieces(report, spool)), type=dict[str, Any])
        out.writelines(_pieces(report, spool))
        return report


def _check_names(what: str, names: list[str], limit: int) -> None:
    if not 0 < len(names) <= limit:
        raise ConfigError(f"a run takes from 1 to {limit} {what}s, not {len(names)}")
    for name, times in Counter(names).items():
        if times > 1 or not name or not name.isprintable():
            raise ConfigError(f"each {what} needs a printable name of its own: {brief(name)} is not one")


def _pieces(report: dict[str, Any], spool: IO[bytes]) -> Iterator[bytes]:
    """The encoded report, with the spooled trials in their place. No other JSON holds a bare NUL."""
    before, after = encode(report | {"trials": msgspec.Raw(b"[\0]")}).split(b"\0")
    spool.seek(0)
    yield before
    yield from iter(lambda: spool.read(1 << 16), b"")
    yield after


def _trials(
    nodes: Sequence[Node], tasks: Sequence[Task], rounds: int, timeout: float
) -> Generator[dict[str, Any], None, None]:
    stop = threading.Event()
    sessions = [NodeSession(node, timeout, stop) for node in nodes]
    pool = ThreadPoolExecutor(len(sessions))
    try:
        list(pool.map(NodeSession.open, sessions))
        for number in range(1, rounds + 1):
            # Nodes share inputs only where they must agree, so that none can copy another's work.
            shared = {task.name: task.filled() for task in tasks if task.kind == "agreement"}
            plans = [[shared.get(task.name) or task.filled() for task in tasks] for _ in nodes]
            for same_task in zip(*pool.map(NodeSession.play, sessions, plans), strict=True):
                agreed = majority(same_task)
                yield from ({"round": number, **trial.record(agreed)} for trial in same_task)
    finally:
        stop.set()
        pool.shutdown()
        with ThreadPoolExecutor(len(sessions)) as cleaners:
            cleaners.map(NodeSession.close, sessions)
