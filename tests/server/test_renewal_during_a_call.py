"""A grant may be renewed between a call's admission and the report of its outcome."""

from sayso import GrantFile
from sayso.server.client import Client
from tests.server.support import alice, bot, issue, serving


def test_the_outcome_is_settled_under_the_link_that_admitted_the_call(tmp_path):
    grant = issue(budget={"usd": "100/day"}, per_user={"usd": 50})
    path = tmp_path / "bot.grant"
    path.write_text(str(grant))
    with serving(tmp_path, '[tools.refund]\ncost = { usd = "amount" }\n') as server:
        with Client(server.url, bot, GrantFile(path), user="c-1") as client:
            entry = client.authorise("refund", {"amount": 10})
            path.write_text(f"{grant.renew(alice, ttl='2h')}\n")
            client.report(entry, "Refunded.", cost={"usd": 12})
        assert server.stop() == 0
        server.guard.ledger.verify()
        (outcome,) = server.guard.ledger.entries(kind="outcome")
        assert (outcome.leaf.link, outcome.leaf.charges) == (grant.id, {"usd": "2"})
