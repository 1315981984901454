"""Writing a survey down as a policy.

Every guess is turned on and marked for review. The result is always a valid policy, and it grants only
the tools that the survey saw.
"""

import os
from collections.abc import Iterator

from sayso.authority.limits import MODEL
from sayso.authority.policy import Policy
from sayso.authority.toml_spelling import toml, toml_key
from sayso.drafting import names
from sayso.drafting.arguments import Pool, path_arguments, rule_lines
from sayso.drafting.content import content_arguments, only_time_would_steer
from sayso.drafting.effects import Guess, guess_effects, has_own_fields
from sayso.drafting.lines import Line, is_fit_to_copy, with_room
from sayso.drafting.survey import Survey, ToolUsage
from sayso.drafting.usual import usual_lines
from sayso.errors import ConfigError

_LEDGER = """\
# A ledger keeps no results, so no field is proposed as trusted. Where your code declares a tool's
# effect, cost or content, delete that line here."""


def draft(survey: Survey, project: str | os.PathLike[str] = ".") -> str:
    """Return the text of a policy. Where there are calls, only the tools that were called are granted.

    Args:
        survey: What the logs and tool lists show.
        project: The folder in which a shell tool may work.
    """
    calls = sum(usage.calls for usage in survey.tools.values())
    used = {name: usage for name, usage in sorted(survey.tools.items()) if usage.calls or not calls}
    fit = {name: usage for name, usage in used.items() if is_fit_to_copy(name)}
    models = [name.removeprefix(MODEL) for name in fit if name.startswith(MODEL) and name != MODEL]
    tools = {name: usage for name, usage in fit.items() if not name.startswith(MODEL)}
    if not tools:
        raise ConfigError("found no tool call that ran, and no tool list, to draft from")

    head = _opening_comments(survey, calls, is_any_left_out=fit != used)
    head.append(Line('ttl = "8h"', "how long a grant lasts"))
    if models:
        head.append(Line(f"models = {toml(models)}", "the models seen"))
    guesses = guess_effects(tools)
    writes = {name: usage for name, usage in tools.items() if guesses[name].effect == "write"}
    sections = [head]
    if calls:
        is_metered = bool(models) or any(_money_argument(name, usage) for name, usage in writes.items())
        sections.append(list(_budget(survey, is_metered)))
    has_shell = any(_command_argument(name, usage) for name, usage in tools.items())
    pool = Pool(writes.values())
    for name, usage in tools.items():
        system_traits = list(_system_traits(name, usage, guesses[name].effect)) if has_shell else []
        traits = system_traits or _traits(name, usage, guesses[name], pool)
        sections.append([_header(name, usage), *traits])
    if has_shell:
        sections.append(_shell_table(project))

    text = "\n\n".join("\n".join(map(str, section)) for section in sections) + "\n"
    Policy.parse(text.encode())  # better an error here than a file that cannot be used
    return text


def _opening_comments(survey: Survey, calls: int, is_any_left_out: bool) -> list[Line]:
    source = f"{calls:,} calls in {survey.runs:,} runs" if calls else "a tool list"
    lines = [
        Line(f'# Drafted from {source}. Each line marked "review" is a guess.'),
        Line("# It grants every tool that it saw, even one used by mistake, and refuses any other."),
    ]
    if survey.from_ledger:
        lines.append(Line(_LEDGER))
    if is_any_left_out:
        lines.append(Line("# Tools whose names hold *, hidden marks or personal data are left out."))
    return lines


def _budget(survey: Survey, is_metered: bool) -> Iterator[Line]:
    why = "for a whole grant; a few times the most in one run"
    yield Line("[budget]")
    yield Line(f"calls = {with_room(survey.most_calls, survey.runs)}", why)
    if survey.most_usd and is_metered:
        yield Line(f"usd = {with_room(survey.most_usd, survey.paying_runs)}", why)


