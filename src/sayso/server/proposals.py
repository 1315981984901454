"""The tool calls that a model proposes, put through the pipeline before the client sees them.

The client gets all of an answer's calls, or none.
"""

from typing import Any

import msgspec

from sayso import pipeline
from sayso.errors import Denied
from sayso.guard.run import Run
from sayso.integrations.history import PastResult, recall
from sayso.llm import hosted
from sayso.llm.exchange import Exchange
from sayso.llm.settings import settings_of
from sayso.pipeline import MAX_NAME, OpenCall
from sayso.server.conversation import passages_of


def _read_history(run: Run, exchange: Exchange) -> None:
    request: dict[str, Any] = msgspec.json.decode(exchange.given)
    settings = settings_of(exchange.guard)
    model = settings.model_behind(exchange.model)
    additions = hosted.additions_to(exchange.endpoint.api, request, model, settings.harmless_fields)
    if additions.has_history or additions.outside_source:
        run.saw("", additions.outside_source or "the history that the provider stores")
    read_conversation(run, request)


def read_conversation(run: Run, request: dict[str, Any]) -> None:
    """Take in who said what in a request: the user's words are trusted, and results as the policy says."""
    # Under a grant from a tainted run, the "user" is another agent, which an attacker may be steering.
    is_clean = not any(link.origin and link.origin.tainted for link in run.chain)
    for passage in passages_of(request):
        call = passage.call
        if is_clean and call and isinstance(call.arguments, dict):
            recall(run, PastResult(call.id, call.tool, passage.content, call.arguments))
        elif passage.source:
            run.saw(passage.content, passage.source)
        elif is_clean:
            run.told(passage.content)


def admit_proposals(exchange: Exchange, *, shares_trace: bool) -> None:
    """Raises `Denied` or `Held` unless all may run. Nobody reports how they went, so they stay unverified."""
    guard = exchange.guard
    assert exchange.run
    assert exchange.running
    # A run of its own, since one key serves many conversations.
    caller = exchange.run
    trace_id = caller.trace_id if shares_trace else None
    run = guard.start(caller.chain.holder, caller.chain.grant, trace_id=trace_id, user=caller.user)
    _read_history(run, exchange)
    admitted: list[OpenCall] = []
    refusals: list[Denied] = []
    for call in exchange.tool_calls:  # each is tried, so that a human can approve all that are held at once
        tool = guard.state.describe(call.name[:MAX_NAME] or "?", register=False)
        request = guard.request(run, tool, call.arguments, exact={"proposed_in": exchange.running.entry})
        try:
            admitted.append(pipeline.admit(request))
        except Denied as refusal:
            refusals.append(refusal)
    for running in admitted:
        if refusals:
            running.withdraw("another call in the same answer was refused")
        else:
            running.abandon("the client runs it, out of the gateway's sight")
    if refusals:
        raise refusals[0]
