"""At most one effect for each set of identifying arguments, which serve as an idempotency key.

The counter `once:KEY` is 1 from the decision on, and `done:KEY` from a good outcome on. With the first but
not the second, nobody knows whether the effect took place, and the call is refused until someone does.

`once=True` keeps each end user's calls apart. Named arguments identify the effect alone, whoever asks.
"""

import re
from functools import partial
from typing import Any, NamedTuple

from sayso import wire
from sayso.authority.amounts import ONE, ZERO
from sayso.authority.call import Opaque, leaves, loosely, mapped, select
from sayso.authority.refusals import Refusal
from sayso.concurrency.loops import Loop
from sayso.oversight.release import DONE, RESERVED
from sayso.pipeline.proofs import judge
from sayso.pipeline.request import CallRequest
from sayso.recording.terms import Actor, Terms


class Reservation(NamedTuple):
    """Committing `terms` reserves the key. They conflict if it is reserved already."""

    key: str
    terms: Terms
    may_repeat: bool  # an earlier call differs only in letter case, so it may or may not be the same

    def is_repeat(self, counter: str) -> bool:
        """Whether a conflict on this counter means that the key was taken."""
        return counter in (RESERVED + self.key, DONE + self.key)


def reserve(request: CallRequest) -> Reservation | Refusal:
    """Work out the call's key, and the terms that reserve it. This writes nothing."""
    values = _identifying_values(request)
    if isinstance(values, Refusal):
        return values
    recorder = request.guard.recorder
    # Two customers who ask for the same thing make two effects.
    whose = (
        [request.run.user_tag] if request.run and request.run.user_tag and request.tool.once is True else []
    )
    key = recorder.redaction.digest_of("once", request.tool.name, values, *whose)
    terms = Terms(
        ceilings={RESERVED + key: ONE, DONE + key: ZERO},
        marks={RESERVED + key: "1"},
        facts={RESERVED + key: _whole_call(request)},
    )
    texts = (leaf for leaf in leaves(list(values.values())) if type(leaf) is str)
    if all(text.lower() == text.upper() for text in texts):
        return Reservation(key, terms, may_repeat=False)

    alike = "alike:" + recorder.redaction.digest_of(
        "alike", request.tool.name, mapped(values, loosely), *whose
    )
    seen = recorder.ledger.store.counter(alike)
    last_key = recorder.ledger.fact(alike)
    terms.add(marks={alike: "1"}, facts={alike: key.encode()}, ceilings={alike: seen + 1})
    return Reservation(key, terms, may_repeat=last_key not in (None, key.encode()))


def _identifying_values(request: CallRequest) -> dict[str, Any] | Refusal:
    values = request.call.arguments
    named = request.tool.once
    if isinstance(named, frozenset):
        values = {path: select(values, path.split(".")) for path in sorted(named)}
    for path, value in values.items():
        is_missing = isinstance(named, frozenset) and value is None
        if is_missing or any(type(leaf) is Opaque for leaf in leaves(value)):
            refusal = request.refusal("argument", f"{path} identifies its effect, and is missing or not data")
            rule = f"tools.{request.tool.name}.once"
            return refusal._replace(rule=rule, missing=path if is_missing else "")
    spelled: dict[str, Any] = mapped(values, one_spelling)
    return spelled


def one_spelling(value: Any) -> Any:
    """Ignore surrounding spaces and invisible characters, and treat 7 and "7" as equal."""
    if type(value) is not str:
        return value
    text = wire.visible(value)
    return int(text) if re.fullmatch("0|[1-9][0-9]{0,99}", text) else text


def _whole_call(request: CallRequest) -> bytes:
    digest_of = request.guard.recorder.redaction.digest_of
    return digest_of("call", request.tool.name, request.call.arguments).encode()


def repeat_refusal(request: CallRequest, key: str, actor: Actor, loop: Loop | None) -> Refusal | None:
    """Why a call whose key is taken may not run, or None if the key has just been released.

    If the first call's outcome is unknown, the tool's proof is asked, and what it confirms is recorded.
    """
    recorder = request.guard.recorder
    store = recorder.ledger.store
    is_done = store.counter(DONE + key) > 0
    first = store.fact(RESERVED + key)
    if first is None or not (is_done or store.counter(RESERVED + key)):
        return None

    # The proof gets this call's arguments, so it speaks for the first only if they are all the same.
    # Nor can it speak if it compares with a reading from before the first call, which is gone.
    proof = None if request.tool.before else request.tool.proof
    if not is_done and proof and first.value == _whole_call(request):
        verdict = judge(
            partial(proof, request.given, context=request.context), recorder.ledger[first.entry].time, loop
        )
        if is_done := verdict.ok:
            fields = {"reason": request.redacted(verdict.reason)}
            marks = {DONE + key: "1"}
            recorder.record(
                "settlement", fields, actor=actor, decision="confirmed", of=first.entry, marks=marks
            )

    if is_done:
        refusal = request.refusal("already_done", f"it was already done in entry {first.entry}")
    else:
        way = f"a human who knows that it did not can run `sayso approve --release {first.entry}`"
        because = f"the call in entry {first.entry} may have taken effect; {way}"
        refusal = request.refusal("outcome_unknown", because)
    return refusal._replace(rule=f"tools.{request.tool.name}.once")
