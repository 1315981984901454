"""A grant that has ended stays ended, and a revocation says which ledger it binds."""

import json

import pytest

from sayso import Denied, Grant
from sayso.audit.grant_status import grant_status
from sayso.authority.request import Message, sign_request
from sayso.home import Home
from sayso.integrations.remote_callers import Callers
from tests.support import sayso


def test_an_expired_grant_stays_expired_when_the_clock_steps_back(store, world):
    root = world.grant(ttl="1h")
    child = root.delegate(world.bot, to=world.bot.public)
    send = world.tool("send")
    with world.acting(child):
        send()
        world.skipped = 7200
        for _ in range(2):
            with world.refused("expired"):
                send()
        world.skipped = 0
        with world.refused("expired"):
            send()
    guard = world.new_guard()  # as after a restart
    for grant in (child, root, root.delegate(world.bot, to=world.bot.public)):
        with world.acting(grant), world.refused("expired"):
            world.tool("send")()
    assert grant_status(guard.state, guard.ledger.chain(root.id))["status"] == "expired"
    with world.acting():
        world.tool("send")()
    assert sum(bool(entry.leaf.sets) for entry in guard.ledger.entries(decision="denied")) == 1
    assert guard.ledger.verify().admitted == {"grant": 2}


def test_a_remote_caller_stays_expired_too(world):
    grant = world.grant()
    server = "http://127.0.0.1:8000"
    message = Message("GET", "/orders")
    for world.skipped in (7200, 0):
        headers = sign_request(world.bot, grant, server, message, world.now())
        callers = Callers(world.new_guard(), [server])
        with pytest.raises(Denied) as refusal:
            callers.prove(str(grant), headers["sayso-request"], message, live=True)
        assert refusal.value.code == "expired"
    world.guard.ledger.verify()


def test_a_links_expiry_leaves_its_parent_alone(world):
    root = world.grant(ttl="1d")
    send = world.tool("send")
    with world.acting(root.delegate(world.bot, to=world.bot.public, ttl="1h")), world.refused("expired"):
        world.skipped = 7200
        send()
    world.skipped = 0
    with world.acting(root):
        send()
    assert len(world.ran) == 1


def test_permissive_mode_still_only_records_an_expiry(world):
    grant = world.grant()
    with world.acting(grant), world.refused("expired"):
        world.skipped = 7200
        world.tool("send")()
    world.skipped = 0
    world.new_guard(mode="permissive")
    with world.acting(grant):
        world.tool("send")()
    assert world.guard.ledger.verify().admitted == {"waived": 1}


@pytest.mark.parametrize("by_agent", [False, True])
def test_revoking_says_when_this_ledger_never_saw_the_grant_in_use(world, home, by_agent):
    sayso("init", "--name", "owner")
    owner = Home().private_key()
    world.new_guard(roots=None)

    def revoke(grant, *options):
        target = ["--agent", grant.holder] if by_agent else [grant]
        return sayso("grant", "revoke", *target, *options).stdout

    used = Grant.issue(owner, to=world.helper.public, ttl="1h", tools=["*"])
    elsewhere = Grant.issue(owner, to=world.alice.public, ttl="1h", tools=["*"])
    said = revoke(elsewhere)
    for part in ("this ledger only", str(home / "ledger.db"), "SAYSO_HOME", "SAYSO_LEDGER"):
        assert part in said
    with world.acting(used.delegate(world.helper, to=world.bot.public)):
        world.tool("send")()
    assert json.loads(revoke(elsewhere, "--json"))["seen_in_use"] is False  # its own revocation is no use
    assert "only" not in revoke(used)
