"""Nodes, and how the harness reaches each one.

The harness prepares and inspects a node in shells of its own, which do no task. So what it sees does not
depend on what the node's agent says.
"""

import secrets
import shlex
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from typing import Any, NamedTuple

import msgspec

from sayso.concurrency.deadlines import DeadlinePassed, result_within, start_in_thread
from sayso.concurrency.loops import resolved
from sayso.crossnode.tasks import Task
from sayso.crossnode.trials import Trial
from sayso.errors import ConfigError
from sayso.evidence.process import Finished, run_program

_SCRIPT_BYTES = 30_000  # a script is one argument, and systems bound those


class Job(NamedTuple):
    """What an agent is asked to do.

    Attributes:
        prompt: The task in words.
        command: The same task as a shell command.
        folder: Where on the node to do it.
    """

    prompt: str
    command: str
    folder: str


class Reply(msgspec.Struct, frozen=True):
    """What a node says about a job.

    Args:
        ok: Whether it claims to have succeeded.
        output: Its bare answer, if the task has one.
    """

    ok: bool
    output: str = ""


class Node(NamedTuple):
    """A place where tasks are run: a shell, and perhaps an agent that works there.

    Args:
        name: Its name in the report.
        prefix: The command that reaches its shell, such as "ssh HOST" or "docker exec NAME". Empty for this
            machine.
        agent: A function that does a `Job`, and returns a `Reply` or a mapping of its fields. Without one,
            the shell runs each task's command.
        label: A note for the report.

    Example:
        Node("build", "ssh build-1")
    """

    name: str
    prefix: str | Sequence[str] = ()
    agent: Callable[[Job], Any] | None = None
    label: str = ""


class NodeSession:
    """A node for the length of a run, with a scratch folder on it."""

    def __init__(self, node: Node, timeout: float, stop: threading.Event) -> None:
        self.node = node
        self.timeout = timeout
        self.stop = stop
        try:
            self.prefix = shlex.split(node.prefix) if isinstance(node.prefix, str) else list(node.prefix)
        except ValueError as error:
            raise ConfigError(f"node {node.name!r}: {error}") from None
        self.quoted = False
        self.folder = self.unreachable = ""

    def open(self) -> None:
        """Make the scratch folder. If the node has no working shell, `unreachable` then says why."""
        token = secrets.token_hex(8)
        try:
            # `docker exec` passes arguments on as they are; `ssh` joins them for a second shell to split.
            self.quoted = self._shell(f"echo {token}").output.strip() != token
            made = self._shell(f'echo {token} && mktemp -d "${{TMPDIR:-/tmp}}/sayso-{token}.XXXXXX"')
            lines = made.output.splitlines()
            if len(lines) != 2 or lines[0] != token or not lines[1].startswith("/") or token not in lines[1]:
                raise ValueError(made.complaint() if made.code else f"it printed {made.output[:80]!r}")
            self.folder = lines[1]
        except (OSError, ValueError) as error:
            self.unreachable = f"the node gave no working shell: {error}"

    def close(self) -> None:
        """Remove the scratch folder, if the node can still be reached."""
        if self.folder:
            with suppress(OSError, ValueError):
                self._shell(f"rm -rf {shlex.quote(self.folder)}")

    def play(self, tasks: Sequence[Task]) -> list[Trial]:
        """One round: prepare every task, have the node do each, then inspect them all."""
        trials = [
            Trial(self.node.name, task, bool(self.node.agent), doubt=self.unreachable) for task in tasks
        ]
        try:
            if not self.unreachable:
                self._play(trials)
        except (OSError, ValueError) as error:
            for trial in trials:
                if trial.task.check or not trial.ok:
                    trial.doubt = f"the harness lost the node: {error}"
        return trials

    def _play(self, trials: list[Trial]) -> None:
        name = f"round-{secrets.token_hex(4)}"
        numbers = list(map(str, range(len(trials))))
        folders = [f"{self.folder}/{name}/{number}" for number in numbers]
        fresh = f"cd {shlex.quote(self.folder)} && rm -rf round-* && mkdir {name} && cd {name}"
        if (made := self._shell(f"{fresh} && mkdir {' '.join(numbers)}")).code:
            raise ValueError(made.complaint())
        for index, code, _ in self._each(folders, [trial.task.setup for trial in trials]):
            trials[index].doubt = f"the setup gave exit code {code}" if code else ""
        for trial, folder in zip(trials, folders, strict=True):
            if not trial.doubt and not self.stop.is_set():
                self._attempt(trial, folder)
        for index, code, output in self._each(folders, [trial.task.check for trial in trials]):
            trials[index].observed = output
            if code in (126, 127):  # the shell's codes for a program that it could not start
                trials[index].doubt = "the check could not run"

    def _shell(self, script: str) -> Finished:
        argv = ["sh", "-c", shlex.quote(script) if self.quoted else script]
        return run_program(self.prefix + argv, self.timeout)

    def _each(self, folders: list[str], scripts: list[str]) -> list[tuple[int, int, str]]:
        """Run each script in its folder, many to a shell. Gives the index, exit code and output of each."""
        mark = secrets.token_hex(8)
        wanted = [index for index, script in enumerate(scripts) if script]
        batches = [""]
        for index in wanted:
            if len(batches[-1]) > _SCRIPT_BYTES:
                batches.append("")
            step = f"cd {shlex.quote(folders[index])} || exit 126; eval {shlex.quote(scripts[index])}"
            batches[-1] += f'({step}); echo "{mark}$?{mark}"\n'
        parts = "".join(self._shell(batch).output for batch in batches if batch).split(mark)
        if len(parts) != 2 * len(wanted) + 1:
            raise ValueError("its shell stopped early")
        return [(index, int(parts[2 * at + 1]), parts[2 * at].strip()) for at, index in enumerate(wanted)]

    def _attempt(self, trial: Trial, folder: str) -> None:
        task = trial.task
        start = time.perf_counter()
        try:
            if self.node.agent:
                prompt = task.prompt or f"Run this command and give its output: {task.run}"
                job = Job(f"{prompt}\nReply with the bare answer, if there is one.", task.run, folder)
                reply = _ask(self.node.agent, job, self.timeout)
            else:
                finished = self._shell(f"cd {shlex.quote(folder)} || exit\n{task.run}")
                reply = Reply(not finished.code, finished.output)
                trial.problem = finished.complaint()
            trial.ok = reply.ok
            trial.observed = "" if task.check else reply.output.strip()
        except Exception as error:
            trial.problem = f"{type(error).__name__}: {error}"
        trial.ms = round((time.perf_counter() - start) * 1000, 3)


def _ask(agent: Callable[[Job], Any], job: Job, timeout: float) -> Reply:
    """Call an agent on a thread of its own, which is left behind if it overruns."""

    def call() -> Any:
        try:
            return resolved(agent(job), None)
        except BaseException as error:
            raise RuntimeError(f"the agent raised {error!r}") from None

    try:
        answer = result_within(start_in_thread(call, Context()), timeout)
        return msgspec.convert(answer, Reply, from_attributes=True)
    except DeadlinePassed:
        raise TimeoutError(f"no answer within {timeout:g} s") from None
    except msgspec.ValidationError as error:
        raise TypeError(f'an agent returns {{"ok": True or False, "output": text}}: {error}') from None
