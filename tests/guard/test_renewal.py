"""Renewing a grant, moving an agent to a new key, and replacing a root key."""

import pytest
from click.testing import CliRunner

from sayso import ConfigError, Denied, Grant, Guard, Identity
from sayso.audit.grant_status import grant_status
from sayso.authority.chain import Chain
from sayso.cli.grant import command as grant_command
from sayso.cli.key import command as key_command
from sayso.home import Home
from sayso.oversight.grant_file import GrantFile, seconds_left
from tests.world import forge


def pay(world, agent, grant, usd=1):
    with world.guard.acting(agent, grant):
        world.tool("pay", cost={"usd": "usd"})(usd=usd)


@pytest.mark.parametrize("place", ["link", "policy"])
@pytest.mark.parametrize(("limits", "code"), [({"budget": {"usd": 1}}, "budget"), ({"rate": "1/d"}, "rate")])
def test_a_renewal_keeps_what_was_used(world, place, limits, code):
    if place == "policy":
        world.new_guard(policy=limits)
    grant = world.grant(**limits) if place == "link" else world.grant()
    pay(world, world.bot, grant)
    world.skipped = 7200
    renewed = grant.renew(world.alice, now=world.now()).renew(
        world.alice, to=world.helper.public, now=world.now()
    )
    assert Grant.parse(str(renewed)).links[0].lineage == grant.id != renewed.id
    with world.refused(code):
        pay(world, world.helper, renewed)
    world.guard.ledger.verify()


def test_only_the_issuer_can_renew(world):
    with pytest.raises(Denied) as caught:
        world.grant().renew(world.bot)
    assert caught.value.code == "not_issuer"


def test_no_link_can_claim_a_lineage_from_another_place(world):
    ours, theirs = world.grant(), world.grant()
    cousin = theirs.delegate(world.bot, to=world.helper.public)
    for claim in (
        {"renews": ours.tokens[0]},
        {"renews": cousin.tokens[1]},
        {"renews": cousin.tokens[1], "below": theirs.id},
        {"renews": "nonsense"},
    ):
        with pytest.raises(Denied) as caught:
            Chain(forge(ours, world.bot, world.helper.public, {}, **claim), [world.alice.public])
        assert caught.value.code == "invalid_grant"


def test_an_agent_cannot_use_a_renewal_to_pass_for_another(world):
    def caller(grant):
        return Chain(grant, [world.alice.public]).first_holders[-1]

    root = world.grant()
    other = Identity.generate("other")
    assert caller(root.renew(world.alice, to=other.public)) == world.bot.public
    to_the_bot = root.delegate(world.bot, to=world.helper.public).delegate(world.helper, to=world.bot.public)
    assert caller(to_the_bot.renew(world.helper, to=other.public)) == other.public


def test_a_delegate_follows_a_renewed_parent_and_keeps_its_own_spend(world):
    root = world.grant()
    child = root.delegate(world.bot, to=world.helper.public, budget={"usd": 3})
    pay(world, world.helper, child, 2)
    world.skipped = 7200
    new_bot = Identity.generate("bot")
    root = root.renew(world.alice, to=new_bot.public, now=world.now())
    with world.refused("expired"):
        pay(world, world.helper, child)
    with pytest.raises(ConfigError, match="under"):
        child.renew(world.bot, under=world.grant())
    child = Grant.parse(str(child.renew(new_bot, under=root, now=world.now())))
    pay(world, world.helper, child)
    with world.refused("budget"):
        pay(world, world.helper, child)
    world.guard.ledger.verify()


@pytest.mark.parametrize("target", ["first", "second", "key"])
def test_no_renewal_escapes_a_revocation(world, target):
    first = world.grant().delegate(world.bot, to=world.helper.public)
    second = first.renew(world.bot)
    revoked = {"first": first, "second": second, "key": world.helper.public}[target]
    world.guard.revoke(revoked, by=world.alice, reason="it misbehaved")
    world.skipped = 10
    third = first.renew(world.bot, now=world.now())
    for grant in (first, second, third):
        with world.refused("revoked"):
            pay(world, world.helper, grant)
    status = grant_status(world.guard.state, Chain(third, [world.alice.public]))
    assert (status["revoked"]["by"], status["revoked"]["reason"]) == ("alice", "it misbehaved")


