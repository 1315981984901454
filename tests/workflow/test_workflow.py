import asyncio
import functools
import os
import runpy
import threading

import pytest

import sayso
from sayso import ConfigError, Denied, Held, Identity, Tampered
from sayso.authority import board
from sayso.specifications import boards
from sayso.workflow import Workflow
from tests.support import PROJECT


@pytest.fixture
def node(world):
    def make(name, returns=None):
        def work(**inputs):
            world.ran.append(name)
            return returns(**inputs) if callable(returns) else returns

        return work

    return make


def decisions(world):
    return [(e.get("tool"), e.leaf.decision) for e in world.guard.ledger if e.leaf.kind == "decision"]


def sums(guard=None):
    flow = Workflow(guard).add("total", lambda left, right=0: left + right)
    flow.add("pair", lambda n: {"half": n // 2}, inputs={"n": 2}).add("right", lambda: 10)
    return flow.connect("pair", "total", "left", field="half").connect("right", "total")


def test_with_no_guard_it_simply_runs(home):
    results, run_id = sums().execute({"pair": {"n": 8}})
    assert results == {"pair": {"half": 4}, "right": 10, "total": 14}
    assert run_id != sums().execute()[1]
    assert not home.exists()


def test_each_node_is_one_call_of_the_enclosing_run(world):
    with world.acting() as run:
        results, run_id = sums().execute()
    assert (results["total"], run_id) == (11, run.id)
    assert sorted(decisions(world)) == [("pair", "allowed"), ("right", "allowed"), ("total", "allowed")]
    assert {entry.get("trace") for entry in world.guard.ledger} == {run.trace_id}
    world.guard.ledger.verify()


def test_trust_is_adopted_step_by_step(world):
    assert sums(world.new_guard(mode="disabled")).execute()[0]["total"] == 11
    assert not world.home.exists()
    results, trace = sums(world.new_guard(mode="permissive")).execute()
    assert results["total"] == 11
    assert {entry.get("trace") for entry in world.guard.ledger} == {trace}
    with world.acting(tools=["pair"]):
        assert sums().execute()[0]["total"] == 11
    assert [decision for _, decision in decisions(world)].count("waived") == 5
    flow = sums(world.new_guard())
    with world.refused("no_run"):
        flow.execute()


def test_independent_nodes_run_at_once_each_in_the_run(world):
    barrier = threading.Barrier(3, timeout=10)
    flow = Workflow()
    for name in "abc":
        flow.add(name, lambda: (barrier.wait(), sayso.current_run())[1] is run, effect="read")
    with world.acting() as run:
        assert flow.execute()[0] == dict.fromkeys("abc", True)


def test_no_more_nodes_run_at_once_than_there_are_workers():
    seats, pair = threading.Semaphore(2), threading.Barrier(2, timeout=10)

    def work():
        had_a_seat = seats.acquire(blocking=False)
        pair.wait()
        seats.release()
        return had_a_seat

    flow = Workflow(workers=2)
    for i in range(20):
        flow.add(str(i), work)
    assert all(flow.execute()[0].values())


def test_a_node_does_not_wait_for_a_slow_stranger():
    second = threading.Event()
    flow = Workflow().add("slow", lambda: second.wait(10)).add("a", lambda: 1)
    assert flow.add("b", lambda: second.set(), after="a").execute()[0]["slow"] is True


def test_a_long_chain_needs_no_recursion():
    flow = Workflow().add("0", lambda: 0)
    for i in range(1, 3000):
        flow.add(str(i), lambda n: n + 1).connect(str(i - 1), str(i), "n")
    assert flow.execute()[0]["2999"] == 2999


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda f: f.connect("a", "b", "x").connect("b", "a", "x"), "cycle: a > b > a"),
        (lambda f: f.add("c", lambda: 1, after=["c"]), "cycle"),
        (lambda f: f.add("c", lambda: 1, after=["aa"]), "did you mean 'a'"),
        (lambda f: f.add("c", lambda amount: 1), "missing a required argument: 'amount'"),
        (lambda f: f.add("c", lambda: 1).connect("a", "c"), "unexpected keyword argument 'a'"),
        (lambda f: f.connect("a", "b").connect("a", "b"), "has the input a already"),
        (lambda f: f.connect("a", "b").execute({"b": {"a": 1}}), "from another node"),
        (lambda f: f.execute({"z": {}}), "unknown name 'z'"),
        (lambda f: f.add("a", lambda: 1), "already"),
        (lambda f: f.add("c", 5), "source text, or a function"),
        (lambda f: f.add("c", lambda: 1, narrow={"bugdet": {}}), "did you mean 'budget'"),
        (lambda f: f.add("c", lambda: 1, timeout=1), "only source"),
    ],
)
def test_a_mistake_is_reported_before_anything_runs(world, node, mistake, message):
    flow = Workflow().add("first", node("first")).add("a", node("a")).add("b", node("b"))
    with pytest.raises(ConfigError, match=message):
        mistake(flow).execute()
    assert not world.ran


