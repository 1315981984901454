"""Redaction of ordinary files.

`sayso redact` should leave alone a file that holds no personal data and no secret. The files here come from
the installed PyPI, npm and Debian packages and from /var/log, so the figures vary a little between machines.
A hash of its name puts each package in a tuning half or a held-out half. The rules were tuned on the first,
and the table shows the second. A package gives at most 30 files of a kind, each cut at 200 KB.

The files have no labels, so every change counts against sayso, although some are right: examples of
passwords and IP addresses are common in source code. Only e-mail addresses are left out, because packages
name their authors. To list the changes in one half, run `python -m benchmarks.bench_redaction_files tuning`.
"""

import gzip
import re
import sys
from collections import defaultdict
from hashlib import sha256
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.harness import PROJECT, Row
from sayso.sanitize import Redactor

FILES_PER_PACKAGE = 30
MAX_BYTES = 200_000
KINDS = {
    "logs and change logs": re.compile(r"(?i)(?:.*\.log|change(?:log|s)(?:\.\w+)?|history\.md)(?:\.gz)?"),
    "lock files and manifests": re.compile(
        r".*[.-]lock(?:\.json|\.yaml)?|go\.(?:sum|mod)|package\.json|Cargo\.toml|RECORD|METADATA"
    ),
    "source code": re.compile(r".*(?<!\.min)\.(?:py|[cm]?js|ts|go|rs|c|h|rb|pm|sh|java)"),
}


def installed_files():
    """Yield each package's name with the paths of its files. A system log counts as a package."""
    for distribution in distributions():
        if distribution.name != "sayso":
            yield f"pypi/{distribution.name}", [Path(file.locate()) for file in distribution.files or ()]
    for modules in (PROJECT / "tests/mcp/node_modules", Path("/usr/lib/node_modules/npm/node_modules")):
        for package in modules.glob("*"):
            yield f"npm/{package.name}", [package, *package.rglob("*")]
    for listing in Path("/var/lib/dpkg/info").glob("*.list"):
        yield f"debian/{listing.stem.partition(':')[0]}", map(Path, listing.read_text().splitlines())
    for log in Path("/var/log").rglob("*.log"):
        yield f"log/{log.name}", [log]


def digest(text):
    return sha256(text.encode()).digest()


def sample(half):
    """Yield the kind, path and text of each file in the "tuning" or "held-out" half. Copies are left out."""
    seen = set()
    for package, paths in sorted(installed_files(), key=lambda entry: entry[0]):
        if (digest(package)[0] % 2 == 0) != (half == "tuning"):
            continue
        paths = sorted(paths, key=lambda path: digest("/".join(path.parts[-2:])))
        for kind, names in KINDS.items():
            chosen = [path for path in paths if names.fullmatch(path.name)]
            for path in filter(Path.is_file, chosen[:FILES_PER_PACKAGE]):
                opener = gzip.open if path.suffix == ".gz" else open
                with opener(path, "rb") as file:
                    text = file.read(MAX_BYTES).decode("utf-8", "replace")
                if text.strip() and digest(text) not in seen:
                    seen.add(digest(text))
                    yield kind, path, text


def changes(text):
    """The type and value of all that `sayso redact` would replace in a file, e-mail addresses aside."""
    found = []

    def note(type, value):
        if type != "EMAIL":
            found.append((type, value))
        return f"[{type}]"

    list(Redactor(treatment=note).document([text]))
    return found


def run():
    counts = defaultdict(list)
    for kind, _, text in sample("held-out"):
        counts[kind].append(len(changes(text)))
    counts["all files"] = [count for kind in KINDS for count in counts[kind]]
    for kind, per_file in counts.items():
        changed = sum(map(bool, per_file)) / len(per_file)
        yield Row(f"{kind} changed, of {len(per_file):,}", f"{changed:.1%} ({sum(per_file):,} values)")


def list_changes(half):
    for _, path, text in sample(half):
        for type, value in dict.fromkeys(changes(text)):
            start = max(text.find(value), 0)
            context = text[max(start - 50, 0) : start + len(value[:60]) + 20]
            print(type, path, repr(value[:60]), repr(context), sep="\t")


if __name__ == "__main__":
    list_changes(sys.argv[1])
