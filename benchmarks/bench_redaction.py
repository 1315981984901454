"""Redaction.

Accuracy is F1 on the six core types over the shared data (Microsoft's presidio-research, redrawn, and
Benjamin Kilimnik's privy); a finding counts when it overlaps a span of its type. The clean lines are
generated and model-labelled, and findings in them count against F1. The rules were written with that data
in view, so expect less on other text. On a model-labelled set that also has secrets, national ids, and names
under keys, they found 239 of 299 values and flagged 5 of 198 look-alikes, before they were tuned to it.

Times are CPU time for `Redactor.text`, which finds all built-in types and replaces them. cloakrs runs
`Scanner().mask`, whose types differ a little. Presidio only finds the six core types, with patterns, no
language model and a threshold of 0.3. Short messages are the presidio-research texts. Joined, they hold
about ten values in 4 KB; cloakrs is much slower when such a text is not ASCII, so both forms are shown.
E-mails and tool results are the shared llmail and tau texts, and source code is the standard library's.
sayso pays for each number that it has to judge, so it does worst on the clean lines, which are all
look-alikes. The slowest input is the slowest of some fifty costly strings, each repeated to 100 KB; the
slowest file is the same for very short lines of CSV, JSON and broken JSON. The
1 GB file is log lines, one in ten with an address, piped through `sayso redact` as a process.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import SHARED, Row, duration, peer_python, process_time, run_peer
from benchmarks.peers.redactors import time_each
from sayso.sanitize import Pseudonyms, Redactor, Vault
from sayso.sanitize.logs import RedactingFilter

CORE = {"EMAIL", "PHONE", "CREDIT_CARD", "IBAN", "US_SSN", "IP_ADDRESS"}
COSTLY = [
    ".", "a@", "a@b.", "a@b.co ", "%40", "%20", "\\n", "１", "1", "1 ", "1-", "1.", "+1", "(1)",
    "1234567 ", "1234567,", "4111 ", "4111111111111111 ", "+1234567 ", "tel 1234567 ", "123-45-6789 ",
    "9.9.9.9 ", "1:", "a::", "a::a ", "fe80::1 ", "DE89 ", "DE89370400440532013000 ", "pwd=", "pwd=a ",
    "pwd=abc1 ", 'pwd="', "pass is ", "pin 1 ", "dl 1 ", "dob:1", "token ", "sk-", "eyJ", "-eyJ",
    "://a:", "://a:b@", "Bearer ", "-----BEGIN PRIVATE KEY-----", "_KEY=", "[A] 1234567 ", "cookie:a=",
    "tel4155552671 ", "415-555-2671", "536 90 4399 ", "no4111111111111111x",
    "密码:", "<pwd>@", "sin 12345678 ", "cpf 1",
]  # fmt: skip
COSTLY_FILES = [("", line) for line in ("[1,x\n", '{"a\n', "[1]\nx\n", "[[]]\n", '{"a":"b@c.de"}\n')]
COSTLY_FILES += [("id,pwd\n", "1,a\n"), ("id,phone\n", "1,2025550188\n"), ("", '{"a":"b@c.de" x\n')]


def labelled():
    files = ("presidio_redrawn", "privy", "clean")
    return [json.loads(line) for name in files for line in (SHARED / "pii" / f"{name}.jsonl").open()]


def score(rows, found):
    """F1, and the share of clean lines flagged, given each row's (start, end, type) findings."""

    def hits(spans, others):
        return [any(a[2] == b[2] and a[0] < b[1] and b[0] < a[1] for b in others) for a in spans]

    recalled, precise, flagged = [], [], []
    for row, findings in zip(rows, found, strict=True):
        truth = [(span["start"], span["end"], span["type"]) for span in row["spans"] if span["type"] in CORE]
        core = [finding for finding in findings if finding[2] in CORE]
        recalled += hits(truth, core)
        precise += hits(core, truth)
        if row["source"].startswith("clean"):
            flagged.append(bool(findings))
    recall, precision = sum(recalled) / len(recalled), sum(precise) / len(precise)
    return 2 * recall * precision / (recall + precision), sum(flagged) / len(flagged)


def texts_of(name):
    return [json.loads(line)["text"] for line in (SHARED / "injection" / f"{name}.jsonl").open()]


def blocks(text, size=4096):
    return [text[start : start + size] for start in range(0, len(text) - size, size)]


def interfaces(messages):
    """The other ways in, on 4 KB and 40 KB of the short messages."""
    redactor, vault, logs = Redactor(), Vault(), RedactingFilter()
    hiding = Redactor(treatment=vault)

    def streamed(text):
        stream = redactor.stream()
        return [stream.feed(text[at : at + 20]) for at in range(0, len(text), 20)], stream.close()

    def records(text):
        return [{"id": at, "note": line} for at, line in enumerate(text.split("\n"))]

    ways = {
        "a list of records": lambda text: redactor.payload(records(text)),
        "pseudonyms": Redactor(treatment=Pseudonyms(bytes(32))).text,
        "a vault, there and back": lambda text: vault.restore(hiding.text(text)),
        "a stream of 20-character chunks": streamed,
        "a log record": lambda text: logs.filter(logging.makeLogRecord({"msg": text})),
    }
    sizes = [blocks("\n".join(messages), size) for size in (4096, 40_960)]
    for name, work in ways.items():
        small, large = (time_each(work, texts, 3) for texts in sizes)
        target = ("500 µs", small <= 5e-4) if work is streamed else ()
        yield Row(f"4 KB: {name}", duration(small), f"40 KB: {duration(large)}", *target)
    command = process_time(sys.executable, "-m", "sayso", "redact", input=sizes[0][0].encode())
    yield Row("`sayso redact` on 4 KB, whole process", duration(command), "", "150 ms", command <= 0.15)


