import doctest

import pytest

from sayso import sanitize
from sayso.sanitize import logs, redactor, treatments


@pytest.mark.parametrize("module", [sanitize, redactor, treatments, logs], ids=lambda module: module.__name__)
def test_the_examples_in_docstrings_run(module):
    results = doctest.testmod(module)
    assert results.attempted > 0
    assert results.failed == 0
