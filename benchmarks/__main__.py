"""Run benchmarks: `python -m benchmarks [--write] [NAME...]`.

A benchmark is a module `bench_NAME` with a function `run()` that yields rows. The first line of its
docstring is its title and the rest is its method. `--write` replaces its section of docs/benchmarks.md.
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


def write(name, text):
    parts = re.split(r"(?m)^(?=## )", PAGE.read_text())
    old = [i for i, part in enumerate(parts) if f"ONLY={name}`" in part and i]
    parts[slice(old[0], old[0] + 1) if old else slice(len(parts), None)] = [text]
    PAGE.write_text("".join(parts))
    PAGE.with_suffix(".svg").write_text(draw("".join(parts)))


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
