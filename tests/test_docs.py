"""Every code block of the manual runs. A page's blocks share one folder, one home and one namespace."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from benchmarks.__main__ import with_section
from sayso import Guard
from tests.support import PROJECT

PAGES = [*sorted(PROJECT.glob("*.md")), *sorted(PROJECT.glob("docs/**/*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
UPGRADE = PROJECT / "docs" / "guides" / "upgrade.md"
FLEET = PROJECT / "docs" / "guides" / "deploy-a-fleet.md"  # run by tests/ledger/test_fleet_guide.py
OLD_SERVICE = """
from sayso import Guard, Identity
from tests.fixtures.test_v1 import PASSPHRASE, text, tools

with Guard() as guard:
    then = guard.ledger[-1].time + 1  # while the grant is valid
    guard.clock = lambda: then
    refund, _ = tools(guard)
    with guard.acting(Identity.load("bot.key", PASSPHRASE), text("bot.grant")):
        refund("A-18", 1)
"""


def name_of(page):
    return str(page.relative_to(PROJECT)).removeprefix("docs/")


def as_one_program(page):
    """Python blocks as they are, with the page's files and shell blocks in their places between them."""
    lines = ["import pathlib as _pathlib, subprocess as _subprocess"]
    for language, title, code in BLOCK.findall(page.read_text()):
        if title:
            lines.append(f"_pathlib.Path({title!r}).write_text({code!r})")
        elif language == "python":
            lines.append(code)
        elif language == "sh":
            lines.append(f"_subprocess.run(['bash', '-ec', {code!r}], check=True)")
    return "\n".join(lines) if lines[1:] else None


def promised_output(page):
    """A pattern for each line of the page's `output` blocks, in which three dots stand for any text."""
    for language, _, text in BLOCK.findall(page.read_text()):
        if language == "output":
            for line in text.splitlines():
                yield re.compile(".*".join(map(re.escape, line.split("..."))))


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_page(page, program, folder):
    """Run a page's program, and check that it prints what the page promises."""
    shutil.copytree(PROJECT / "examples", folder / "examples", dirs_exist_ok=True)
    (folder / "page.py").write_text(program)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "-u", "page.py"],
        cwd=folder,
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=110,
    )
    assert done.returncode == 0, done.stdout[-5000:]
    printed = iter(done.stdout.splitlines())  # one pass, so that the lines must come in order
    for pattern in promised_output(page):
        assert any(map(pattern.fullmatch, printed)), f"no line is {pattern.pattern}:\n{done.stdout[-5000:]}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if as_one_program(page) and page not in (UPGRADE, FLEET)], ids=name_of
)
def test_the_examples_run(page, tmp_path):
    run_page(page, as_one_program(page), tmp_path / "work")


def test_the_upgrade_guide_runs_from_a_version_1_home_and_back(home, tmp_path, monkeypatch):
    old = PROJECT / "tests" / "fixtures" / "v1"
    work = tmp_path / "work"
    shutil.copytree(old / "home", home)
    work.mkdir()
    shutil.copy(old / "bot.key", work)
    (work / "policy.toml").write_text('ttl = "1h"\ntools = ["refund"]\n')
    for path in (home, *home.rglob("*"), work / "bot.key"):
        path.chmod(0o700 if path.is_dir() else 0o600)  # git keeps no such mode

    # Where the guide says to start your processes, one makes a call with its old key and grant.
    steps = as_one_program(UPGRADE).splitlines()
    going_back = steps.pop()
    monkeypatch.setenv("PYTHONPATH", str(PROJECT))
    run_page(UPGRADE, "\n".join([*steps, OLD_SERVICE, going_back]), work)

    for folder, version in ((work / "sayso-after-upgrade", b"2"), (home, b"1")):
        with Guard(folder) as guard:
            assert guard.ledger.store.meta("format") == version
            guard.ledger.verify(since=(old / "export" / "checkpoint").read_text())


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)", BLOCK.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_tutorials_guides_and_concepts_stay_under_12000_words():
    navigation = yaml.safe_load((PROJECT / "mkdocs.yml").read_text())["nav"]
    sections = {title: pages for section in navigation for title, pages in section.items()}
    pages = [sections["Concepts"], *sections["Tutorials"], *sections["How-to guides"]]
    assert sum(len((PROJECT / "docs" / page).read_text().split()) for page in pages) < 12_000


def test_every_test_that_the_threat_model_names_exists():
    named = set(re.findall(r"`(test_\w+)`", (PROJECT / "docs" / "threat-model.md").read_text()))
    written = {
        name
        for path in PROJECT.glob("tests/**/*.py")
        for name in re.findall(r"def (test_\w+)", path.read_text())
    }
    assert named
    assert named - written == set()


def test_the_opening_table_of_the_benchmarks_follows_their_sections():
    page = (PROJECT / "docs" / "benchmarks.md").read_text()
    section = "## A guard, again\n\n| a guarded call | 1 day | | 1 s | **no** |\n\n`make bench ONLY=guard`\n"
    opening = with_section(page, "guard", section).partition("\n## ")[0]
    assert opening.count("(#a-guard-again) | 1 day | | 1 s | **no** |") == 1
    assert "#the-guard-beside-tenuo" not in opening


def test_every_benchmark_has_its_section():
    names = {path.stem.removeprefix("bench_") for path in (PROJECT / "benchmarks").glob("bench_*.py")}
    page = (PROJECT / "docs" / "benchmarks.md").read_text()
    assert set(re.findall(r"Run it with `make bench ONLY=(\w+)`", page)) == names
