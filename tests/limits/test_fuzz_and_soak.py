import json
import random
import subprocess
import sys
from contextlib import suppress

import pytest

from benchmarks.fuzz_mutations import reshaped
from benchmarks.fuzz_targets import TARGETS
from sayso import TrustError
from tests.support import PROJECT


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_takes_its_seeds_and_answers_their_variations(name):
    (parse, seeds), chance = TARGETS[name], random.Random(1)
    for seed in seeds:
        parse(seed)
        variations = [seed[: chance.randrange(len(seed))]]
        with suppress(json.JSONDecodeError, UnicodeError, IndexError):  # it has no members to change
            variations += [reshaped(seed, chance) for _ in range(10)]
        for data in variations:
            with suppress(TrustError):
                parse(data)


def test_a_short_soak_keeps_its_accounts():
    command = [sys.executable, "-m", "benchmarks.soak", "4"]  # it forks, which a test process must not
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "'pay'" in done.stdout