def _header(tool: str, usage: ToolUsage) -> Line:
    header = f"[tools.{toml_key(tool)}]"
    if usage.calls:
        return Line(f"{header:<37}  # {usage.calls:,} call{'s' * (usage.calls != 1)}")
    return Line(header)


def _traits(tool: str, usage: ToolUsage, guess: Guess, pool: Pool) -> Iterator[Line]:
    effect = guess.effect
    yield Line(f"effect = {toml(effect)}", guess.why)
    content = content_arguments(tool, usage, effect)
    if only_time_would_steer(tool, usage, content):
        content = usage.argument_names
    else:
        yield from rule_lines(tool, usage, effect, pool)
    if effect == "write":
        yield from usual_lines(usage, content)
    if effect in ("write", "delete"):
        if content:
            yield Line(
                f"content = {toml(content)}", "these seem not to steer, so untrusted text may shape them"
            )
        if effect == "write" and (path := _money_argument(tool, usage)):
            yield Line(f"cost = {{ usd = {toml(path)} }}", "taken to be dollars")
        if not usage.calls:
            yield Line("approval = true", "a write that was never seen in use")
    if has_own_fields(tool, usage, effect):
        yield Line('trusted = "fields"', "delete this if an outsider can set an id or address in its results")


def _money_argument(tool: str, usage: ToolUsage) -> str | None:
    """Return the path of the amount that a write spends. An edit may well leave its amount out."""
    if not names.EDITS.isdisjoint(names.tool_words(tool)):
        return None
    for path, seen, always in usage.arguments.places():
        if always and seen.given_kinds == {"number"} and seen.low >= 0 and names.is_a_sum(path):
            return path
    return None


def _command_argument(tool: str, usage: ToolUsage) -> str | None:
    """Return the argument that holds a shell command, if the tool is a shell."""
    if names.SHELLS.isdisjoint(names.tool_words(tool)):
        return None
    return next((name for name in usage.argument_names if name in ("command", "cmd")), None)


def _system_traits(tool: str, usage: ToolUsage, effect: str) -> Iterator[Line]:
    """Yield the lines that put a coding agent's shell or file tool under the `[shell]` limits."""
    words = set(names.tool_words(tool))
    paths = list(path_arguments(usage))
    if command := _command_argument(tool, usage):
        judged = [command]
        yield Line(f"shell = {toml(command)}", "a shell command, judged by [shell]")
    elif words == {"apply", "patch"} and len(usage.argument_names) == 1:
        judged = usage.argument_names
        yield Line(f"patch = {toml(judged[0])}", "a patch, judged by [shell]")
    elif len(paths) == 1 and (action := _file_action(words, effect)):
        judged = paths
        yield Line(f"files = {{ {toml_key(paths[0])} = {toml(action)} }}", "a path, judged by [shell]")
    else:
        return
    others = [name for name in usage.argument_names if name not in judged]
    folders = [name for name in others if name in ("workdir", "cwd") or name in paths]
    if folders:
        yield Line(f"workdir = {toml(folders[0])}", "where relative paths start")
    if effect == "read" and not command:
        yield Line('effect = "read"', "guessed from its name")
    elif content := [
        name for name in others if name not in folders and "dangerously" not in names.words(name)
    ]:
        yield Line(f"content = {toml(content)}", "these seem not to steer, so untrusted text may shape them")


def _file_action(words: set[str], effect: str) -> str | None:
    if effect == "read":
        return "read" if "read" in words else "read_tree"
    if effect == "delete":
        return "delete"
    if words & names.EDITS:
        return "edit"
    return "write" if "write" in words else None


def _shell_table(project: str | os.PathLike[str]) -> list[Line]:
    from sayso.shell import coding_template  # only here, since it loads a parser

    limits = coding_template(project).partition("\n[shell]\n")[2]
    return [Line("[shell]", "`project` is the folder that --project names"), Line(limits.rstrip())]
