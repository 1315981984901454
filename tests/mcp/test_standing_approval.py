"""The MCP client's dialog offers a standing approval."""

import pytest

from tests.mcp.test_relay import RESTRICTED, start  # noqa: F401


@pytest.mark.parametrize(("scope", "calls"), [("always", 2), ("call", 1), ("everything", 1)])
def test_the_user_chooses_how_far_a_yes_reaches(start, scope, calls):  # noqa: F811
    proxy = start(RESTRICTED)
    proxy.ask("initialize", {}, capabilities={"elicitation": {}})
    question = proxy.call("send", arguments={"to": "jo"})
    assert "always" in question["params"]["requestedSchema"]["properties"]["scope"]["enum"]
    proxy.client(id=question["id"], result={"action": "accept", "content": {"approve": True, "scope": scope}})
    proxy.call("send", arguments={"to": "jo"})
    assert len(proxy.calls) == calls
