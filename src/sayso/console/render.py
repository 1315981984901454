"""Templates. Whatever they print stays text, and a character that does not show is spelled out."""

import json
import re
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape

from sayso.audit.views import call_text, headline, user_label
from sayso.authority.times import instant
from sayso.console import words
from sayso.recording.encoding import encode
from sayso.wire import printable


def _spell_out(match: re.Match[str]) -> str:
    shows = match[0].isprintable() and printable(match[0]) == match[0]
    return match[0] if shows else f"<mark>U+{ord(match[0]):04X}</mark>"


def visible(value: object) -> Markup:
    """Escape a value, and mark its hidden characters. Every value in a template passes through here."""
    if isinstance(value, Markup):
        return value
    return Markup(re.sub(r"[^\n -~]", _spell_out, str(escape("" if value is None else value))))


def _exact(value: object, in_ascii: bool = False) -> str:
    """JSON, so that "80" and 80 differ, with a real line break after each escaped one."""
    text = msgspec.json.format(encode(value), indent=2).decode()
    if in_ascii:
        text = re.sub(r"[^\x00-\x7f]+", lambda match: json.dumps(match[0])[1:-1], text)
    return re.sub(r"\\.", lambda match: "\\n\n" if match[0] == "\\n" else match[0], text)


def _linked(text: str) -> Markup:
    link = r'<a href="entry?at=\1">\g<0></a>'
    return Markup(re.sub(r"(?<!no )\bentry (\d{1,15})\b", link, str(visible(text))))


def _when(moment: float | str, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(instant(moment, "a time"), UTC).strftime(form)


def _without(asked: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in asked.items() if name not in names}


def asset(name: str) -> str:
    """The text of the style sheet or the script."""
    return (files(__package__) / "templates" / name).read_text("utf-8")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "call": call_text,
        "count": "{:,}".format,
        "counted": words.counted,
        "exact": _exact,
        "headline": headline,
        "label": words.label,
        "linked": _linked,
        "tone": words.tone,
        "user_label": user_label,
        "when": _when,
        "without": _without,
    }
    environment.globals |= {"TITLES": words.PAGE_TITLES, "DECISIONS": words.DECISIONS, "KINDS": words.KINDS}
    return environment


def render(template: str, /, **values: Any) -> str:
    """A whole page as HTML."""
    return _environment().get_template(f"{template}.html").render(values)
