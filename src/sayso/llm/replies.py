"""Reading a provider's answer as it passes: its usage, its tool calls, and the tokens to turn back.

Bytes that need no reading pass through untouched. Where tool calls are checked, none reaches the client
before the answer has ended, and a part that cannot be read counts as a call that no grant allows.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from sayso import wire
from sayso.errors import ConfigError, Unproven
from sayso.llm.endpoints import Api
from sayso.llm.masking import Mask
from sayso.llm.prices import VARIANTS
from sayso.sanitize.treatments import RestoringStream

MAX_HELD = 256 << 20  # bytes of an answer that may wait here
_EVENT_END = re.compile(rb"(\r\n\r\n|\n\n|\r\r)")
_USAGE = re.compile(rb'usage"\s*:\s*\{')
_FINISH = re.compile(rb'finish_reason"\s*:\s*"')
# In JSON text, where a string may end just after the bracket. Each is found much faster alone.
_TOKEN_STARTS = re.compile(rb'\[[A-Z"]'), re.compile(rb"\\u005[bB]")
_ANYTHING = re.compile(b"")
_LAST = ("message_stop", "response.completed", "response.incomplete", "response.failed")
_FINAL = ("message_delta", *_LAST)
_CALLS = ("tool_use", "function_call", "custom_tool_call")
_MISSHAPEN = (AttributeError, KeyError, TypeError, ValueError, RecursionError)


class ToolCall(NamedTuple):
    """A call that the model proposes. `arguments` is a mapping by name, or why they cannot be read."""

    id: str
    name: str
    arguments: dict[str, Any] | str


class _AnswerSummary(msgspec.Struct):
    id: Any = None
    usage: dict[str, Any] | None = None
    output: msgspec.Raw = msgspec.Raw()
    service_tier: Any = None
    error: Any = None


_summary = msgspec.json.Decoder(_AnswerSummary).decode


def _tool_call(id: Any, name: Any, arguments: Any) -> ToolCall:
    try:
        named = wire.loads(arguments or "{}", "its arguments") if isinstance(arguments, str) else arguments
    except ConfigError as error:
        return ToolCall(str(id), str(name), error.reason)
    return ToolCall(str(id), str(name), named if isinstance(named, dict) else "they are not an object")


def _item_call(item: dict[str, Any]) -> list[Any] | None:
    """The id, name and arguments of a block of content or an item of output, if the client is to run it."""
    kind = str(item.get("type"))
    id = item.get("call_id") or item.get("id")
    if kind == "custom_tool_call":
        return [id, item["name"], {"input": item.get("input")}]
    if kind in _CALLS:
        return [id, item["name"], item.get("arguments", item.get("input"))]
    if item.get("execution") == "server":  # the provider has run it already, as it may a search for tools
        return None
    if kind.endswith("_call") and "call_id" in item:  # the shell, a patch, the computer
        arguments = item.get("action") or item.get("operation") or item.get("arguments") or {}
        return [id, kind.removesuffix("_call"), arguments]
    return None


def _chat_calls(message: dict[str, Any]) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    for number, call in enumerate(message.get("tool_calls") or ()):
        yield call.get("index", number), call.get("id"), call.get("function") or call.get("custom") or {}
    if message.get("function_call"):
        yield -1, "", message["function_call"]


class Whole:
    """An answer that is one JSON document."""

    is_over = False  # whether a stream's last event has come
    is_error = False  # whether the answer is an error, although its status says success
    _service_tier: Any = None

    def __init__(self, api: Api, mask: Mask | None, holds_calls: bool) -> None:
        self.api = api
        self._mask = mask
        self._holds_calls = holds_calls
        self.report: dict[str, Any] = {}  # the provider's `usage`
        self.final = False  # whether the report covers the whole answer
        self.id = ""
        self.output = b""  # JSON in which the uses of tools can be counted
        self._calls: dict[Any, list[Any]] = {}  # the id, name and arguments of each
        self._buffer = bytearray()
        self._signs: list[re.Pattern[bytes]] = []  # what marks the bytes that have to be read
        if holds_calls:
            self._signs.append(_ANYTHING)
        elif mask:
            self._signs += _TOKEN_STARTS

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the model proposes, as far as they have been read."""
        return [_tool_call(*call) for call in self._calls.values()]

    @property
    def served(self) -> dict[str, str]:
        """The tier of service and the speed, where the answer reports them."""
        said = {name: self.report.get(name) for name in VARIANTS}
        said["service_tier"] = said["service_tier"] or self._service_tier
        return {
            name: value[:32] for name, value in said.items() if isinstance(value, str) and value != "auto"
        }

    def feed(self, chunk: bytes) -> bytes:
        """Take the next bytes. The client gets nothing until the document is complete."""
        self._keep(chunk)
        return b""

    def _keep(self, chunk: bytes, besides: int = 0) -> None:
        self._buffer += chunk
        if len(self._buffer) + besides > MAX_HELD:
            raise Unproven(f"the model's answer is larger than {MAX_HELD >> 20} MiB", code="too_large")

    def _plain(self, data: bytes) -> int:
        """How many bytes come before the first that has to be read."""
        end = len(data)
        for sign in self._signs:
            if found := sign.search(data, 0, end):
                end = found.start()
        return end

    def end(self) -> bytes:
        """Read the complete document, and return it with its hidden values restored."""
        data = bytes(self._buffer)
        with suppress(ValueError, RecursionError):
            summary = _summary(data)
            self.report = summary.usage or {}
            self.final = True
            self.id = str(summary.id)
            self.output = bytes(summary.output)
            self._service_tier = summary.service_tier
            self.is_error = bool(summary.error)
        if self.api == "embeddings" or self._plain(data) == len(data):
            return data
        try:
            answer = msgspec.json.decode(data)
            if self._mask:
                answer = self._mask.show(answer)
                data = msgspec.json.encode(answer)
            for choice in answer.get("choices") or ():
                for _, id, call in _chat_calls(choice.get("message") or {}):
                    arguments = call["arguments"] if "arguments" in call else {"input": call.get("input")}
                    self._calls[len(self._calls)] = [id, call["name"], arguments]
            for item in answer.get("content") or answer.get("output") or ():
                if found := _item_call(item):
                    self._calls[len(self._calls)] = found
        except _MISSHAPEN:
            self._unreadable()
        return data

    def _unreadable(self) -> None:
        """Count what cannot be read as a tool call that no grant allows, since it might hold one."""
        self._calls["unreadable"] = ["", "unreadable", None]


