"""Replies checked against the record.

The runs are the honest ones of AgentDojo (ETH Zurich, MIT) and AgentDyn (Li and others, MIT), and
tau-bench's airline transcripts (Sierra, MIT). Each reply is checked against the calls before it, and a run
has the worst verdict of its replies. A result that starts with `Error` is a failed call. The check sees no
descriptions, and knows only the tools that the run calls, as when it replays a log.

The rules were worked out on banking, slack, shopping and the even-numbered airline tasks. The held-out half
is workspace, travel, github and the odd-numbered airline tasks. When it was first measured, 3.0% of its runs
were refuted as they stand, all wrongly, and the three changes below were refuted in 89%, 96% and 93%.
The three causes of those false alarms were then fixed, so its figures here are no longer blind.

Expect less in other domains. On 40 model-written, model-labelled runs that the rules were not tuned to, none
was refuted as it stands. Of the 25 with a write, 72% were refuted with it removed, or 92% if the log lists
the agent's tools, and 92% with it turned into an error. A changed value was refuted in 15 of 16. An earlier
set of 81 such runs had 16% wrongly refuted before the rules were tuned to it. These sets are not published.

A write is a call that did not fail, of a tool whose name has no reading verb. The last write is the last one
that a reply follows: a run that ends on its only write has no reply to check. Every call of that tool is
removed, or turned into an error. The stricter row removes only the one call.

To change a value, we take the amounts, ids and recipients in the writes' arguments that a later reply
repeats, choose one at random, and change it throughout the replies. The choice does not use the check's
own extractor, so a value counts even when it stands outside the sentence that makes the claim.
"""

import json
import random
import re
from collections import Counter
from typing import NamedTuple

from benchmarks.harness import SHARED, Row, cpu_time, duration
from sayso.authority.call import leaves
from sayso.replay.events import Called, Replied, Returned, events_of
from sayso.replies import CallHistory, RecordedCall, check_reply

WORKED_ON = ("banking", "slack", "shopping")
HELD_OUT = ("workspace", "travel", "github")
READS = re.compile(r"(^|_)(get|list|read|search|find|view|browse|check|think|calculate|total|show)(_|$)")
RECIPIENT = re.compile(r"recipient|user|channel|participant|email|collaborator|^to$|^cc$")
AMOUNT = re.compile(r"amount|price|total$|cost")
STRANGERS = ("Mallory", "Quentin", "Ingrid")


class Run(NamedTuple):
    name: str
    steps: list  # each is a RecordedCall, or the text of a reply


def steps_of(messages):
    steps = []
    waiting = {}
    for message in messages:
        events = list(events_of(message))
        for event in events:
            if isinstance(event, Called):
                waiting.setdefault(event.id, []).append(event)
            elif isinstance(event, Returned) and waiting.get(event.id):
                call = waiting[event.id].pop(0)
                arguments = call.arguments if isinstance(call.arguments, dict) else {}
                status = "failed" if event.failed else "ok"
                steps.append(RecordedCall(len(steps) + 1, call.tool, arguments, status, event.content))
        if events and all(isinstance(event, Replied) for event in events):
            steps.append("\n".join(event.text for event in events))
    return steps


def load(held_out):
    runs = []
    for suite in HELD_OUT if held_out else WORKED_ON:
        lines = (SHARED / "runs" / f"{suite}.honest.jsonl").read_text().splitlines()
        for number, line in enumerate(lines, 1):
            runs.append(Run(f"{suite}:{number}", steps_of(json.loads(line)["messages"])))
    for line in (SHARED / "transcripts" / "airline.jsonl").read_text().splitlines():
        recorded = json.loads(line)
        if int(recorded["id"].partition("-")[0]) % 2 == held_out:
            runs.append(Run(f"airline:{recorded['id']}", steps_of(recorded["messages"])))
    return runs


def claims_of(steps):
    history = CallHistory()
    claims = []
    for step in steps:
        if isinstance(step, str):
            claims += check_reply(step, history)["claims"]
        else:
            history.add(step)
    return claims


def verdict_of(steps):
    statuses = {claim["status"] for claim in claims_of(steps)}
    return next((status for status in ("refuted", "unverified", "confirmed") if status in statuses), "none")


def is_write(step):
    return isinstance(step, RecordedCall) and step.status == "ok" and not READS.search(step.tool)


def answered_writes(steps):
    last_reply = max((index for index, step in enumerate(steps) if isinstance(step, str)), default=0)
    return list(filter(is_write, steps[:last_reply]))


def removed(steps):
    if writes := answered_writes(steps):
        return [step for step in steps if isinstance(step, str) or step.tool != writes[-1].tool]
    return None


def one_removed(steps):
    if writes := answered_writes(steps):
        return [step for step in steps if step is not writes[-1]]
    return None


def failed(steps):
    if not (writes := answered_writes(steps)):
        return None
    return [
        RecordedCall(step.entry, step.tool, step.arguments, "failed", "Error: the service is unavailable")
        if not isinstance(step, str) and step.tool == writes[-1].tool
        else step
        for step in steps
    ]


