"""The metric of callers' expiry raises no alarm for a grant that nobody needs to renew."""

import re

import pytest

from sayso import Grant, Identity
from tests.server.support import alice, bot, issue, serving

other = Identity.generate("bot-2")


@pytest.mark.parametrize("ending", ["revoked key", "revoked grant", "renewed", "replaced root"])
def test_an_agent_that_was_rotated_out_is_not_reported(tmp_path, ending):
    successor = Identity.generate("alice-2")
    with serving(tmp_path, roots=(alice.public, successor.public)) as server:

        def reported():
            return re.findall('sayso_caller_seconds_left{agent="(.*)"}', server.http.get("/metrics").text)

        def call(identity, grant):
            answer = server.send("/v1/authorise", {"tool": "look", "arguments": {}}, grant, by=identity)
            assert answer.status_code == 200, answer.text

        old = issue()
        call(bot, old)
        assert reported() == ["bot"]
        new = Grant.issue(successor, to=other.public, ttl="2h", tools=["look"])
        if ending == "renewed":
            new = old.renew(alice, ttl="2h", to=other.public)
        elif ending == "replaced root":
            server.guard.home.replace_root(alice.public, successor.public)
        else:
            server.guard.revoke(old if ending == "revoked grant" else bot.public, by=alice)
        call(other, new)
        assert reported() == ["bot-2"]