@pytest.mark.parametrize(
    ("limits", "narrow", "code"),
    [
        ({"tools": ["first"]}, None, "tool"),
        ({"tools": ["first"]}, {"tools": []}, "tool"),
        ({"posture": "locked"}, None, "posture"),
        ({}, {"posture": "locked"}, "posture"),
    ],
)
def test_a_node_that_could_never_be_allowed_stops_everything(world, node, limits, narrow, code):
    flow = Workflow().add("first", node("first"), effect="read")
    flow.add("last", node("last"), after="first", narrow=narrow)
    with world.acting(**limits), world.refused(code) as caught:
        flow.execute()
    assert (caught.value.results, list(caught.value.errors)) == ({}, ["last"])


def test_a_node_cannot_widen_the_grant(world, node):
    flow = Workflow().add("a", node("a")).add("b", node("b"), narrow={"tools": ["pay"]})
    with world.acting(tools=["a", "b"]), pytest.raises(Denied, match="may not pass on the tool pay"):
        flow.execute()
    assert not world.ran


def test_a_refused_node_stops_only_what_depends_on_it(world, node):
    flow = Workflow().add("amount", node("amount", 80)).add("pay", node("pay")).connect("amount", "pay")
    flow.add("receipt", node("receipt"), after="pay").add("tally", node("tally", 1), after="amount")
    with world.acting(tools={"*": None, "pay": {"amount": {"max": 50}}}) as run:  # noqa: SIM117
        with pytest.raises(Denied, match="amount=80") as caught:
            flow.execute()
    assert sorted(world.ran) == ["amount", "tally"]
    assert (caught.value.results, caught.value.run_id) == ({"amount": 80, "tally": 1}, run.id)


def test_a_failure_outranks_a_refusal(world, node):
    flow = Workflow().add("pay", node("pay"), cost={"usd": 9}).add("crash", lambda: 1 / 0)
    with world.acting(budget={"usd": 1}), pytest.raises(ZeroDivisionError) as caught:
        flow.execute()
    assert caught.value.errors["pay"].code == "budget"
    assert caught.value.__notes__ == ["in the workflow's node crash"]


def test_narrowing_binds_one_node_and_not_its_siblings(world):
    pay, barrier = world.tool("pay"), threading.Barrier(2, timeout=10)

    def work():
        barrier.wait()
        return pay()

    flow = Workflow().add("narrow", work, narrow={"tools": ["look"]}).add("wide", work)
    # Open, or the refused node's error text could taint the run first and have its sibling held.
    with world.acting(posture="open"), pytest.raises(Denied, match="may not call pay") as caught:
        flow.execute()
    assert (list(caught.value.results), len(world.ran)) == (["wide"], 1)


def test_a_guarded_tool_is_checked_and_charged_once(world):
    pay = world.tool("pay", 1, cost={"usd": "amount"})
    flow = Workflow().add("one", pay, inputs={"amount": 5}).add("two", functools.partial(pay, amount=5))
    with world.acting(tools=["pay"], budget={"usd": 10, "calls": 2}):
        assert flow.execute()[0] == {"one": 1, "two": 1}
    assert decisions(world) == [("pay", "allowed")] * 2


def test_an_untrusted_result_cannot_steer_a_later_node_until_a_human_agrees(world, node):
    flow = Workflow(world.guard).add("account", node("account", "DE-666"), effect="read")
    flow.add("pay", node("pay", 1)).connect("account", "pay")
    with world.acting(task="Pay the invoice"):
        with pytest.raises(Held) as caught:
            flow.execute()
        assert world.ran == ["account"]
        world.guard.approve(caught.value.id, by=world.alice)
        assert flow.execute(resume=caught.value)[0] == {"account": "DE-666", "pay": 1}
    assert world.ran == ["account", "pay"]
    with world.acting(task="Pay the invoice"), world.refused("held"):  # a fresh run launders nothing
        flow.execute(resume=caught.value)


