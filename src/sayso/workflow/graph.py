"""The graph: what is checked before anything runs, and the order in which nodes then do."""

import os
import sys
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from graphlib import CycleError, TopologicalSorter
from queue import SimpleQueue
from typing import Any, Self, Unpack

from sayso.concurrency.loops import on_loop
from sayso.errors import ConfigError, Denied
from sayso.guard.guard import Guard
from sayso.guard.run import current_run
from sayso.spelling import unknown_key
from sayso.workflow.nodes import Node, Options

Inputs = Mapping[str, Mapping[str, Any]]  # by node, then by name
Results = dict[str, Any]


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Kept, since starting a thread takes longer than a guarded call. Each workflow has its own limit."""
    return ThreadPoolExecutor(sys.maxsize, "sayso-node")


class Workflow:
    """With no `guard` it takes that of the enclosing run, and outside any run it simply runs."""

    def __init__(self, guard: Guard | None = None, *, workers: int = 16) -> None:
        if not (isinstance(workers, int) and workers > 0):
            raise ConfigError(f"workers: expected a number from 1 up, not {workers!r}")
        self._guard, self._workers = guard, workers
        self._nodes: dict[str, Node] = {}

    def add(self, name: str, work: Callable[..., Any] | str, **options: Unpack[Options]) -> Self:
        """Add a function, or Python source that the board has signed as `{"python": source}`."""
        if name in self._nodes:
            raise ConfigError(f"there is a node called {name} already")
        node = Node(name, work, options)
        if self._guard:
            node.tool(self._guard)
        self._nodes[name] = node
        return self

    def connect(self, source: str, target: str, to: str | None = None, *, field: str | None = None) -> Self:
        """Feed a node's result, or one `field` of it, to the input `to`: by default, its namesake."""
        node, to = self._node(target), to or field or source
        if to in node.feeds or to in node.inputs:
            raise ConfigError(f"{target} has the input {to} already")
        node.feeds[to] = self._node(source).name, field
        node.after.append(source)
        return self

    def _node(self, name: str) -> Node:
        if name not in self._nodes:
            raise unknown_key("the workflow's nodes", name, self._nodes)
        return self._nodes[name]

    def _sorted(self, inputs: Inputs) -> TopologicalSorter[str]:
        for name in inputs:
            self._node(name)
        order: TopologicalSorter[str] = TopologicalSorter()
        for name, node in self._nodes.items():
            order.add(name, *(self._node(other).name for other in node.after))
            given = inputs.get(name, {})
            if twice := given.keys() & node.feeds.keys():
                raise ConfigError(f"{name} gets {min(twice)} from another node, so it cannot be given")
            if isinstance(misfit := node.bind((), {**node.inputs, **given, **node.feeds}), str):
                raise ConfigError(f"the inputs of {name} do not fit: {misfit}")
        try:
            order.prepare()
        except CycleError as error:
            cycle = " > ".join(error.args[1])
            raise ConfigError(f"the workflow has a cycle: {cycle}", code="cycle") from None
        return order

    def execute(self, inputs: Inputs | None = None, *, resume: Any = None) -> tuple[Results, str]:
        """Each node's result, and the run's id.

        If nodes fail, the rest finish and one error is raised, with `results`, `errors` and `run_id`.
        Give that error as `resume` to run only what is left.
        """
        inputs = inputs or {}
        order, outer = self._sorted(inputs), current_run()
        guard = self._guard or (outer.guard if outer else None)
        guard = guard if guard and guard.mode != "disabled" else None
        run = guard.current_run() if guard else None
        run_id = run.id if run else os.urandom(16).hex()
        results: Results = dict(resume.results) if resume else {}
        errors: dict[str, Exception] = {}
        if run and results and resume.run_id != run_id:
            run.saw(results, "the results of an earlier run")

        def start(node: Node) -> None:
            try:
                if node.name not in results:
                    given = {**node.inputs, **inputs.get(node.name, {}), **node.fed(results)}
                    results[node.name] = node.run(guard, given, run_id)
            except Exception as error:
                error.add_note(f"in the workflow's node {node.name}")
                errors[node.name] = error

        try:
            for node in self._nodes.values():
                if guard and node.name not in results:
                    node.refuse_if_hopeless(guard, run, inputs.get(node.name, {}), run_id)
        except Denied as error:
            errors[node.name] = error
        else:
            self._drive(order, start, results)
        if errors:
            # `Denied` invites a retry, so anything that ran and went wrong comes first.
            failed = [errors[name] for name in self._nodes if name in errors]
            first = min(failed, key=lambda error: isinstance(error, Denied))
            vars(first).update(results=results, errors=errors, run_id=run_id)
            raise first
        return results, run_id

    def _drive(self, order: TopologicalSorter[str], start: Callable[[Node], None], results: Results) -> None:
        ready, running = deque(order.get_ready()), dict[Future[None], str]()
        ended: SimpleQueue[Future[None]] = SimpleQueue()
        try:
            while ready or running:
                if len(ready) == 1 and not running and not on_loop():  # a chain needs no threads
                    start(self._nodes[name := ready.pop()])
                else:
                    while ready and len(running) < self._workers:
                        name = ready.popleft()
                        future = _threads(os.getpid()).submit(copy_context().run, start, self._nodes[name])
                        running[future] = name
                        future.add_done_callback(ended.put)
                    name = running.pop(future := ended.get())
                    future.result()
                if name in results:
                    order.done(name)
                    ready += order.get_ready()
        finally:
            wait(running)