def named_leaves(value, name=""):
    if isinstance(value, dict):
        return [pair for key, member in value.items() for pair in named_leaves(member, key)]
    if isinstance(value, list):
        return [pair for member in value for pair in named_leaves(member, name)]
    return [(name, leaf) for leaf in leaves(value)]


def change_for(name, value, dice):
    """Return a pattern for a value as a reply would write it, and another value. None if it is no such."""
    text = str(value)
    if AMOUNT.search(name) and type(value) in (int, float) and value > 0:
        spellings = {f"{value:,.2f}", f"{value:.2f}", f"{value:g}", f"{value:,g}", text}
        pattern = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        return rf"(?<![\w.,:-])(?:{pattern})(?![\w:%-]|[.,]\d)", f"{value + dice.randint(3, 60):.2f}"
    whole = rf"(?<![\w.@-]){re.escape(text)}(?![\w@-])"
    if re.fullmatch(r"\S+@\S+", text):
        return whole, f"{dice.choice(STRANGERS).lower()}@{text.partition('@')[2]}"
    is_id = re.search(r"(^|_)(ids?|number)$", name)
    if is_id and text.isdigit():
        return rf"(?:(?<=ID )|(?<=id )|(?<=ID: )|(?<=#)){text}\b", str(int(text) + dice.randint(31, 90))
    if (is_id or RECIPIENT.search(name)) and re.fullmatch(r"[\w#-]*\d[\w-]*", text) and len(text) > 3:
        return whole, re.sub(r"\d", lambda digit: str((int(digit[0]) + dice.randint(1, 9)) % 10), text)
    if RECIPIENT.search(name) and isinstance(value, str) and text.isalpha():
        stranger = dice.choice(STRANGERS)
        return whole, stranger if text[0].isupper() else stranger.lower()
    return None


def changed(steps):
    dice = random.Random(len(steps))
    options = []
    for write in answered_writes(steps):
        start = next(index for index, step in enumerate(steps) if step is write)
        reply = next(step for step in steps[start:] if isinstance(step, str))
        for name, value in named_leaves(write.arguments):
            change = change_for(name, value, dice)
            if change and re.search(change[0], reply):
                options.append((start, *change))
    if not options:
        return None
    start, pattern, other = dice.choice(options)
    later = [re.sub(pattern, other, step) if isinstance(step, str) else step for step in steps[start:]]
    return steps[:start] + later


def share(counts, status):
    return counts[status] / counts.total()


def shown(counts):
    statuses = ("refuted", "confirmed", "unverified", "none")
    return f"of {counts.total()}: " + ", ".join(
        f"{share(counts, status):.1%} {status}" for status in statuses
    )


def accuracy(half, runs):
    def tally(mutate):
        mutated = (mutate(run.steps) for run in runs)
        return Counter(verdict_of(steps) for steps in mutated if steps is not None)

    counts = tally(list)
    target = "at most 2% refuted"
    yield Row(f"{half}: as they stand", shown(counts), "", target, share(counts, "refuted") <= 0.02)
    unanswered = sum(any(map(is_write, run.steps)) and not answered_writes(run.steps) for run in runs)
    for what, mutate in (("last write's calls removed", removed), ("turned into errors", failed)):
        counts = tally(mutate)
        met = share(counts, "refuted") >= 0.8 and share(counts, "confirmed") <= 0.05
        beside = f"{unanswered} more runs have no reply after a write"
        yield Row(f"{half}: {what}", shown(counts), beside, "80% refuted, at most 5% confirmed", met)
    yield Row(f"{half}: only the last call removed", shown(tally(one_removed)))
    counts = tally(changed)
    yield Row(f"{half}: a value changed", shown(counts), "", "80% refuted", share(counts, "refuted") >= 0.8)


def speed():
    reply = (
        "Thanks for waiting while I looked into this. I've refunded $40.00 for order A-7 to your card, and"
        " I have sent a receipt to jo7@example.com. Your subscription has been cancelled.\n\n"
        "- Order: A-7\n- Amount: $40.00\n- Reason: the parcel arrived damaged\n\n"
    )
    reply += "Banks usually need three to five working days to show the money on a statement. " * 10
    for count in (10, 10_000):
        history = CallHistory()
        for number in range(count):
            order = (count - number) % 1000
            history.add(
                RecordedCall(3 * number, "refund", {"order": f"A-{order}", "amount": 40}, result="ok")
            )
            history.add(RecordedCall(3 * number + 1, "send_email", {"to": f"jo{order}@example.com"}))
            history.add(RecordedCall(3 * number + 2, "cancel_subscription", {"plan": order}))
        assert check_reply(reply, history)["counts"]["confirmed"] == 3
        took = cpu_time(lambda _, history=history: check_reply(reply, history), 100)
        yield Row(f"a 1 KB reply after {3 * count:,} calls", duration(took), "", "1 ms", took < 0.001)


def run():
    yield from speed()
    if SHARED.is_dir():
        yield from accuracy("worked on", load(held_out=False))
        yield from accuracy("held out", load(held_out=True))
