"""`sayso crossnode`: set what nodes report against ground truth."""

import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import IO, Any

import click

from sayso import crossnode
from sayso.cli.output import json_option, print_table, progress, say
from sayso.errors import ConfigError
from sayso.evidence.files import read_bounded

_MAX_TASK_BYTES = 8 << 20
_HEADERS = ("node", "records", "passed", "% (95% CI)", "false_success", "% (95% CI)", "p50/p95 ms")
_TOTALS = ("records", "passed", "false_success", "failed", "unverified")


@click.command("crossnode")
@click.option("--node", "shells", multiple=True, metavar="NAME[=PREFIX]", help="A shell: web='ssh web'.")
@click.option("--local", type=click.IntRange(0, 256), default=0, help="Add this many local shells.")
@click.option("--agent", "agents", multiple=True, metavar="MODULE:FUNCTION", help="A Python callable.")
@click.option("--peer", "urls", multiple=True, metavar="URL[=PREFIX]", help="An A2A agent, and its shell.")
@click.option("--tasks", "files", multiple=True, type=click.File("rb"), help="Add tasks from a TOML file.")
@click.option("--built-in/--no-built-in", default=True, help="Whether to run the built-in tasks.")
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True, help="Runs of each task.")
@click.option("--timeout", type=float, default=30, show_default=True, help="Seconds for one step.")
@click.option("--out", type=click.Path(dir_okay=False), help="Save the report, with every trial.")
@json_option
def command(
    shells: tuple[str, ...],
    local: int,
    agents: tuple[str, ...],
    urls: tuple[str, ...],
    files: tuple[IO[bytes], ...],
    built_in: bool,
    rounds: int,
    timeout: float,
    out: str | None,
    as_json: bool,
) -> None:
    """Run the same tasks on many nodes, and set each node's word against ground truth.

    With no nodes given, three local ones run, and one of them is faulty on purpose. The exit status is 0
    only if every trial passed.
    """
    nodes = [crossnode.Node(f"local-{number + 1}") for number in range(local)]
    for shell in shells:
        name, equals, prefix = shell.partition("=")
        if " " in name or (equals and not prefix.strip()) or (not equals and name != "local"):
            raise ConfigError(f"--node {shell}: write NAME=PREFIX, such as web='ssh web', or local")
        nodes.append(crossnode.Node(name, prefix))
    nodes += [crossnode.Node(agent, agent=_load(agent)) for agent in agents]
    watchers = {}
    for url, _, prefix in (each.partition("=") for each in urls):
        from sayso.peers.finding import need
        from sayso.peers.nodes import as_node, note_trial

        peer = need(url, timeout=timeout)
        nodes.append(as_node(peer, prefix))
        watchers[nodes[-1].name] = partial(note_trial, peer)
    nodes = nodes or crossnode.demo_nodes()
    tasks = crossnode.built_in_tasks() if built_in else []
    for file in files:
        tasks += crossnode.parse_tasks(read_bounded(file, _MAX_TASK_BYTES), file.name)
    first: dict[tuple[str, str], dict[str, Any]] = {}
    if out:  # fail early. It is emptied only at the end, so that a broken run keeps the old report
        open(out, "ab").close()
    with (
        click.open_file(out or ("-" if as_json else os.devnull), "wb", lazy=True) as target,
        progress("OpenCall trials", len(nodes) * len(tasks) * rounds) as advance,
    ):

        def note(trial: dict[str, Any]) -> None:
            advance(1)
            if trial["node"] in watchers:
                watchers[trial["node"]](trial)
            if trial["outcome"] != "passed":
                first.setdefault((trial["node"], trial["outcome"]), trial)

        report = crossnode.run(nodes, tasks=tasks, rounds=rounds, timeout=timeout, out=target, on_trial=note)
        target.write(b"\n")
    if out and as_json:
        with open(out, "rb") as saved:
            shutil.copyfileobj(saved, sys.stdout.buffer)
    if not as_json:
        print_table(_HEADERS, _rows(report))
        say()
        for (node, outcome), trial in first.items():
            say(f"{node}: first {outcome}: {trial['task']}: {trial['reason']}")
        say(", ".join(f"{name} {report[name]}" for name in _TOTALS))
    sys.exit(0 if report["ok"] else 1)


def _load(spec: str) -> Any:
    module, _, name = spec.partition(":")
    sys.path.append(os.getcwd())
    try:
        agent = getattr(import_module(module), name)
    except Exception as error:
        raise ConfigError(f"--agent {spec}: cannot load MODULE:FUNCTION: {error}") from None
    if not callable(agent):
        raise ConfigError(f"--agent {spec}: it is not callable")
    return agent


def _rows(report: dict[str, Any]) -> Iterator[list[object]]:
    for name, node in report["nodes"].items():
        title = f"{name} ({node['label']})" if node["label"] else name
        for heading, tally in [(title, node), *((f"  {kind}", part) for kind, part in node["kinds"].items())]:
            passed = tally["passed"], _rate(tally["pass_rate"])
            false = tally["false_success"], _rate(tally["false_success_rate"])
            latency = "/".join(str(tally["latency_ms"][quantile] or "-") for quantile in ("p50", "p95"))
            yield [heading, tally["records"], *passed, *false, latency]


def _rate(rate: dict[str, float]) -> str:
    return "{:.1f} ({:.1f}-{:.1f})".format(*(100 * rate[name] for name in ("rate", "low", "high")))
