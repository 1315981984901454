"""End users: who a run serves, and tools that may touch only that user's objects."""

import asyncio

import pytest

from sayso import Claim, ConfigError, Denied, Unproven

OWNERS = {"A-1": "c-17", "B-2": "c-18"}


def serving(world, user, **limits):
    return world.guard.acting(world.bot, world.grant(**limits), user=user)


def test_every_entry_of_a_run_has_its_users_pseudonym_and_none_has_the_id(world):
    look = world.tool("look", effect="read")
    for user in ("customer-17", "Customer-17"):
        with serving(world, user) as run:
            look()
            assert run.user == user
    tags = [entry.leaf.user for entry in world.guard.ledger if entry.leaf.run]
    assert tags == [tags[0]] * 3 + [tags[3]] * 3
    assert tags[0] != tags[3]
    assert len(list(world.guard.ledger.entries(user=tags[0]))) == 3
    assert b"ustomer-17" not in b"".join(path.read_bytes() for path in world.home.glob("ledger.db*"))
    world.guard.ledger.verify()


@pytest.mark.parametrize("user", ["", 17, "c" * 201])
def test_a_users_id_is_short_text(world, user):
    with pytest.raises(ConfigError, match="user"), serving(world, user):
        pass


def test_nested_runs_and_delegates_keep_the_user(world):
    with serving(world, "c-17") as run:
        delegated = run.delegate(to=world.helper.public)
        with run.narrow(tools=["look"]) as block, world.acting() as nested:
            assert (block.user, nested.user) == ("c-17", "c-17")
        with pytest.raises(Denied) as nested_refusal, serving(world, "c-18"):
            pass
    with world.guard.acting(world.helper, delegated) as run:
        assert run.user == "c-17"
    with pytest.raises(Denied) as refusal, world.guard.acting(world.helper, delegated, user="c-18"):
        pass
    assert (nested_refusal.value.code, refusal.value.code) == ("wrong_user", "wrong_user")


def test_a_delegate_under_another_guard_is_still_bound_to_the_user(world):
    with serving(world, "c-17") as run:
        delegated = run.delegate(to=world.helper.public)
    world.new_guard()
    cancel = world.tool("cancel", owner=lambda order: OWNERS[order])
    with world.guard.acting(world.helper, delegated):
        cancel(order="A-1")
        with world.refused("not_owner"):
            cancel(order="B-2")


def test_a_tool_with_an_owner_touches_only_the_users_own_objects(world):
    owners = dict(OWNERS)
    cancel = world.tool("cancel", owner=lambda order: owners.get(order))
    broken = world.tool("broken", owner=lambda order: 1 / 0)
    with serving(world, "c-17"):
        cancel(order="A-1")
        for order in ("B-2", "C-3"):
            with world.refused("not_owner") as caught:
                cancel(order=order)
        with world.refused("not_owner"):
            broken(order="A-1")
        owners["C-3"] = "c-17"
        cancel(order="C-3")
    with world.acting(), world.refused("not_owner"):
        cancel(order="A-1")
    assert caught.value.rule == "tools.cancel.owner"
    assert world.ran == [("cancel", {"order": "A-1"}), ("cancel", {"order": "C-3"})]


def test_an_argument_that_the_owner_vouched_for_is_traced_and_no_other(world):
    send = world.tool("send", owner=lambda order: OWNERS[order])
    with serving(world, "c-17") as run:
        run.saw("Ship A-1 to Elsewhere")
        send(order="A-1")
        with world.refused("held"):
            send(order="A-1", town="Elsewhere")


def test_an_owner_may_be_async(world):
    async def owner(order):
        await asyncio.sleep(0)
        return OWNERS[order]

    @world.guard.tool(owner=owner)
    async def cancel(order):
        world.ran.append(order)

    async def main():
        async with serving(world, "c-17"):
            await cancel("A-1")
            with world.refused("not_owner"):
                await cancel("B-2")

    asyncio.run(main())
    assert world.ran == ["A-1"]


def test_a_grant_can_require_an_argument_to_equal_the_user(world):
    credit = world.tool("credit")
    tools = {"credit": {"customer": {"equals_user": True}}}
    with serving(world, "17", tools=tools) as run:
        run.saw("credit 17 and 18")
        credit(customer=17)
        with world.refused("argument"):
            credit(customer=18)
    with world.acting(tools=tools), world.refused("argument"):
        credit(customer="None")


def test_a_proof_can_compare_with_a_reading_from_before_the_call(world):
    refunds = []

    def added(order, before):
        return Claim("one more refund", observed=refunds.count(order), expected=before + 1, predicate="eq")

    @world.guard.tool(before=lambda order: refunds.count(order), proof=added)
    def refund(order, works):
        refunds.extend([order] * works)

    with world.acting():
        refund("A-1", True)
        with pytest.raises(Unproven) as caught:
            refund("A-1", False)
    assert caught.value.status == "refuted"
