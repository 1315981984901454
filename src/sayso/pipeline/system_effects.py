"""Part of step 2: reading a shell command, a patch or a file tool's path as effects, and judging those.

Every link that has `shell` limits judges every such call. A command is only parsed here, never run.
"""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from sayso.authority.refusals import Need, Refusal
from sayso.authority.rules import Layer, Rules
from sayso.authority.shell_limits import ShellLimits
from sayso.pipeline.request import CallRequest
from sayso.pipeline.run_state import RunState

if TYPE_CHECKING:
    from sayso.shell import Effect


class SystemVerdict(NamedTuple):
    """What the `shell` limits make of a call."""

    refusal: Refusal | None = None
    needs: tuple[Need, ...] = ()


def judged_arguments(request: CallRequest, rules: Rules) -> frozenset[str]:
    """The arguments that `shell` limits confine, which therefore need no trusted source."""
    traits = request.tool.traits
    if not (traits.uses_system and any(layer.vouches and layer.limits.shell for layer in rules.layers)):
        return frozenset()
    return frozenset(filter(None, (traits.shell, traits.patch, traits.workdir, *(traits.files or ()))))


def judge_effects(request: CallRequest, run: RunState, rules: Rules) -> SystemVerdict:
    """Judge a call's effects by each link's `shell` limits, and the hosts that it reaches by `hosts`."""
    from sayso.shell import judge

    needs: list[Need] = []
    for layer, limits in _shell_limits(rules):
        effects = list(_effects(request, limits))
        if refusal := _host_refusal(request, rules, effects):
            return SystemVerdict(refusal)
        for finding in judge(effects, limits, run.protected.places):
            if finding.outcome == "refuse":
                code = "protected" if finding.rule == "shell.protected" else "shell"
                refusal = request.refusal(code, finding.reason)
                return SystemVerdict(refusal._replace(link=layer.link, rule=finding.rule))
            needs.append(Need(finding.reason, (*layer.superiors, *rules.approvers), rule=finding.rule))
    return SystemVerdict(None, tuple(needs))


def _shell_limits(rules: Rules) -> Iterator[tuple[Layer, ShellLimits]]:
    """Each link's limits, without repeats: the root often signs the guard's own policy."""
    seen = []
    for layer in rules.layers:
        if layer.limits.shell and layer.limits.shell not in seen:
            seen.append(layer.limits.shell)
            yield layer, layer.limits.shell


def _effects(request: CallRequest, limits: ShellLimits) -> Iterator["Effect"]:
    from sayso.shell import Effect, effects_of, effects_of_file, effects_of_patch

    traits = request.tool.traits
    arguments = request.call.arguments
    folder = _starting_folder(request, limits)
    for name in filter(None, (traits.shell, traits.patch)):
        text = arguments.get(name)
        if type(text) is not str:
            yield Effect("unknown", f"{name}, which is missing or is not text")
        elif name == traits.shell:
            yield from effects_of(text, folder, programs=limits.programs)
        else:
            yield from effects_of_patch(text, folder)
    for name, action in (traits.files or {}).items():
        given = arguments.get(name)
        if given is None and action == "read_tree":  # a search with no path looks where it starts
            given = "."
        for path in given if type(given) is list else [given]:
            if type(path) is str:
                yield from effects_of_file(action, path, folder)
            else:
                yield Effect("unknown", f"{name}, which is missing or is not a path")


def _starting_folder(request: CallRequest, limits: ShellLimits) -> str | None:
    """Where relative paths start, or None if that is not known. By default it is the project."""
    start = limits.project if request.workdir is None else request.workdir
    name = request.tool.traits.workdir
    given = request.call.arguments.get(name) if name else None
    if given is None:
        return start or None
    if type(given) is not str or given.startswith("~"):
        return None
    folder = os.path.join(start, given)
    return folder if folder.startswith("/") else None


def _host_refusal(request: CallRequest, rules: Rules, effects: list["Effect"]) -> Refusal | None:
    for effect in effects:
        if effect.action in ("download", "send"):
            doing = f"{request.tool.name} to reach {effect.target or 'an unknown host'}"
            if refusal := rules.url_refusal(effect.target, doing):
                return refusal
    return None
