"""Fuzz the parsers with atheris: `python -m benchmarks.fuzz [SECONDS] [TARGET...]`.

Each target runs in a process of its own, from its seeds. An input must give a result or one of sayso's
errors, within the caps on time and memory. One that does not is kept in .fuzz/, and is tried first next time.
"""

import hashlib
import os
import random
import re
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks.fuzz_mutations import reshaped
from benchmarks.harness import PROJECT

FOUND = PROJECT / ".fuzz"
CAPS = ["-timeout=5", "-rss_limit_mb=1024", "-max_len=16384"]


def fuzz(name, seconds, folder):
    import atheris

    with atheris.instrument_imports(include=["sayso"]):
        from benchmarks.fuzz_targets import TARGETS, attempt

    def mutate(data, most, seed):
        chance = random.Random(seed)
        try:
            return reshaped(data, chance)[:most] if chance.random() < 0.6 else atheris.Mutate(data, most)
        except (ValueError, IndexError, RecursionError):
            return atheris.Mutate(data, most)

    def test(data):
        try:
            attempt(name, data)
        except Exception as error:  # carry on, and keep one input for each place that fails
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "sayso" in frame.filename]
            place = f"{Path(ours[-1].filename).name}:{ours[-1].lineno}" if ours else "the target"
            if (fault := f"{type(error).__name__} at {place}") not in faults:
                faults.add(fault)
                kept = FOUND / f"{name}-{hashlib.sha256(fault.encode()).hexdigest()[:8]}"
                kept.write_bytes(data)
                print(f"FAULT {kept.name}: {fault}: {str(error)!a:.200}", flush=True)

    faults, corpus = set(), Path(folder, "corpus")
    corpus.mkdir()
    for number, seed in enumerate([*TARGETS[name].seeds, *map(Path.read_bytes, FOUND.glob(f"{name}-*"))]):
        (corpus / str(number)).write_bytes(seed)
    os.chdir(folder)
    options = [f"-max_total_time={seconds}", f"-artifact_prefix={FOUND}/{name}-", *CAPS]
    atheris.Setup([name, str(corpus), *options], test, custom_mutator=mutate)
    atheris.Fuzz()


def main(seconds="30", *names):
    from benchmarks.fuzz_targets import TARGETS

    FOUND.mkdir(exist_ok=True)
    failed = False
    for name in names or TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            code = f"from benchmarks.fuzz import fuzz; fuzz({name!r}, {int(seconds)}, {folder!r})"
            settings = {"SAYSO_HOME": f"{folder}/home", "TMPDIR": folder}  # and none of the developer's
            done = subprocess.run(
                [sys.executable, "-c", code], cwd=PROJECT, env=settings, capture_output=True, errors="replace"
            )
        runs = re.search(r"Done (\d+) runs", done.stderr)
        print(f"{name}: {int(runs[1]):,} inputs" if runs else f"{name} stopped:\n{done.stderr[-3000:]}")
        print(done.stdout, end="", flush=True)
        failed |= bool(done.returncode) or "FAULT" in done.stdout
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
