"""The cast of most tests of the guard."""

import contextlib
import time

import pytest

from sayso import Denied, Grant, Guard, Identity
from sayso.audit.views import Story
from sayso.authority import jws


class World:
    def __init__(self, home):
        self.alice, self.bot, self.helper = map(Identity.generate, ("alice", "bot", "helper"))
        self.home = home
        self.skipped = 0  # seconds that the clock is ahead
        self.ran = []
        self.guards = []
        self.guard = self.new_guard()

    def new_guard(self, **options):
        self.guard = Guard(self.home, **{"roots": [self.alice.public], "clock": self.now, **options})
        self.guards.append(self.guard)
        return self.guard

    def now(self):
        return time.time() + self.skipped

    def grant(self, **limits):
        return Grant.issue(self.alice, **{"to": self.bot.public, "ttl": "1h", "tools": ["*"], **limits})

    def acting(self, grant=None, task="", **limits):
        return self.guard.acting(self.bot, grant or self.grant(**limits), task=task)

    def tool(self, name, returns=None, **description):
        """A tool of any arguments that notes each time it really runs."""

        def body(**arguments):
            self.ran.append((name, arguments))
            return returns(**arguments) if callable(returns) else returns

        return self.guard.tool(body, name=name, **description)

    @contextlib.contextmanager
    def refused(self, code):
        """The block is refused with this code, no tool runs, and the refusal is on record."""
        before = len(self.ran)
        with pytest.raises(Denied) as caught:
            yield caught
        assert caught.value.code == code, caught.value
        assert len(self.ran) == before
        entry = self.guard.ledger[caught.value.entry]
        assert (entry.leaf.decision, entry.get("code")) == ("held" if code == "held" else "denied", code)

    def log(self, **wanted):
        return list(Story(self.guard.ledger).matching(self.guard.ledger, **wanted))


def forge(parent, signer, holder, limits, **more):
    """Extend a grant by hand, as a hostile delegate would, with none of `delegate`'s courtesies."""
    payload = {
        "v": 1,
        "jti": "forged",
        "iat": time.time(),
        "sub": holder.name,
        "cnf": {"jwk": {"kty": "OKP", "crv": "Ed25519", "x": holder.id}},
        "limits": limits,
        "parent": parent.id,
        **more,
    }
    return Grant.parse(f"{parent}~{jws.sign(signer, 'link', payload)}")
