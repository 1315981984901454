"""Understand a shell command or a file edit as effects, and judge the effects against limits.

Commands are only parsed, never run. What cannot be understood is the effect `unknown`, which is held.
"""

from sayso.shell.effects import Effect
from sayso.shell.files import effects_of_file, effects_of_patch
from sayso.shell.judging import Finding, judge
from sayso.shell.statements import effects_of
from sayso.shell.template import coding_template

__all__ = [
    "Effect", "Finding", "coding_template", "effects_of", "effects_of_file", "effects_of_patch", "judge",
]  # fmt: skip
