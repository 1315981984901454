"""The sidecar's client raises `Held` with all that a local guard would give."""

import pytest

from sayso import Held
from sayso.server.client import Client
from tests.server.support import bot, issue, serving

POLICY = '[tools.read_mail]\neffect = "read"\n[tools.pay]\n'


def test_the_client_raises_held_with_its_rules_and_fixes(tmp_path):
    with serving(tmp_path, POLICY) as server, Client(server.url, bot, issue()) as client:
        client.call("read_mail", lambda: "Our fee is 731.")
        with pytest.raises(Held) as held:
            client.authorise("pay", {"amount": 731})
    assert held.value.rules == ("posture",)
    assert held.value.fixes
    assert all(fix in held.value.reason for fix in held.value.fixes)
    assert "sayso approve" not in held.value.cause
