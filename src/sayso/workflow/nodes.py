"""One node of a workflow: its work, its inputs, and the guarded call that it becomes.

A node is decided and charged once, even if its function has `@guard.tool`. All of its work happens inside
that call, so a generator or a coroutine is run to its end there.
"""

import inspect
import sys
import tempfile
import textwrap
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from sayso import pipeline
from sayso.authority.limits import Request, build_limits
from sayso.authority.narrowing import refuse_wider
from sayso.authority.refusals import Refusal
from sayso.authority.times import Duration, seconds
from sayso.concurrency.loops import resolved
from sayso.errors import ConfigError, Denied
from sayso.guard.decorator import Binder
from sayso.guard.guard import Guard
from sayso.guard.run import Run
from sayso.llm.governed import rest_on_board
from sayso.pipeline import CallRequest, Description, Tool
from sayso.specifications.boards import digest_of, signatures_in
from sayso.spelling import unknown_key

_RUNNER = """\
import json, pathlib
job = pathlib.Path("job.json").absolute()
source, names = json.loads(job.read_bytes())
exec(compile(source, "node", "exec"), names)
job.with_name("result.json").write_text(json.dumps(names.get("result")))
"""


class NodeOptions(Description, total=False):
    """What `Workflow.add` takes, besides a tool's description."""

    inputs: Mapping[str, Any]  # fixed ones
    after: Iterable[str]  # nodes to wait for, without taking their results
    narrow: Request | None
    signature: str | Iterable[str] | None  # for source
    timeout: Duration | None  # for source


def run_source(source: str, timeout: float, /, **inputs: Any) -> Any:
    """Run source in a new interpreter with no environment, and return the `result` that it sets.

    The inputs become its variables. This is no sandbox.
    """
    from sayso.evidence.process import run_program

    with tempfile.TemporaryDirectory(prefix="sayso-node-") as folder:
        Path(folder, "job.json").write_bytes(msgspec.json.encode([source, inputs]))
        done = run_program([sys.executable, "-I", "-X", "utf8", "-c", _RUNNER], timeout, cwd=folder, env={})
        if done.code or not (result := Path(folder, "result.json")).exists():
            raise ChildProcessError(f"the source gave no result: {done.complaint()}")
        return msgspec.json.decode(result.read_bytes())


