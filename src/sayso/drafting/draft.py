"""Writing a survey down as a policy."""

import json
import posixpath
import re
from collections.abc import Iterator
from decimal import ROUND_UP, Context, Decimal
from pathlib import Path
from typing import Any, NamedTuple

from sayso.authority.amounts import ZERO, spell
from sayso.authority.limits import MODEL
from sayso.authority.policy import Policy
from sayso.drafting import names
from sayso.drafting.survey import MAX_CHOICES, Survey, Usage, Values
from sayso.errors import ConfigError
from sayso.pipeline import MAX_NAME
from sayso.sanitize import find_sensitive

Lists = dict[str, set[frozenset[str]]]  # the enumerations that writes take, by argument
_HEADROOM = Context(prec=1, rounding=ROUND_UP)
_CALLS_PER_CHOICE = 5  # an id is new in most calls; a choice comes up again and again
_LEDGER = """\
# A ledger keeps no results, so no field is proposed as trusted. Where your code declares a tool's
# effect, cost or content, delete that line here."""


class Line(NamedTuple):
    text: str
    doubt: str = ""

    def __str__(self) -> str:
        return f"{self.text:<37}  # review: {self.doubt}" if self.doubt else self.text


def _toml(value: Any) -> str:
    """For printable text, booleans and lists of them, JSON is TOML."""
    return json.dumps(value, ensure_ascii=False)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _fit_to_copy(text: Any, pattern: str = r"[^*]+") -> bool:
    is_plain = type(text) is str and text.isprintable() and re.fullmatch(pattern, text)
    return bool(is_plain) and len(text) <= MAX_NAME and not find_sensitive(text)


def _roomy(seen: Decimal | int) -> str:
    """Twice as much, rounded up to one digit: under four times what was seen."""
    return spell(_HEADROOM.multiply(seen, 2))


def _folder(common: str) -> str:
    """The folder up to its first part that might be personal, such as another user's home."""
    common = posixpath.dirname(common) if posixpath.splitext(common)[1] else common
    if Path(common).is_relative_to(Path.home()):
        common = str("~" / Path(common).relative_to(Path.home()))
    if common.startswith(("/home", "/Users", "..")) or re.match("~[^/]", common):
        return ""
    parts = common.split("/")
    kept = next((n for n, part in enumerate(parts) if not _fit_to_copy(part, r"~|[\w .-]*")), len(parts))
    return "/".join(parts[:kept]).rstrip("/")


