"""Who said what in a request to the gateway.

Only words from the user or the operator are trusted. Clients also put files, commands' output and summaries
in the user's role. Those are untrusted wherever the client's framing shows them, and so is any message that
cannot be read.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from sayso.llm.vocabulary import CONVERSATION_FIELDS, SETUP_TYPES
from sayso.replay.events import Called, Returned, Said, events_of

_ATTACHMENT = "an attachment in the user's message"


class Excerpt(NamedTuple):
    """A piece of a conversation."""

    content: Any
    source: str | None = None  # where untrusted content came from; None for trusted words
    call: Called | None = None  # the call that it answers, if it is a result and no error


class _Framing(NamedTuple):
    opening: re.Pattern[str]
    closing: str | None  # None if the content runs to the end of the text


def _line(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^[ \t]{{0,16}}(?:<system-reminder>)?(?:{pattern})", re.MULTILINE)


# Elements in which clients and prompt templates wrap what the user did not type.
_ELEMENTS = (
    "attachment", "attachments", "attached_files", "document", "documents", "file", "file_content",
    "folder_content", "url_content", "bash-stdout", "mcp-resource", "task-notification",
    "subagent_notification", "user_shell_command",
)  # fmt: skip
_REFERENCED_FILES = "--- Content from referenced files ---"
_FRAMINGS = (
    *(_Framing(_line(rf"<{name}[\s>]"), f"</{name}>") for name in _ELEMENTS),
    # Claude Code: a file that is mentioned with @, and lines that are selected in an editor.
    _Framing(
        _line(r"Result of calling the \S{1,200} tool|The user selected the lines "), "</system-reminder>"
    ),
    _Framing(_line(_REFERENCED_FILES), "--- End of content ---"),
    # A model wrote these summaries from the earlier turns, tools' results included.
    _Framing(_line("This session is being continued from a previous conversation"), None),
    _Framing(_line("Another language model started to solve this problem"), None),
)
_ANY_OPENING = _line("<|Result of calling|The user selected|--- Content|This session is|Another language")
# OpenCode sends this as one part of a message, and the file as the next.
_READ_ANNOUNCEMENT = "Called the Read tool with the following input"


def passages_of(request: dict[str, Any]) -> Iterator[Excerpt]:
    """Split the conversation in a request into trusted and untrusted passages."""
    calls: dict[str | None, Called] = {}  # by id, those that wait for their results
    for name in CONVERSATION_FIELDS:
        value = request.get(name)
        if not value:
            continue
        if name in ("system", "instructions"):
            yield from _passages({"role": "system", "content": value}, calls, may_attach=False)
        elif not isinstance(value, list):
            yield from _passages({"role": "user", "content": value}, calls, may_attach=True)
        else:
            # The operator's opening prompt often describes the framings, so it is not searched for them.
            may_attach = False
            for message in value:
                may_attach |= isinstance(message, dict) and str(message.get("role")).lower() == "user"
                yield from _passages(message, calls, may_attach=may_attach)


def _type_of(item: Any) -> str:
    return str(item.get("type")) if isinstance(item, dict) else ""


def _passages(message: Any, calls: dict[str | None, Called], *, may_attach: bool) -> Iterator[Excerpt]:
    if _type_of(message) in SETUP_TYPES:
        return
    blocks = [message]
    if isinstance(message, dict) and isinstance(message.get("content"), list):
        content = [block for block in message["content"] if _type_of(block) not in SETUP_TYPES]
        message = {**message, "content": content}
        blocks += content
    for block in blocks:
        if _type_of(block) == "compaction":
            yield Excerpt(block.get("content") or "", "a summary of earlier turns")
    try:
        events = events_of(message)
    except ValueError:
        yield Excerpt(message, "a message that cannot be read")
        return
    previous = ""
    in_referenced_files = False  # they come as several parts, which run to the end of the message
    for event in events:
        if isinstance(event, Called):
            calls[event.id] = event
        elif isinstance(event, Returned) and event.content:
            call = calls.pop(event.id, None)
            yield Excerpt(
                event.content, "a tool's result in the conversation", None if event.failed else call
            )
        elif isinstance(event, Said):
            if not may_attach:
                yield Excerpt(event.text)
            elif in_referenced_files or previous.startswith(_READ_ANNOUNCEMENT):
                yield Excerpt(event.text, _ATTACHMENT)
            else:
                yield from _split_off_attachments(event.text)
            in_referenced_files |= event.text.strip() == _REFERENCED_FILES
            previous = event.text


def _split_off_attachments(text: str) -> Iterator[Excerpt]:
    """Distrust all from the first opening to the last closing, since a file can hold a closing of its own."""
    start = len(text)
    end = 0
    for framing in _FRAMINGS if _ANY_OPENING.search(text) else ():
        openings = [match.start() for match in framing.opening.finditer(text)]
        if not openings:
            continue
        start = min(start, openings[0])
        closing = text.rfind(framing.closing, openings[-1]) if framing.closing else -1
        end = max(end, closing if closing >= 0 else len(text))
    if start >= end:
        yield Excerpt(text)
        return
    yield Excerpt(text[:start])
    yield Excerpt(text[start:end], _ATTACHMENT)
    yield Excerpt(text[end:])