class WorkflowNode:
    """A function or a piece of source, with its inputs and the nodes that it waits for."""

    def __init__(self, name: str, work: Callable[..., Any] | str, options: NodeOptions) -> None:
        for key in options.keys() - NodeOptions.__annotations__.keys():
            raise unknown_key(f"the node {name}", key, NodeOptions.__annotations__)
        self.name = name
        self.inputs = dict(options.get("inputs") or {})
        after = options.get("after", ())
        self.after = [after] if isinstance(after, str) else list(after)
        self.feeds: dict[str, tuple[str, str | None]] = {}  # by input: a node, and its field
        self.narrow = options.get("narrow")
        self.source = work if isinstance(work, str) else None
        self.description: Any = {k: v for k, v in options.items() if k in Description.__annotations__}
        self._tools: dict[Guard, Tool] = {}
        build_limits(self.narrow or {}, 0)  # report a misspelt limit now, even if there is no guard
        try:
            self.signatures = signatures_in(options.get("signature"))
            if isinstance(work, str):
                source = textwrap.dedent(work)  # it may be indented like the code around it
                compile(source, name, "exec")
                work = partial(run_source, source, seconds(options.get("timeout") or 60, "timeout"))
            elif options.get("signature") or options.get("timeout"):
                raise ValueError("only source takes a `signature` or a `timeout`")
            self.work = work
            self.bind = Binder(work)
        except SyntaxError as error:
            raise ConfigError(f"{name}: its source is not Python: {error}") from None
        except TypeError:
            raise ConfigError(f"{name}: a node is source text, or a function with named inputs") from None
        except ValueError as error:
            raise ConfigError(f"{name}: {error}") from None
        function = self.work.func if isinstance(self.work, partial) else self.work
        self.own_guard: Guard | None = None  # whose decorator checks and charges the call
        if hasattr(function, "sayso_tool"):
            guard, tool, _ = function.sayso_tool
            self.own_guard = guard
            self._tools[guard] = tool
            if self.description:
                raise ConfigError(f"{name} is a guarded tool already, so its decorator describes it")

    def tool(self, guard: Guard) -> Tool:
        """Return the node as a tool of this guard."""
        if guard not in self._tools:
            self._tools[guard] = guard.state.describe(self.name, self.bind.parameters, **self.description)
        return self._tools[guard]

    def request(self, guard: Guard, run: Run | None, inputs: dict[str, Any], trace_id: str) -> CallRequest:
        """The guarded call that this node makes with these inputs."""
        request = guard.request(run, self.tool(guard), inputs, trace_id=trace_id)
        if self.source is None:
            return request
        digest = digest_of({"python": self.source})
        request, _ = rest_on_board(guard, request, digest, self.signatures, allow_unsigned=True)
        if self.signatures:
            return request
        return request.changed(
            objection=request.refusal("unsigned", "its source is not a signed specification")
        )

    def limits(self, guard: Guard) -> Request:
        """Return the limits that `narrow` asks for. If they list tools, the node's own is added."""
        limits = (self.narrow or {}).copy()
        if (tools := limits.get("tools")) is not None:
            named = tools if isinstance(tools, Mapping) else dict.fromkeys(tools)
            limits["tools"] = {self.tool(guard).name: None, **named}
        return limits

    def refuse_if_hopeless(self, guard: Guard, run: Run | None, given: Container[str], trace_id: str) -> None:
        """Refuse, on the record, a node that no input could get admitted.

        `given` names the inputs that `execute` supplies, which replace the fixed ones.
        """
        fixed = {name: value for name, value in self.inputs.items() if name not in given}
        request = self.request(guard, run, fixed, trace_id)
        if request.barred is None or request.barred.raises is Denied:  # inputs still to come may cure that
            refusal = self._lasting_refusal(guard, run, request.changed(barred=None))
            request = request.changed(barred=refusal if guard.enforcing else None)
        if request.barred:
            pipeline.decide(request)

    def _lasting_refusal(self, guard: Guard, run: Run | None, request: CallRequest) -> Refusal | None:
        """Why no further input and no passing of time could get this request admitted."""
        if run is None:
            return request.refusal("no_run", "execute the workflow inside `with guard.acting(...)`")
        refusal = pipeline.preview(request, limits_only=True).refusal
        if refusal and refusal.code == "tool":
            return refusal
        if request.objection:
            return request.objection
        now = guard.clock()
        if asked := self.limits(guard):
            refuse_wider(run.chain.links, build_limits(asked, now), run.chain.holder, now)
        if "locked" in (run.posture, asked.get("posture")) and request.tool.is_write:
            return request.refusal("posture", "it is a write, and the grant is locked to reads")
        # An input that is only missing may yet be fed, but a value that was refused is fixed.
        return refusal if refusal and refusal.argument else None

    def fed(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """Return the inputs that come from other nodes' results."""
        inputs = {}
        for name, (source, field) in self.feeds.items():
            inputs[name] = results[source] if field is None else results[source][field]
        return inputs

    def run(self, guard: Guard | None, inputs: dict[str, Any], trace_id: str) -> Any:
        """Do the node's work under its narrowed grant, and return the result."""
        work = partial(_completed, self.work, inputs)
        run = guard.current_run() if guard else None
        scope = run.narrow(**self.limits(run.guard)) if run and self.narrow else nullcontext(run)
        with scope as run:
            if guard is None or guard is self.own_guard:
                return work()
            return pipeline.call(self.request(guard, run, {**self.bind.defaults, **inputs}, trace_id), work)


def _completed(work: Callable[..., Any], inputs: dict[str, Any]) -> Any:
    """Call the work, and run any generator or coroutine to its end, while this node's limits apply."""
    result = work(**inputs)

    async def gathered() -> list[Any]:
        return [item async for item in result]

    if inspect.isgenerator(result):
        return list(result)
    return resolved(gathered() if inspect.isasyncgen(result) else result, None)