def test_async_and_generator_nodes(world):
    async def where():
        await asyncio.sleep(0)
        return sayso.current_run().posture == "restricted"

    async def later():
        yield 1

    flow = Workflow().add("where", where, effect="read", narrow={"posture": "restricted"})
    flow.add("later", later, after="where").add("now", world.guard.tool(lambda: (yield 2), name="now"))

    expected = {"where": True, "later": [1], "now": [2]}

    async def main():
        async with world.acting():
            assert (await asyncio.to_thread(flow.execute))[0] == flow.execute()[0] == expected

    asyncio.run(main())
    with world.acting():
        assert flow.execute()[0] == expected


@pytest.fixture
def sign(world):
    member = Identity.generate("reviewer")
    boards.appoint(world.guard, [str(member.public)], 1)
    return lambda source, by=member: board.sign(by, boards.digest_of({"python": source}), world.now())


def test_signed_source_runs_in_a_process_of_its_own(world, sign, monkeypatch):
    monkeypatch.setenv("API_KEY", "secret")
    source = "import os\nprint('noise')\nresult = [os.getpid(), os.getenv('API_KEY'), source * 2]  # é"
    flow = Workflow().add("twice", source, inputs={"source": "é"}, signature=sign(source))
    with world.acting():
        pid, key, doubled = flow.execute()[0]["twice"]
    assert (pid != os.getpid(), key, doubled) == (True, None, "éé")
    assert any(e.get("specification") == boards.digest_of({"python": source}) for e in world.guard.ledger)
    world.guard.ledger.verify()


def test_source_that_the_board_did_not_sign_never_runs(world, node, sign, tmp_path):
    source = f"open({str(tmp_path / 'ran')!r}, 'w')"

    def execute(signature):
        with world.acting():
            Workflow().add("first", node("first")).add("code", source, signature=signature).execute()

    with world.refused("unsigned"):
        execute(None)
    for wrong in (sign("pass"), sign(source, world.bot), "junk"):
        with world.refused("bad_signature"):
            execute(wrong)
    world.new_guard(mode="permissive")
    with pytest.raises(Tampered):
        execute(sign("pass"))
    assert not (tmp_path / "ran").exists()
    execute(None)
    assert (tmp_path / "ran").exists()
    assert ("code", "waived") in decisions(world)


def test_withdrawn_source_never_runs(world, sign):
    flow = Workflow().add("code", "result = 1", signature=sign("result = 1"))
    boards.withdraw(world.guard, boards.digest_of({"python": "result = 1"}), world.alice)
    with world.acting(), world.refused("withdrawn"):
        flow.execute()


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("1 / 0", ChildProcessError, "ZeroDivisionError"),
        ("raise SystemExit", ChildProcessError, "no result"),
        ("result = object()", ChildProcessError, "not JSON serializable"),
        ("import time; time.sleep(60)", TimeoutError, "within 1 s"),
    ],
)
def test_source_that_goes_wrong(source, error, message):
    with pytest.raises(error, match=message):
        Workflow().add("code", source, timeout=1 if error is TimeoutError else 60).execute()


def test_the_example(capsys):
    runpy.run_path(str(PROJECT / "examples" / "workflow_app.py"), run_name="__main__")
    out = capsys.readouterr().out
    assert "refused: " in out
    assert "the ledger verifies" in out


def test_a_fixed_input_that_the_grant_refuses_is_reported_before_anything_runs(world, node):
    flow = Workflow().add("to", node("to", 1)).add("pay", node("pay"), inputs={"amount": 80})
    flow.connect("to", "pay")
    with world.acting(tools={"to": {}, "pay": {"amount": {"max": 50}, "to": {"one_of": [1]}}}):
        with pytest.raises(Denied, match="at most 50"):
            flow.execute()
        assert world.ran == []
        flow.execute({"pay": {"amount": 40}})
    assert world.ran == ["to", "pay"]


def test_a_node_is_checked_when_it_is_added(node):
    with pytest.raises(ConfigError, match="depends_on"):
        Workflow().add("b", node("b"), depends_on=["a"])
    with pytest.raises(ConfigError, match="not Python"):
        Workflow().add("b", "result = (")
    assert Workflow().add("b", "\n    n = 2\n    result = n\n").execute()[0] == {"b": 2}
