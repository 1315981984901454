import importlib.metadata
import re
import subprocess
import sys

from packaging.requirements import Requirement

import sayso
from sayso.cli import COMMANDS
from tests.support import PROJECT
from tests.support import sayso as run_command


def test_the_public_names_are_those_that_the_manual_lists():
    table = (PROJECT / "docs" / "api.md").read_text().partition("| names |")[2].partition("## Guard")[0]
    assert sorted(sayso.__all__) == sorted(re.findall(r"`(\w+)`", table))
    assert all(getattr(sayso, name) for name in sayso.__all__)


def test_every_command_has_help_and_a_line_in_the_manual():
    manual = (PROJECT / "docs" / "commands.md").read_text()
    for name in COMMANDS:
        assert "Usage:" in run_command(name, "--help").stdout
        assert re.search(rf"`{name}[` ]", manual)


def test_importing_loads_little_and_touches_nothing(home):
    code = (
        "import sys; hooks = list(sys.meta_path); import sayso; print(hooks == sys.meta_path, *sys.modules)"
    )
    unpatched, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert unpatched == "True"
    assert sorted(name for name in modules if name.startswith("sayso")) == ["sayso", "sayso.errors"]
    assert not home.exists()


def test_the_base_install_has_at_most_eighteen_packages():
    found, waiting = set(), [Requirement("sayso")]
    for wanted in waiting:
        found.add(wanted.name.lower())
        for each in map(Requirement, importlib.metadata.requires(wanted.name) or ()):
            if not each.marker or any(
                each.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)
            ):
                waiting.append(each)
    assert len(found) <= 18, sorted(found)