def test_the_old_key_can_be_revoked_alone(world):
    old = world.grant()
    new = old.renew(world.alice, to=world.helper.public)
    world.guard.revoke(world.bot.public, by=world.alice)
    world.guard.revoke(old, by=world.bot)  # whoever stole the old key cannot stop the new one either
    with world.refused("revoked"):
        pay(world, world.bot, old)
    pay(world, world.helper, new)
    world.guard.ledger.verify()


def test_a_grant_file_follows_renewals_and_ignores_what_is_half_written(world, tmp_path, caplog):
    path = tmp_path / "bot.grant"
    root = world.grant()
    old = root.delegate(world.bot, to=world.helper.public)
    path.write_text(str(old))
    file = GrantFile(path)
    new = old.renew(world.bot, under=root.renew(world.alice))
    for broken in ("", str(new)[:-9], str(new)[:50], new.tokens[0]):
        path.write_text(broken)
        assert Grant.parse(file) == old
    path.unlink()
    assert Grant.parse(file) == old
    assert len(caplog.records) == 1
    path.write_text(f"{new}\r\n\r\n", "utf-8-sig")
    assert Grant.parse(file) == new


def test_a_grant_file_moves_to_the_new_key_once_that_is_there(world, tmp_path):
    path = tmp_path / "bot.grant"
    old = world.grant()
    path.write_text(str(old))
    world.bot.save(tmp_path / "bot.key")
    file = GrantFile(path)
    new = old.renew(world.alice, to=world.helper.public)
    path.write_text(str(new))
    assert file.held_by(world.bot) == (world.bot, old)
    world.helper.save(tmp_path / "next.key")
    key, grant = file.held_by(world.bot)
    assert (key.public, grant) == (world.helper.public, new)
    assert file.held_by(world.alice)[0] is world.alice  # another key is not handed the agent's


def test_a_grant_file_warns_before_it_expires(world, tmp_path, caplog):
    path = tmp_path / "bot.grant"
    path.write_text(str(world.grant(ttl="8h")))
    file = GrantFile(path, clock=world.now)
    assert not caplog.records
    world.skipped = 6.5 * 3600
    file.current()
    assert seconds_left()[str(path)] == pytest.approx(5400, abs=60)
    [warning] = caplog.records
    assert "sayso grant renew" in warning.getMessage()


def test_commands_renew_a_grant_and_replace_the_root(home, tmp_path):
    def run(command, *words):
        result = CliRunner().invoke(command, list(words), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    for name in ("alice", "alice-2", "bot", "bot-2"):
        run(key_command, "new", name)
    run(key_command, "trust", "alice")
    path = str(tmp_path / "bot.grant")
    issue = ["issue", "--to", "bot", "--ttl", "1h", "--tool", "pay", "--per-user", "usd=9/month", "-o", path]
    run(grant_command, *issue)
    file = GrantFile(path)
    with Guard() as guard:
        tool = guard.tool(lambda usd: None, name="pay", cost={"usd": "usd"})

        def serve():
            with guard.acting(file.identity(), file, user="ann"):
                tool(2)

        serve()
        run(grant_command, "renew", path, "--to", "bot-2", "-o", path)
        serve()
        assert file.identity().name == "bot-2"
        assert "for each user; 5 left; resets" in run(grant_command, "show", path, "--user", "ann")
        run(key_command, "replace", "alice", "alice-2")
        assert [root.name for root in Home().roots()] == ["alice-2"]
        with pytest.raises(Denied, match="not a trusted root"):
            serve()
        run(grant_command, *issue)
        serve()
        assert guard.ledger.verify().admitted == {"grant": 3}
