"""Separating what a server said from the protocol's framing around it, so that it can be screened.

All text that a model might read is included, even keys and textual base64. Where a result says a thing twice,
as text and as structured data, it is screened once and both copies change alike.
"""

import binascii
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from sayso import pipeline, wire
from sayso.authority.call import mapped
from sayso.authority.traits import Traits
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.guard.run import Run
from sayso.mcp.messages import Json
from sayso.pipeline import Tool
from sayso.recording.encoding import encode

_CONTAINERS = frozenset(
    {"content", "contents", "messages", "resource", "result", "error", "task", "tasks", "annotations"}
    | {"audience", "_meta", "resources", "resourceTemplates", "prompts", "arguments", "icons"}
)
_LABELS = frozenset(
    {"type", "mimeType", "role", "audience", "resultType", "cacheScope", "status", "taskId", "progressToken"}
    | {"createdAt", "lastUpdatedAt", "lastModified"}
)
# For the client program, and never for its model.
_HANDLES = frozenset({"nextCursor", "requestState", "inputRequests"})
_LABEL = re.compile(r"[\w./+:-]{0,100}(?:; ?charset=[\w-]{1,20})?", re.ASCII)
_TEXTUAL = re.compile(r"text/|application/(?:[\w.-]+\+)?(?:json|xml|yaml)", re.IGNORECASE)

Path = tuple[str | int, ...]


class Withheld(Exception):
    """Nothing of an answer can be passed on. The exception's text is sent in its place."""


def screened(
    guard: Guard, source: str, value: Any, addressed: bool, redact: bool = False, reader: Run | None = None
) -> tuple[Any, list[Json]]:
    """Screen a value that answers no call. Returns what is left of it, and the findings.

    `addressed` marks text that is meant to instruct the model, such as a prompt. If text is flagged but left
    in place, later writes of the run `reader` doubt the values in it.
    """
    tool = Tool(source, Traits(redact=redact))
    return pipeline.screen_content(
        guard.state, tool, value, "user" if addressed else "tool", reader.state if reader else None
    )


class Content:
    """What one message says. `value` holds each thing once, and `replace` writes a changed value back."""

    def __init__(self, body: Json) -> None:
        self.media: dict[str, str] = {}  # base64 that no screen can read, with a name to stand in for it
        # Each text as its holder, its key there, the text, and whether it was in base64.
        self._texts: list[tuple[Any, Any, str, bool]] = []
        # Each piece of data as its holder, its key there, and whether the key is screened too.
        self._data: list[tuple[Any, Any, bool]] = []
        self._walk(body)
        self._data.sort(key=lambda place: place[1] != "structuredContent")
        data = [{key: holder[key]} if with_key else holder[key] for holder, key, with_key in self._data]
        data = _swapped(data, self.media)
        texts = [text for _, _, text, _ in self._texts]
        self._copies = _copies(texts, data[0]) if data else {}
        self._own = [text for text in dict.fromkeys(texts) if text not in self._copies]
        parts = data + self._own
        self._is_single = len(parts) == 1
        self.value: Any = parts[0] if self._is_single else parts or None

    def replace(self, value: Any) -> bool:
        """Write the screened value back into the message, and return whether anything changed.

        Raises `Withheld` if the screen withheld all of it, so that it no longer has its shape.
        """
        if value is self.value or value == self.value:
            return False
        if type(value) is not type(self.value):
            raise Withheld(value)
        parts = [value] if self._is_single else value
        data = _swapped(parts[: len(self._data)], {name: media for media, name in self.media.items()})
        for (holder, key, with_key), new in zip(self._data, data, strict=True):
            if with_key:
                del holder[key]
            holder.update(new if with_key else {key: new})
        texts = dict(zip(self._own, parts[len(data) :], strict=True))
        for holder, key, old, is_blob in self._texts:
            new = texts[old] if old in texts else _at(data[0], self._copies[old])
            if new != (old if type(new) is str else _parsed(old)):
                text = new if type(new) is str else encode(new).decode()
                holder[key] = _base64(text) if is_blob else text
        return True

    def _walk(self, holder: Any, name: str = "") -> None:
        members = holder.items() if type(holder) is dict else enumerate(holder)
        for key, value in members:
            label = key if type(key) is str else name
            kind = type(value)
            if label in _HANDLES or (name == "_meta" and label.startswith("io.modelcontextprotocol/")):
                continue
            if not _LABEL.fullmatch(label):  # an unusual key may itself hold an injection
                self._data.append((holder, key, True))
            elif kind is str:
                if value and not (label in _LABELS and _LABEL.fullmatch(value)):
                    self._add_text(holder, key, value)
            elif kind is dict or kind is list:
                if label in _CONTAINERS:
                    self._walk(value, label)
                elif value:
                    self._data.append((holder, key, False))

    def _add_text(self, holder: Any, key: Any, text: str) -> None:
        is_blob = False
        if key == "blob" or (key == "data" and holder.get("type") in ("image", "audio")):
            with suppress(ValueError):  # what is not base64 is text
                data = binascii.a2b_base64(text, strict_mode=True)
                if not _TEXTUAL.match(str(holder.get("mimeType"))):
                    self.media.setdefault(text, f"media{len(self.media)}")
                    return
                text = data.decode(errors="replace")
                is_blob = True
        self._texts.append((holder, key, text, is_blob))


def _copies(texts: list[str], data: Any) -> dict[str, Path]:
    """Find the texts that repeat a part of the structured result, each with the path of that part."""
    fields = data.items() if type(data) is dict else ()
    found: dict[str, Path] = {member: (key,) for key, member in fields if type(member) is str}
    for number, text in enumerate(texts):
        said = None if text in found else _parsed(text)
        if said is None:
            continue
        # Python's SDK wraps a list in `result`, and sends each of its items as a text.
        for path in ((), ("result",), ("result", number)):
            if _at(data, path) == said:
                found.setdefault(text, path)
    return found


def _parsed(text: str) -> Any:
    """Return the data in a text that is a JSON object or array, or else the text."""
    with suppress(ConfigError, ArithmeticError):
        return wire.loads(text, "a result", parse_float=Decimal) if text[:1] in ("{", "[") else text
    return text


def _at(data: Any, path: Path) -> Any:
    """Return the data at a path, or as far along the path as the data goes."""
    with suppress(LookupError, TypeError):
        for step in path:
            data = data if type(data) is str else data[step]
    return data


def _base64(text: str) -> str:
    return binascii.b2a_base64(text.encode(errors="replace"), newline=False).decode()


def _swapped(value: Any, names: dict[str, str]) -> Any:
    """Return a copy in which each text that is a key of `names` is replaced by its value."""
    if not names:
        return value
    return mapped(value, lambda leaf: names.get(leaf, leaf) if type(leaf) is str else leaf)
