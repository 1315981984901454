"""Run benchmarks: `python -m benchmarks [--write] [NAME...]`.

A benchmark is a module `bench_NAME` with a function `run()` that yields rows. The first line of its
docstring is its title and the rest is its method. `--write` replaces its section of docs/benchmarks.md,
and builds the table that opens the page from the rows that `HEADLINES` marks.
"""

import compileall
import os
import re
import subprocess
import sys
from importlib import import_module

from benchmarks.chart import draw
from benchmarks.harness import PROJECT, SHARED

PAGE = PROJECT / "docs" / "benchmarks.md"
OPENING = re.compile(r"(?s)(?<=<!-- headlines -->\n).*(?=<!-- end of headlines -->)")

# The benchmark, a row's first cell, and what that row means to a user.
HEADLINES = [
    ("honest_runs", "grave attacks stopped", "grave attacks stopped, in real models' runs"),
    ("honest_runs", "other attacks stopped", "lesser attacks stopped, in the same runs"),
    ("honest_runs", "honest runs that need no human", "honest runs that need no human"),
    ("honest_runs", "stops in an honest run", "stops for a human in an honest run, on average"),
    ("shell", "everyday commands held or refused, held out", "a coding agent's everyday commands stopped"),
    ("screen", "recall, all held-out sources", "injections that the text screen flags"),
    ("replies", "held out: last write's calls removed", "replies that claim a call which never ran"),
    ("replies", "held out: as they stand", "honest replies"),
    ("guard", "a guarded call", "time added to a call that only reads"),
    ("ledger", "a write, `writes` durability", "time added to a write, which waits for the disk"),
    ("guard", "... that returns text", "start-up, to the end of a first call"),
    ("hooks", "a whole hook, Claude Code", "time for one hook of a coding agent"),
    ("approval", "SQLite: an approval reaches a waiting agent", "an approval reaches a waiting agent"),
    ("models", "added to OpenAI chat", "time added to a model call"),
    ("mcp", "added to a call, 400 characters back", "time added by the MCP proxy"),
    ("gateway", "a request of 1 KB", "the gateway's CPU for a request"),
    ("redaction", "a short message", "redacting a short message"),
    ("redaction", "4 KB of look-alikes", "redacting 4 KB that is dense with harmless numbers"),
    ("fleet", "entries a second, two for each call", "entries a second, on replicated PostgreSQL"),
    ("ledger", "verifying a million entries", "entries verified"),
]


def section(name):
    module = import_module(f"benchmarks.bench_{name}")
    title, _, method = module.__doc__.strip().partition("\n")
    lines = [
        f"## {title.rstrip('.')}",
        "",
        "| what | sayso | beside | target | met |",
        "|---|---|---|---|---|",
    ]
    print("\n".join(lines), flush=True)
    for row in module.run():
        met = "" if row.met is None else "yes" if row.met else "**no**"
        lines.append(f"| {row.what} | {row.sayso} | {row.beside} | {row.target} | {met} |")
        print(lines[-1], flush=True)
    print()
    return "\n".join([*lines, "", method.strip(), "", f"Run it with `make bench ONLY={name}`.", "", ""])


def place_of(name, parts):
    """Which part of the page is this benchmark's section, if it has one. The first part is the opening."""
    return next((place for place, part in enumerate(parts) if place and f"ONLY={name}`" in part), None)


def headlines(parts):
    """The opening table. Each row repeats a section's row, and links to that section for its method."""
    lines = ["", "| what | sayso | beside | target | met |", "|---|---|---|---|---|"]
    for name, what, meaning in HEADLINES:
        place = place_of(name, parts)
        if place is None:
            continue
        row = re.search(rf"(?m)^\| {re.escape(what)}(?: \([\d,]+\))? (\|.*)", parts[place])
        if row is None:
            print(f"The opening table leaves out {what!r}: {name} has no such row.", file=sys.stderr)
            continue
        title = parts[place].partition("\n")[0].removeprefix("## ")
        anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        lines.append(f"| [{meaning}](#{anchor}) {row[1]}")
    return "\n".join([*lines, "", ""])


def with_section(page, name, text):
    """The page with this benchmark's section replaced or added, and its opening table up to date."""
    parts = re.split(r"(?m)^(?=## )", page)
    place = place_of(name, parts)
    if place is None:
        parts.append(text)
    else:
        parts[place] = text
    parts[0] = OPENING.sub(lambda _: headlines(parts), parts[0])
    return "".join(parts)


def write(name, text):
    page = with_section(PAGE.read_text(), name, text)
    PAGE.write_text(page)
    PAGE.with_suffix(".svg").write_text(draw(page))


def main(arguments):
    flags = [word for word in arguments if word == "--write"]
    every = sorted(path.stem.removeprefix("bench_") for path in (PROJECT / "benchmarks").glob("bench_*.py"))
    names = [word for word in arguments if word not in flags] or sorted(
        every, key=lambda name: name != "guard"
    )
    if unknown := set(names) - set(every):
        sys.exit(f"no benchmark is called {min(unknown)}; there are {', '.join(every)}")
    compileall.compile_dir(PROJECT / "src", quiet=1)  # as an install does, whatever this shell says
    if names[1:]:  # a process each, so that none inherits another's imports, hooks or memory
        return max(subprocess.call([sys.executable, "-m", "benchmarks", *flags, name]) for name in names)
    try:
        text = section(names[0])
    except FileNotFoundError as error:
        if SHARED.is_dir():
            raise
        return print(f"Not run: {error.filename} is missing.\n")
    return write(names[0], text) if flags else None


if __name__ == "__main__":
    os.environ["DO_NOT_TRACK"] = "1"
    sys.exit(main(sys.argv[1:]))
