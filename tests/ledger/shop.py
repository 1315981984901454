"""A guard with one tool, and ways to reach it from other processes."""

import multiprocessing
import subprocess
import sys
import time

from sayso import Grant, Guard, Identity
from sayso.oversight.signers import sign_statement
from sayso.recording.terms import Terms
from tests.support import PROJECT

alice, bot = Identity(b"a" * 32, "alice"), Identity(b"b" * 32, "bot")


def grant(usd=10**6, **limits):
    return Grant.issue(alice, to=bot.public, ttl="1h", tools=["pay"], budget={"usd": usd}, **limits)


class Shop:
    def __init__(self, **settings):
        self.guard = Guard(roots=[alice.public], **settings)
        self.grant = grant()
        self.paid = []

        @self.guard.tool(cost={"usd": "amount"})
        def pay(amount):
            self.paid.append(amount)

        self.tool = pay

    @property
    def ledger(self):
        return self.guard.ledger

    def pay(self, *amounts, under=None):
        with self.guard.acting(bot, under or self.grant) as run:
            for amount in amounts:
                self.tool(amount)
        return run

    def erase(self, first, last, signed=None):
        _, facts = sign_statement(alice, "erasure", time.time(), erased=[signed or (first, last)])
        recorder = self.guard.recorder
        return recorder.commit("erasure", recorder.actor(), Terms(facts=facts, erased=[(first, last)]))

    def edit(self, sql, *parameters):
        with self.ledger.store.transaction() as execute:
            execute(sql, parameters)

    def unsealed(self):
        """Without sealing anything itself."""
        return len(self.ledger) - self.ledger.key.checkpoint(self.ledger.store.checkpoint()).size


def forked(work, *arguments):
    child = multiprocessing.get_context("fork").Process(target=work, args=arguments, daemon=True)
    child.start()
    return child


def finish(*children, status=0):
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [status] * len(children)


def script(code, status=0):
    """Run code in a new interpreter that has a `shop`."""
    command = [sys.executable, "-c", f"from tests.ledger.shop import *\nshop = Shop()\n{code}"]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (status, "")
    return done.stdout


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
