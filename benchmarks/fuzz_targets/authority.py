"""Grants, policies, signed requests, and the values that limits are checked against."""

import re
from email.utils import getaddresses

from benchmarks.fuzz_targets.registry import target, text
from benchmarks.fuzz_targets.samples import (
    ALICE,
    ARGUMENTS,
    BOT,
    EXAMPLES,
    NOW,
    POLICY,
)
from sayso import wire
from sayso.authority import request
from sayso.authority.addresses import addresses_in
from sayso.authority.budgets import Recurring, read_budget
from sayso.authority.call import Call
from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.needs import approval_needs
from sayso.authority.policy import Policy
from sayso.authority.rules import Rules
from sayso.ledger.accounts import Accounts
from sayso.peers.english import EnglishPolicy

GRANT = Grant.issue(ALICE, to=BOT.public, policy=Policy.parse(POLICY), now=NOW)
CHILD = GRANT.delegate(BOT, to=BOT.public, ttl="1h", tools=["pay"], budget={"usd": 5}, now=NOW)
MESSAGE = request.Message("POST", "/v1/calls", b"{}")
SIGNED = request.sign_request(BOT, GRANT, "https://a.example", MESSAGE, NOW, trace="t", tainted=True)


def payload(token):
    return wire.unb64url(token.split(".")[1])


def signed(signer, like, data):
    """A token with the header of another, and any payload."""
    start = f"{like.partition('.')[0]}.{wire.b64url(data)}"
    return f"{start}.{wire.b64url(signer.sign(start.encode()))}"


def decide(grant, arguments=ARGUMENTS):
    chain = Chain(Grant.parse(grant), [ALICE.public])
    rules, call = Rules(chain), Call("pay", arguments)
    return Accounts(chain), chain.limits, rules.decide(call, NOW + 1), approval_needs(rules, "pay", arguments)


@target(str(CHILD), request.mint_key(BOT, GRANT))
def grants(data):
    decide(request.grant_of_key(text(data)) if data.startswith(b"sayso-key-") else text(data))


@target(*map(payload, CHILD.tokens))
def links(data):
    root, data = str(GRANT), re.sub(rb"[0-9a-f]{64}", GRANT.id.encode(), data)  # the parent's id
    decide(f"{root}~{signed(BOT, root, data)}" if b'"parent"' in data else signed(ALICE, root, data))


@target(ARGUMENTS)
def arguments(data):
    if isinstance(value := wire.loads(data, "the arguments"), dict):
        decide(GRANT, value)


@target(POLICY, (EXAMPLES / "support.toml").read_bytes(), Policy.parse(POLICY)._data)
def policies(data):
    """JSON stands in for TOML half of the time, so that the values change and the syntax holds."""
    policy = Policy(wire.loads(data, "a policy")) if data.startswith(b"{") else Policy.parse(data)
    decide(Grant.issue(ALICE, to=BOT.public, policy=policy, now=NOW))


@target(
    (EXAMPLES / "trust.md").read_bytes(),
    "I trust agents that respond within 2.5 seconds and are not on my blacklist",
    'I reject agents that:\n1. Fail basic capability tests\nI trust agents that:\n* translate "a" to "b"',
)
def english(data):
    list(EnglishPolicy(text(data), "trust.md").explained())  # read, never asked to judge


@target(payload(SIGNED[request.SIGNATURE_HEADER]), SIGNED[request.SIGNATURE_HEADER])
def requests(data):
    token = signed(BOT, SIGNED[request.SIGNATURE_HEADER], data) if data.startswith(b"{") else text(data)
    request.read_request(token, str(GRANT), BOT.public).check_fits(MESSAGE, ["https://a.example"], NOW)


@target("jo@example.com", 'Jo Park <Jo@example.com>, "Park, Al (HR)" <al.p+x@mail.example.com> , b@c.de')
def addresses(data):
    """Where sayso reads a list of mailboxes, Python's own mail parser must find no other."""
    if ours := addresses_in(text(data)):
        theirs = {address.lower() for _, address in getaddresses([text(data)]) if "@" in address}
        assert theirs <= set(ours), "a mail library finds another recipient"


@target("200/day", "0.5/h Australia/Lord_Howe", "1e3/week America/St_Johns", "7 / Month Etc/GMT+12", "12.50")
def budgets(data):
    budget = read_budget(text(data), "budget.usd")
    assert read_budget(str(budget), "budget.usd") == budget, "it reads otherwise once it is written"
    if isinstance(budget, Recurring):
        assert NOW < budget.period(NOW).end <= NOW + 32 * 86_400, "the period does not hold the moment"
    decide(Grant.issue(ALICE, to=BOT.public, tools=["pay"], ttl="1h", budget={"usd": text(data)}, now=NOW))
