"""Understand a shell command or a file edit as effects, and judge the effects against limits.

Commands are only parsed, never run. What cannot be understood is the effect `unknown`, which is held.
"""

from sayso.shell.code import names_secret
from sayso.shell.effects import Effect
from sayso.shell.files import effects_of_file, effects_of_patch
from sayso.shell.judging import ShellFinding, judge
from sayso.shell.places import credential_places
from sayso.shell.statements import effects_of
from sayso.shell.summary import CommandSummary, summarise
from sayso.shell.template import coding_template

__all__ = [
    "CommandSummary",
    "Effect",
    "ShellFinding",
    "coding_template",
    "credential_places",
    "effects_of",
    "effects_of_file",
    "effects_of_patch",
    "judge",
    "names_secret",
    "summarise",
]