class _Channel(NamedTuple):
    """One text that arrives in pieces, and where its latest piece is."""

    restoring: RestoringStream
    holder: dict[str, Any]
    key: str


class Events(Whole):
    """An answer that is a stream of server-sent events. Only whole events are passed on."""

    hides_usage = False  # set where the client did not ask for the chunk that carries it
    _is_closing = False  # whether the latest event says that the answer has finished

    def __init__(self, api: Api, mask: Mask | None, holds_calls: bool) -> None:
        super().__init__(api, mask, holds_calls)
        self._signs += [_USAGE, _FINISH] if api in ("chat", "completions") else [_USAGE]
        self._channels: dict[tuple[Any, ...], _Channel] = {}
        self._waiting: list[tuple[bytes, Any]] = []  # each event, with its data if that has to be rewritten
        self._waiting_size = 0
        self._finished: set[Any] = set()  # the indexes of the choices that have given a `finish_reason`

    def feed(self, chunk: bytes) -> bytes:
        """Take the next bytes, and return the whole events that the client may have now."""
        if self._buffer or self._waiting:
            return self._split(chunk)
        head, end, _ = chunk[: self._plain(chunk)].rpartition(b"\n\n")
        passed = len(head) + len(end)
        return chunk if passed == len(chunk) else chunk[:passed] + self._split(chunk[passed:])

    def _split(self, chunk: bytes) -> bytes:
        searched = max(0, len(self._buffer) - 3)
        self._keep(chunk, self._waiting_size)
        if not _EVENT_END.search(self._buffer, searched):
            return b""
        *parts, rest = _EVENT_END.split(bytes(self._buffer))
        self._buffer[:] = rest
        return b"".join(self._pass(text + end) for text, end in zip(parts[::2], parts[1::2], strict=True))

    def end(self) -> bytes:
        """Note that the stream has ended, and return every event that was held back."""
        passed = self._pass(bytes(self._buffer))
        try:
            self._close(*{name[0] for name in self._channels})
        except _MISSHAPEN:
            self._unreadable()
        return passed + self._release()

    def _pass(self, raw: bytes) -> bytes:
        """Read one event, and return what may now go to the client: nothing, or all that was waiting."""
        if not self._waiting and self._plain(raw) == len(raw):
            return raw
        lines = raw.removeprefix(b"\xef\xbb\xbf").splitlines()
        data = b"\n".join(line[5:] for line in lines if line.startswith(b"data:"))
        event = None
        if data.strip() == b"[DONE]":
            self._is_closing = False
            self.is_over = True
            self.final = bool(self.report)
        elif data.strip():
            try:
                event = msgspec.json.decode(data)
                self._read_usage(event, data)
                if event.get("usage") and "type" not in event and not event.get("choices"):
                    self._is_closing = True
                    if self.hides_usage:
                        return b""
                if "choices" in event:
                    self._read_choices(event)
                else:
                    self._read_typed(event)
            except _MISSHAPEN:
                self._unreadable()
        self._waiting.append((raw, event if self._mask else None))
        self._waiting_size += len(raw)
        # An event waits while its text may end in half a token, and while a tool call is still unchecked.
        # One that finishes the answer waits for the usage behind it, since many clients read no further.
        if self._is_closing or (self._holds_calls and self._calls):
            return b""
        if any(channel.restoring.is_holding_back for channel in self._channels.values()):
            return b""
        return self._release()

    def _release(self) -> bytes:
        waiting = self._waiting
        self._waiting = []
        self._waiting_size = 0
        return b"".join(raw if event is None else _rewritten(raw, event) for raw, event in waiting)

    def _read_usage(self, event: dict[str, Any], data: bytes) -> None:
        holder = event.get("response") or event.get("message") or event
        if isinstance(holder, dict) and isinstance(report := holder.get("usage"), dict):
            self.report |= {name: value for name, value in report.items() if value is not None}
            if "type" in event:
                self.final = event["type"] in _FINAL
            else:
                self.final = all(map(self._has_finished, event.get("choices") or ()))
            self.id = str(holder.get("id"))
            self.output = data
            self._service_tier = holder.get("service_tier") or self._service_tier

    def _has_finished(self, choice: dict[str, Any]) -> bool:
        """Some providers send a choice again after its finish, with an empty delta, to carry the usage."""
        return bool(choice.get("finish_reason")) or choice.get("index") in self._finished

    def _read_choices(self, event: dict[str, Any]) -> None:
        """Read an event of the chat or completions API."""
        self._service_tier = event.get("service_tier") or self._service_tier
        for choice in event["choices"] or ():
            self._is_closing = self._has_finished(choice)
            if self._is_closing:
                self._finished.add(choice.get("index"))
            index = choice.get("index")
            delta = choice.get("delta") or {}
            for holder, key in ((choice, "text"), (delta, "content"), (delta, "refusal")):
                self._piece((index, key), holder, key)
            for number, id, call in _chat_calls(delta):
                whole = self._calls.setdefault((index, number), [id, "", ""])
                whole[1] += call.get("name") or ""
                whole[2] += self._piece((index, number), call, "input" if "input" in call else "arguments")
            if self._is_closing:
                self._close(index)

    def _read_typed(self, event: dict[str, Any]) -> None:
        """Read an event of the messages or responses API, which says its own `type`."""
        kind = str(event.get("type"))
        index = event.get("index", event.get("output_index"))
        self._is_closing = kind == "message_delta"
        self.is_over = kind in _LAST
        if kind == "content_block_delta":
            self._piece((index, "text"), event["delta"], "text")
            piece = self._piece((index, 0), event["delta"], "partial_json")
            if piece and (begun := self._calls.get((index, 0))):
                begun[2] = begun[2] + piece if isinstance(begun[2], str) else piece
        elif kind.endswith(".delta"):
            if "reasoning" not in kind:
                self._piece((index, kind), event, "delta", of_json="arguments" in kind)
        else:
            if kind.endswith(("_stop", ".done")):
                self._close(index)
            if self._mask and "reasoning" not in kind:
                event.update(self._mask.show(event))
            if call := _item_call(event.get("content_block") or event.get("item") or {}):
                self._calls[index, 0] = call
            for number, item in enumerate((event.get("response") or {}).get("output") or ()):
                if (call := _item_call(item)) and call not in self._calls.values():
                    self._calls["final", number] = call

    def _piece(
        self, name: tuple[Any, ...], holder: dict[str, Any], key: str, *, of_json: bool = False
    ) -> str:
        """Restore one piece of a text in place, and return it."""
        piece = holder.get(key)
        if not isinstance(piece, str):
            return ""
        if self._mask:
            of_json |= key in ("arguments", "partial_json")
            earlier = self._channels.get(name)
            if not earlier and len(self._channels) >= 512:  # each event looks at them all
                raise ValueError("too many texts are open at once")
            restoring = earlier.restoring if earlier else self._mask.pieces(of_json=of_json)
            self._channels[name] = _Channel(restoring, holder, key)
            piece = holder[key] = restoring.feed(piece)
        return piece

    def _close(self, *indexes: Any) -> None:
        """End the texts at these indexes.

        What was held back as the start of a token is plain text after all.
        """
        for name in [name for name in self._channels if name[0] in indexes]:
            restoring, holder, key = self._channels.pop(name)
            if tail := restoring.close():
                holder[key] += tail
                if name in self._calls:
                    self._calls[name][2] += tail


def _rewritten(raw: bytes, event: Any) -> bytes:
    fields = [line for line in raw.splitlines() if line and not line.startswith(b"data:")]
    return b"\n".join([*fields, b"data: " + msgspec.json.encode(event), b"\n"])
