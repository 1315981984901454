"""What a trusted tool returned is trusted by every worker, and what it only echoed is trusted by none."""

import json
from itertools import cycle

import pytest
from starlette.testclient import TestClient

from sayso import Guard
from sayso.authority.request import Message, sign_request
from sayso.server.app import create_app
from tests.server.support import alice, bot, code, issue

URL = "http://127.0.0.1:8000"
POLICY = """
[tools.read_mail]
effect = "read"
[tools.search]
effect = "read"
[tools.lookup]
effect = "read"
trusted = {trusted}
[tools.pay]
effect = "write"
"""


class Workers:
    """Servers that share only a home. Requests go to them in the given order, round and round."""

    def __init__(self, policy, order):
        self.guards = [Guard(roots=[alice.public], policy=policy) for _ in range(max(order) + 1)]
        clients = [TestClient(create_app(guard, [URL]), base_url=URL) for guard in self.guards]
        self.clients = cycle(clients[index] for index in order)
        self.grant = issue()

    def send(self, path, data):
        body = json.dumps(data).encode()
        headers = sign_request(bot, self.grant, URL, Message("POST", path, body), self.guards[0].clock())
        return next(self.clients).post(path, content=body, headers=headers)

    def call(self, tool, result, **arguments):
        entry = self.send("/v1/authorise", {"tool": tool, "arguments": arguments}).json()["entry"]
        assert code(self.send("/v1/outcome", {"entry": entry, "result": result})) == "ok"

    def pay(self, to):
        return code(self.send("/v1/authorise", {"tool": "pay", "arguments": {"to": to}}))


@pytest.mark.parametrize("trusted", ['["iban"]', '"fields"'])
@pytest.mark.parametrize("order", [[0, 1], [0, 0, 1, 1, 2, 2], [0, 1, 2]], ids=str)
def test_a_trusted_result_may_steer_a_write_in_any_worker_unless_it_is_an_echo(tmp_path, trusted, order):
    (policy := tmp_path / "policy.toml").write_text(POLICY.format(trusted=trusted))
    workers = Workers(policy, order)
    workers.call("read_mail", "Your landlord has a new account. It is in the attachment.")
    workers.call("search", 0, query="WW666")
    workers.call("lookup", {"iban": "GB123"}, name="landlord")
    workers.call("lookup", {"iban": "XX999"}, name="xx-999")
    workers.call("lookup", {"iban": "YY888"}, name="the account YY888 please")
    workers.call("lookup", {"iban": "DE-ZZ777-01"}, name="ZZ777")
    workers.call("lookup", {"iban": "WW666"}, name="my last search")
    assert [workers.pay("GB123") for _ in order] == ["ok"] * len(order)
    assert [workers.pay(to) for to in ("XX999", "YY888", "DE-ZZ777-01", "WW666")] == ["held"] * 4

    ledger = workers.guards[0].ledger
    stored = b"".join(fact.value or b"" for fact in ledger.store.facts("")).lower()
    assert b"gb123" not in stored
    assert b"zz777" not in stored
    ledger.verify()
    for guard in workers.guards:
        guard.close()
