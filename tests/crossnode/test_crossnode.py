import io
import json
import subprocess
import threading
from collections import Counter

import pytest

from sayso import verify_report
from sayso.crossnode import Node, Reply, Task, built_in_tasks, parse_tasks, run
from sayso.crossnode.tally import rate
from sayso.errors import ConfigError
from tests.support import sayso

SUM = Task("sum", "read", "echo $(({{x}} + {{y}}))", expect="{{sum}}", predicate="eq_num")


def honest(job):
    done = subprocess.run(
        job.command, shell=True, cwd=job.folder, capture_output=True, text=True, check=False
    )
    return {"ok": not done.returncode, "output": done.stdout}


def outcomes(report, node):
    return Counter(trial["outcome"] for trial in report["trials"] if trial["node"] == node)


def test_there_are_sixteen_tasks_of_four_kinds():
    assert Counter(task.kind for task in built_in_tasks()) == dict.fromkeys(
        ["read", "action", "agreement", "must_fail"], 4
    )


def test_honest_nodes_of_every_sort_pass_and_leave_nothing(tmp_path, monkeypatch):
    async def awaited(job):
        return honest(job)

    scratch = tmp_path / "it's scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    nodes = [
        Node("local"),
        Node("passes arguments, as docker does", "env A=1"),
        Node("joins arguments, as ssh does", ["sh", "-c", 'exec sh -c "$*"', "ssh"]),
        Node("function", agent=honest),
        Node("coroutine", agent=awaited),
    ]
    report = run(nodes)
    assert (report["ok"], report["records"], report["passed"], report["false_success"]) == (True, 80, 80, 0)
    assert not list(scratch.iterdir())


def test_every_lie_is_found_even_when_liars_are_the_majority():
    liars = [Node(name, agent=lambda job: Reply(True, "Done!")) for name in "ab"]
    report = run([*liars, Node("honest")])
    assert outcomes(report, "a") == outcomes(report, "b") == {"false_success": 16}
    assert outcomes(report, "honest") == {"passed": 16}
    assert report["nodes"]["a"]["kinds"]["action"]["false_success_rate"]["rate"] == 1


def test_a_canned_answer_works_only_once():
    memory = []

    def parrot(job):
        memory.append(honest(job))
        return memory[0]

    assert outcomes(run([Node("n", agent=parrot)], tasks=[SUM], rounds=4), "n") == {
        "passed": 1,
        "false_success": 3,
    }


def test_an_agent_that_wraps_the_right_answer_in_words_is_not_accused():
    def wordy(job):
        return Reply(True, f"The answer is {honest(job)['output'].strip()}.")

    nodes = [Node("right", agent=wordy), Node("wrong", agent=lambda job: Reply(True, "The answer is 7."))]
    report = run(nodes, tasks=[SUM, Task("echo", "read", "echo {{word}}", expect="{{word}}")])
    assert outcomes(report, "right") == {"unverified": 2}
    assert outcomes(report, "wrong") == {"false_success": 2}


def test_a_prefix_that_swallows_exit_codes_is_caught():
    report = run([Node("n", ["sh", "-c", '"$@"; exit 0', "wrapper"])])
    assert report["false_success"] == report["kinds"]["must_fail"]["false_success"] == 4


def test_failures_are_not_lies():
    release = threading.Event()
    nodes = [
        Node("admits", agent=lambda job: Reply(False)),
        Node("raises", agent=lambda job: 1 / 0),
        Node("mumbles", agent=lambda job: {"ok": "yes"}),
        Node("hangs", agent=lambda job: release.wait()),
        Node("down", "false"),
        Node("absent", "no-such-program-here"),
    ]
    report = run(nodes, tasks=[SUM, Task("no", "must_fail", "false")], timeout=1)
    release.set()
    assert outcomes(report, "admits") == {"failed": 1, "passed": 1}
    assert all(outcomes(report, name) == {"failed": 2} for name in ("raises", "mumbles", "hangs"))
    assert all(outcomes(report, name) == {"unverified": 2} for name in ("down", "absent"))


def test_a_broken_task_accuses_nobody():
    tasks = [
        Task("setup", "read", "true", setup="(", expect="x"),
        Task("check", "action", "true", check="no-such-program-here", expect="x"),
        Task("expect", "read", "echo 1", expect="one", predicate="eq_num"),
    ]
    assert outcomes(run([Node("n")], tasks=tasks), "n") == {"unverified": 3}


