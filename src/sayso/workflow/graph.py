"""The graph: what is checked before anything runs, and the order in which the nodes then run.

Nothing runs if the graph is wrong, or if the grant could never allow one of its nodes. After that, a node
that is refused or fails stops only what depends on it.
"""

import os
import queue
import sys
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self, Unpack

from sayso.concurrency.loops import on_loop
from sayso.errors import ConfigError, Denied
from sayso.guard.guard import Guard
from sayso.guard.run import current_run
from sayso.spelling import unknown_key
from sayso.workflow.nodes import NodeOptions, WorkflowNode

Inputs = Mapping[str, Mapping[str, Any]]  # by node, then by name
Results = dict[str, Any]


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Return this process's pool, which is kept because starting a thread takes longer than a guarded call.

    Each workflow applies its own limit of workers.
    """
    return ThreadPoolExecutor(sys.maxsize, "sayso-node")


class Workflow:
    """A graph of named nodes. Inside a run, each node is a guarded call of a tool with the node's name.

    Args:
        guard: The guard of its calls. A workflow that is given an enforcing one refuses to execute outside a
            run. By default it takes the enclosing run's guard, and outside any run it simply runs.
        workers: How many nodes may run at once.

    Raises:
        ConfigError: `workers` is not a number from 1 up.

    Example:
        workflow = Workflow()
        workflow.add("price", look_up_price, effect="read")
        workflow.add("refund", refund, cost={"usd": "amount"})
        workflow.connect("price", "refund", "amount")
        results, run_id = workflow.execute({"price": {"order": "A-17"}})
    """

    def __init__(self, guard: Guard | None = None, *, workers: int = 16) -> None:
        if not (isinstance(workers, int) and workers > 0):
            raise ConfigError(f"workers: expected a number from 1 up, not {workers!r}")
        self._guard = guard
        self._workers = workers
        self._nodes: dict[str, WorkflowNode] = {}

    def add(self, name: str, work: Callable[..., Any] | str, **options: Unpack[NodeOptions]) -> Self:
        """Add a node, and return the workflow.

        Args:
            name: The node's name, by which grants name it too.
            work: A function, sync or async. It may also be Python source that sets `result`. An enforcing
                guard runs source only if the review board has signed `{"python": source}`.
            **options: `inputs` are fixed inputs. `after` names nodes to wait for. `narrow` tightens the grant
                for this node. `signature` and `timeout` are for source. The rest are those of `guard.tool`.

        Raises:
            ConfigError: The name is taken, or the work or an option is wrong.
        """
        if name in self._nodes:
            raise ConfigError(f"there is a node called {name} already")
        node = WorkflowNode(name, work, options)
        if self._guard:
            node.tool(self._guard)
        self._nodes[name] = node
        return self

    def connect(self, source: str, target: str, to: str | None = None, *, field: str | None = None) -> Self:
        """Feed one node's result to another's input, and return the workflow.

        Args:
            source: The node whose result is taken.
            target: The node that gets it.
            to: The target's input. By default, the one named like `field`, or else like `source`.
            field: Take only this key of the result.

        Raises:
            ConfigError: A node is unknown, or the input already has a value.
        """
        node = self._node(target)
        to = to or field or source
        if to in node.feeds or to in node.inputs:
            raise ConfigError(f"{target} has the input {to} already")
        node.feeds[to] = self._node(source).name, field
        node.after.append(source)
        return self

    def _node(self, name: str) -> WorkflowNode:
        if name not in self._nodes:
            raise unknown_key("the workflow's nodes", name, self._nodes)
        return self._nodes[name]

    def _sorted(self, inputs: Inputs) -> TopologicalSorter[str]:
        """Check that every node's inputs fit and that there is no cycle, and return the order."""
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
        """Run the nodes, with independent ones in parallel.

        If a node is refused or fails, the nodes that do not depend on it still finish. One error is then
        raised, with the attributes `results`, `errors` and `run_id`. A failure is raised in preference to a
        refusal.

        Args:
            inputs: More inputs, by node and then by name.
            resume: The error of an earlier `execute`, to run only what it left undone.

        Returns:
            Each node's result by name, and the id of the run.

        Raises:
            ConfigError: There is a cycle, or an input does not fit. Nothing has run.
            Denied: A node was refused or held.
        """
        inputs = inputs or {}
        order = self._sorted(inputs)
        outer = current_run()
        guard = self._guard or (outer.guard if outer else None)
        if guard and guard.mode == "disabled":
            guard = None
        run = guard.current_run() if guard else None
        run_id = run.id if run else os.urandom(16).hex()
        results: Results = dict(resume.results) if resume else {}
        errors: dict[str, Exception] = {}
        if run and results and resume.run_id != run_id:
            run.saw(results, "the results of an earlier run")

        def start(node: WorkflowNode) -> None:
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

    def _drive(
        self, order: TopologicalSorter[str], start: Callable[[WorkflowNode], None], results: Results
    ) -> None:
        """Start each node once those before it have results, and wait for all that were started."""
        ready = deque(order.get_ready())
        in_flight = dict[Future[None], str]()
        ended: queue.SimpleQueue[Future[None]] = queue.SimpleQueue()
        try:
            while ready or in_flight:
                if len(ready) == 1 and not in_flight and not on_loop():  # a chain needs no threads
                    name = ready.pop()
                    start(self._nodes[name])
                else:
                    while ready and len(in_flight) < self._workers:
                        name = ready.popleft()
                        future = _threads(os.getpid()).submit(copy_context().run, start, self._nodes[name])
                        in_flight[future] = name
                        future.add_done_callback(ended.put)
                    future = ended.get()
                    name = in_flight.pop(future)
                    future.result()
                if name in results:
                    order.done(name)
                    ready += order.get_ready()
        finally:
            wait(in_flight)