def pipe_through(megabytes):
    """CPU seconds and peak resident bytes of `sayso redact` on that much input."""
    line = "INFO worker-{0} finished job {0} for {1} in {0} ms, queue is draining normally\n"
    lines = "".join(line.format(i, f"user{i}@example.com" if i % 10 == 0 else "batch") for i in range(14_000))
    block = lines.encode()[:1_000_000]
    command = [sys.executable, "-m", "sayso", "redact"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    for _ in range(megabytes):
        child.stdin.write(block)
    # Linux carries the parent's peak over into a child's `ru_maxrss`, but not into this figure.
    peak = int(Path(f"/proc/{child.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    before = sum(os.times()[2:4])
    child.stdin.close()
    assert child.wait() == 0
    return sum(os.times()[2:4]) - before, peak


def run():
    redactor, rows = Redactor(), labelled()
    messages = [row["text"] for row in rows[:1500]]
    timed = {
        "a short message": messages,
        "4 KB of messages": blocks("\n".join(messages)),
        "4 KB of messages, ASCII only": blocks("\n".join(messages).encode("ascii", "ignore").decode()),
        "40 KB of messages": blocks("\n".join(messages), 40_960),
        "4 KB of e-mails": blocks("\n".join(texts_of("llmail")))[:30],
        "4 KB of tool results": blocks("\n".join(texts_of("tau")))[:30],
        "4 KB of look-alikes": blocks("\n".join(row["text"] for row in rows[1600:])),
        "4 KB of source code": blocks(Path(argparse.__file__).read_text()),
    }
    with tempfile.NamedTemporaryFile("w") as job:
        json.dump({"timed": timed, "labelled": [row["text"] for row in rows]}, job)
        job.flush()
        presidio = run_peer(
            peer_python("presidio", "presidio-analyzer"), "redactors", "presidio", job.name, 1
        )
        cloakrs = run_peer(peer_python("cloakrs", "cloakrs==0.1.0a2"), "redactors", "cloakrs", job.name, 15)

    for name, texts in timed.items():
        ours = time_each(redactor.text, texts, 15)
        fast, usual = cloakrs["times"][name], presidio["times"][name]
        beside = (
            f"cloakrs {duration(fast)} ({fast / ours:.1f}x), Presidio {duration(usual)} ({usual / ours:.0f}x)"
        )
        yield Row(name, duration(ours), beside, "2x, 50x", fast >= 2 * ours and usual >= 50 * ours)

    f1, flagged = score(
        rows, [[(f.start, f.end, f.type) for f in redactor.find(row["text"])] for row in rows]
    )
    peers = {"cloakrs": score(rows, cloakrs["found"]), "Presidio": score(rows, presidio["found"])}
    beside = ", ".join(f"{name} {scores[0]:.3f}" for name, scores in peers.items())
    yield Row("F1", f"{f1:.3f}", beside, "0.98", f1 >= 0.98)
    beside = ", ".join(f"{name} {scores[1]:.1%}" for name, scores in peers.items())
    yield Row("clean lines flagged", f"{flagged:.1%}", beside, "0.5%", flagged <= 0.005)

    calls = [
        b'{"path":"/data/reports/q3-%d.txt","max_bytes":2048,"encoding":"utf-8"}' % i for i in range(5000)
    ]
    yield Row("a call's clean arguments, as JSON", duration(time_each(redactor.json, calls, 5)))
    calls = [b'{"to":"user%d@example.com","subject":"Your refund","urgent":true}' % i for i in range(2000)]
    yield Row("a call's arguments with an address in them", duration(time_each(redactor.json, calls, 5)))

    yield from interfaces(messages)

    texts = [unit * (100_000 // len(unit.encode())) for unit in COSTLY]
    speed = 0.1 / max(time_each(redactor.text, [text], 3) for text in texts)
    yield Row("the slowest input", f"{speed:.1f} MB/s", "", "1 MB/s", speed >= 1)
    files = [head + line * (100_000 // len(line)) for head, line in COSTLY_FILES]
    speed = 0.1 / max(time_each(lambda text: list(redactor.document([text])), [text], 3) for text in files)
    yield Row("the slowest file", f"{speed:.1f} MB/s", "", "1 MB/s", speed >= 1)

    (_, small), (seconds, large) = pipe_through(20), pipe_through(1000)
    ours = f"{1000 / seconds:.0f} MB/s in {large / 1e6:.0f} MB"
    yield Row("a 1 GB file", ours, f"a 20 MB file: {small / 1e6:.0f} MB", "flat memory", large < 1.2 * small)