def _enumeration(path: str, values: Values) -> set[str]:
    """The words that were passed, if they look like choices and not like ids, people or secrets."""
    choices, is_setting = values.choices, names.ends_in(path, names.SETTING)
    if not is_setting and (
        names.is_particular(path) or len(choices) == 1 or names.ends_in(path, names.PROSE)
    ):
        return set()
    word = r"[A-Za-z_-]{1,24}" if is_setting else r"[a-z_-]{1,24}"
    is_few = len(choices) <= min(MAX_CHOICES, choices.total() // _CALLS_PER_CHOICE)
    recur = is_few and all(count > 1 and _fit_to_copy(choice, word) for choice, count in choices.items())
    return set(choices) if recur and values.kinds.keys() <= {"word", "NoneType"} else set()


def _observed(path: str, values: Values, lists: Lists) -> Line | None:
    """A constraint that passes what was seen."""
    kinds, choices = values.kinds.keys() - {"NoneType"}, values.choices
    if "number" in kinds:
        if not names.ends_in(path, names.QUANTITY) and (names.is_particular(path) or values.low >= 1000):
            return None
        # A count of up to 2 says little about the next, so it gets more room.
        most = Decimal("2.5") if values.high <= 0 or values.high in (1, 2) else values.high
        low, high = _roomy(min(values.low, ZERO)), _roomy(most)
        return Line(f"{{ min = {low}, max = {high} }}", "a few times the largest seen")
    if kinds == {"bool"}:
        return Line(f"{{ one_of = {_toml(sorted(choices))} }}", "the values seen")
    if kinds == {"url"} and len(choices) <= MAX_CHOICES:
        entry = r"(?a)([a-z][a-z0-9+.-]*://)?[\w-]+(\.[\w-]+)*(:\d{1,5})?"
        hosts = {host.lower() for host in choices if _fit_to_copy(host, entry)}
        return Line(f"{{ hosts = {_toml(sorted(hosts))} }}", "the hosts seen, less IP addresses")
    is_path = names.ends_in(path, names.PATH) and kinds <= {"word", "prose"}
    is_path |= (
        kinds == {"word"} and not names.is_particular(path) and (values.folder or "").startswith(("/", "~/"))
    )
    if is_path and (folder := _folder(values.folder or "")):
        return Line(f"{{ under = {_toml(folder)} }}", "the folder that holds every path seen")
    if own := _enumeration(path, values):
        # Writes that take some of the same words under one name most likely take the same list.
        pooled = own.union(*(other for other in lists.get(path, ()) if other & own))
        doubt = "the values seen" if pooled == own else "the values seen, here and in other writes"
        return Line(f"{{ one_of = {_toml(sorted(pooled))} }}", doubt)
    return None


def _declared(name: str, schema: dict[str, Any]) -> Line | None:
    """A constraint from a server's own description of an argument."""
    listed = schema.get("enum")
    if type(listed) is not list or names.ends_in(name, names.PARTICULAR):
        return None
    is_fit = all(_fit_to_copy(choice, r"[\w.-]{1,40}") for choice in listed)
    return Line(f"{{ one_of = {_toml(listed)} }}", "the server's own list") if is_fit else None


def _arguments(usage: Usage, lists: Lists) -> Iterator[Line]:
    required = usage.listed.input_schema.required if usage.listed else []
    rules = {
        name: (_declared(name, schema), name in required or schema.get("default") is not None)
        for name, schema in usage.properties.items()
        if names.is_field(name) and not usage.calls
    }
    for path, values, always in usage.arguments.places():
        # In one or two calls, a nested key cannot be told from a person's name.
        if "." not in path.removesuffix(".*") or usage.calls > 2 or names.ends_in(path, names.QUANTITY):
            is_uniform = len(values.kinds) == 1 or values.kinds.keys() == {"word", "prose"}
            rules[path] = _observed(path, values, lists), always and is_uniform
    for path, (rule, always) in rules.items():
        is_list = usage.properties.get(path, {}).get("type") == "array"
        key = f"args.{_key(path + '.*' * is_list)}"
        if rule and always:
            yield Line(f"{key} = {rule.text}", rule.doubt)
        elif rule:
            yield Line(f"# {key} = {rule.text}", "would refuse calls that omit it or vary its type")
        elif f"{path}.*" in rules:
            continue
        elif names.ends_in(path, names.MONEY):
            yield Line(f"# {key} = {{ min = 0, max = 0 }}", "no number was seen, so any amount passes")
        elif names.ends_in(path, names.PATH):
            yield Line(f'# {key} = {{ under = "/a/folder" }}', "any path passes until you name one")
        elif names.ends_in(path, names.URL):
            yield Line(f'# {key} = {{ hosts = ["example.com"] }}', "any host passes until you name one")


def _is_open_world(usage: Usage) -> bool:
    """Whether it takes a URL, or its server says that it reaches outside."""
    takes_url = any(names.ends_in(name, names.URL) for name in (*usage.properties, *usage.arguments.members))
    takes_url |= any("url" in values.kinds for _, values, _ in usage.arguments.places())
    return takes_url or bool(usage.hints.get("openWorldHint"))


def _why_a_read(tool: str, usage: Usage) -> str:
    hints = usage.hints
    if _is_open_world(usage) or hints.get("destructiveHint"):
        return ""
    if "readOnlyHint" in hints:
        return "only the server says so" if hints["readOnlyHint"] is True else ""
    return "guessed from its name" if names.sounds_like_a_read(tool) else ""


def _write_traits(tool: str, usage: Usage) -> Iterator[Line]:
    places = list(usage.arguments.places())
    prose = [path for path, seen, _ in places if "." not in path and 2 * seen.kinds["prose"] > usage.calls]
    prose += [name for name, each in usage.properties.items() if each.get("type") == "string" and not places]
    content = [name for name in prose if names.is_field(name) and names.ends_in(name, names.PROSE)]
    if content and names.RUNS_TEXT.isdisjoint(names.words(tool)):
        yield Line(f"content = {_toml(content)}", "free text, which untrusted content may shape")
    for path, seen, always in places if not names.sounds_like_a_read(tool) else ():
        if always and seen.kinds.keys() == {"number"} and seen.low >= 0 and names.ends_in(path, names.MONEY):
            yield Line(f"cost = {{ usd = {_toml(path)} }}", "taken to be dollars")
            break
    if not usage.calls:
        yield Line("approval = true", "a write that was never seen in use")


def _table(tool: str, usage: Usage, lists: Lists) -> Iterator[Line]:
    why, used = _why_a_read(tool, usage), f"{usage.calls:,} call{'s' * (usage.calls != 1)}"
    yield Line(f"[tools.{_key(tool)}]", "" if why or not usage.calls else f"a write, seen in {used}")
    yield from _arguments(usage, lists)
    yield from [Line('effect = "read"', why)] if why else _write_traits(tool, usage)
    # Logs cannot show who wrote a field, so only a human turns this on.
    fields = sorted(path for path in usage.passed_on if usage.is_token[path] and path[-1:] not in "*")
    if fields and (why or not (_is_open_world(usage) or names.reaches_outside(tool))):
        yield Line(f"# trusted = {_toml(fields)}", "writes used these; turn on if no outsider sets them")


def draft(survey: Survey) -> str:
    """Where there are calls, only the tools that were called are granted."""
    calls = sum(usage.calls for usage in survey.tools.values())
    used = {name: usage for name, usage in sorted(survey.tools.items()) if usage.calls or not calls}
    fit = {name: usage for name, usage in used.items() if _fit_to_copy(name)}
    models = [name.removeprefix(MODEL) for name in fit if name.startswith(MODEL) and name != MODEL]
    lists: Lists = {}
    for usage in (usage for name, usage in fit.items() if not _why_a_read(name, usage)):
        for path, values, _ in usage.arguments.places():
            lists.setdefault(path, set()).add(frozenset(_enumeration(path, values)))
    tables = [[*_table(name, usage, lists)] for name, usage in fit.items() if not name.startswith(MODEL)]
    if not tables:
        raise ConfigError("found no tool call that ran, and no tool list, to draft from")
    source = f"{calls:,} calls in {survey.runs:,} runs" if calls else "a tool list"
    lines = [
        Line(f'# Drafted from {source}. Each line marked "review" is a guess.'),
        Line("# It grants every tool that it saw, even one used by mistake, and refuses any other."),
        *[Line(_LEDGER)] * survey.from_ledger,
        *[Line("# Tools whose names hold *, hidden marks or personal data are left out.")] * (fit != used),
        Line('ttl = "8h"', "how long a grant lasts"),
        *[Line(f"models = {_toml(models)}", "the models seen")] * bool(models),
    ]
    if calls:
        why = "for a whole grant; about twice the most in one run"
        lines += [Line("\n[budget]"), Line(f"calls = {_roomy(survey.most_calls)}", why)]
        if survey.most_usd and (models or any(line.text[:4] == "cost" for t in tables for line in t)):
            lines.append(Line(f"usd = {_roomy(survey.most_usd)}", why))
    text = "\n\n".join("\n".join(map(str, table)) for table in (lines, *tables)) + "\n"
    Policy.parse(text.encode())  # better an error here than a file that cannot be used
    return text