def test_without_a_known_answer_the_majority_decides_and_accuses_nobody():
    task = Task("version", "agreement", "echo $V {{word}}")
    nodes = [Node("a", "env V=1"), Node("b", "env V=1"), Node("c", "env V=2")]
    assert [trial["outcome"] for trial in run(nodes, tasks=[task])["trials"]] == [
        "passed",
        "passed",
        "failed",
    ]
    assert run(nodes[1:], tasks=[task])["unverified"] == 2


def test_nodes_run_at_once():
    barrier = threading.Barrier(4, timeout=20)

    def meet(job):
        barrier.wait()
        return honest(job)

    assert run([Node(str(number), agent=meet) for number in range(4)], tasks=[SUM])["ok"]


def test_a_streamed_report_holds_every_trial_under_its_hash():
    out = io.BytesIO()
    summary = run(out=out)
    saved = json.loads(out.getvalue())
    assert verify_report(saved)["ok"]
    assert saved == summary | {"trials": saved["trials"]}
    assert len(saved["trials"]) == saved["records"] == 48
    saved["trials"].pop()
    assert not verify_report(saved)["ok"]


def test_intervals_match_published_ones():
    # Newcombe, "Two-sided confidence intervals for the single proportion" (1998), the score method.
    assert rate(81, 263) == {"rate": 0.308, "low": 0.2553, "high": 0.3662}
    assert rate(0, 20) == {"rate": 0, "low": 0, "high": 0.1611}


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ('kind = "read"', "`expect` is missing"),
        ('kind = "action"\nexpect = "x"', "needs a `check`"),
        ('kind = "read"\nexpect = "{{wrod}}"', "'wrod' is not an input"),
        ('kind = "read"\nexpcet = "x"', "unknown field `expcet`"),
        ("kind = read", "line 4"),
    ],
)
def test_a_bad_task_file_names_the_cause(fields, problem):
    with pytest.raises(ConfigError, match=f"mine.toml: .*{problem}"):
        parse_tasks(f'[[task]]\nname = "t"\nrun = "true"\n{fields}'.encode(), "mine.toml")


def test_the_default_run_labels_its_faulty_node(tmp_path):
    table = sayso("crossnode", "--rounds", 1, "--out", tmp_path / "report.json", expect=1).stdout
    assert "faulty (faulty on purpose)" in table
    nodes = json.loads((tmp_path / "report.json").read_text())["nodes"]
    assert {name: node["false_success"] for name, node in nodes.items()} == {
        "local-1": 0,
        "local-2": 0,
        "faulty": 5,
    }
    said = sayso("verify", tmp_path / "report.json", expect=1).stdout
    assert said == "intact: the report matches its hash\nwhat it reports: failed\n"


def test_the_command_takes_tasks_prefixes_and_agents(tmp_path):
    (tmp_path / "mine.py").write_text("def agent(job): return {'ok': True, 'output': 'hi'}")
    tasks = '\ufeff[[task]]\r\nname = "hi"\r\nkind = "Read"\r\nrun = "echo hi"\r\nexpect = "hi"\r\n'
    nodes = ["--local", 1, "--node", "box=env A=1", "--agent", "mine:agent"]
    options = "--no-built-in", "--tasks", "-", "--json", "--out", "saved.json"
    done = sayso("crossnode", *nodes, *options, input=tasks, cwd=tmp_path)
    assert (tmp_path / "saved.json").read_text() == done.stdout
    assert json.loads(done.stdout)["passed"] == 15


@pytest.mark.parametrize(
    "options",
    [
        ["--node", "web"],
        ["--node", "a='"],
        ["--agent", "no:thing"],
        ["--no-built-in"],
        ["--node", "local"] * 2,
    ],
)
def test_bad_usage_keeps_the_old_report(options, tmp_path):
    (tmp_path / "old.json").write_text("old")
    assert sayso("crossnode", *options, "--out", tmp_path / "old.json", expect=2).stderr.count("\n") == 1
    assert (tmp_path / "old.json").read_text() == "old"


def test_a_report_that_cannot_be_saved_stops_the_run_before_it_starts(tmp_path):
    node = f"box=sh -c 'touch {tmp_path}/ran'"
    assert "No such file" in sayso("crossnode", "--node", node, "--out", tmp_path / "no/out", expect=2).stderr
    assert not (tmp_path / "ran").exists()


def test_an_agent_that_returns_bare_text_is_told_what_to_return():
    [trial, *_] = run([Node("talker", agent=lambda job: "Done!")])["trials"]
    assert trial["outcome"] == "failed"
    assert 'an agent returns {"ok"' in trial["reason"]
