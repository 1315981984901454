"""Memory that a library keeps outside Python, where tracemalloc cannot see it."""

import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.sanitize import adjoining

# Prints by how many bytes the process grows while it redacts ids that it has never seen.
REDACT_FRESH_IDS = """
import mmap, pathlib, random
from sayso.sanitize import Redactor

def resident():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

redactor, chance = Redactor(), random.Random(1)
redactor.text("order 1")
before = resident()
for _ in range(20_000):
    redactor.text(chance.randbytes(8).hex() + " " + "".join(chance.choices("abcdefghijklmnop", k=16)))
print(resident() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_fresh_ids_teach_the_redactors_automaton_few_states():
    done = subprocess.run([sys.executable, "-c", REDACT_FRESH_IDS], capture_output=True, check=True)
    assert int(done.stdout) < 10_000_000


@given(st.from_regex(re.compile(adjoining.CLOSER_HINT, re.ASCII), fullmatch=True))
def test_the_cheap_hint_of_adjoining_numbers_misses_nothing_that_the_closer_one_finds(text):
    assert re.search(adjoining.HINT, text)
