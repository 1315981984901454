"""Pinned sampling: temperature 0, top_p 1 and a fixed seed, as far as each model and API accept them.

Pinning never adds a setting that the provider would reject, and never changes the user's own content. What
cannot be pinned is reported, so that the record does not claim more than was done.
"""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, get_args

from sayso.errors import ConfigError
from sayso.llm.endpoints import Api
from sayso.spelling import unknown_key

Family = Literal["plain", "fixed", "reasons", "may_reason", "claude", "ignores"]

# The first match decides. A name may have a vendor's prefix, as in `openai/gpt-5`.
_FAMILIES: tuple[tuple[str, Family], ...] = (
    (r"gpt-5-chat", "plain"),
    (r"gpt-5\.\d+-(?:pro|chat)|gpt-5\.1-codex|gpt-4o.*-search", "reasons"),
    (r"gpt-5\.[1-4](?!\d)", "may_reason"),  # reasoning is off unless it is asked for
    (r"gpt-(?:[5-9]|[1-9]\d(?<!35))|o[1-9]\b|codex-", "reasons"),
    (r"claude-(?:instant|[23]|[a-z]+-4(?![-.][7-9]\b))", "claude"),
    (r"claude-", "fixed"),
    (r"gemini-(?:3\.[5-9]|[4-9])", "ignores"),
)
# Google's own names. With a vendor's prefix, as in `google/gemini-2.5-pro`, another service is in between.
_GEMINI_NAMES = ("gemini-", "models/gemini-")
_GEMINI_ORIGIN = "https://generativelanguage.googleapis.com"
# A setting's name is matched in any case, with or without its underscores.
_PINNED = {"temperature": "temperature", "topp": "top_p", "seed": "seed", "randomseed": "seed"}
_RANDOM = re.compile(
    r"top[ka]|minp|typicalp|typp|tfsz|topnsigma|bestof|dosample|samplers|(?:mirostat|dynatemp|xtc).*"
)
# Where an API takes its sampling settings, if not at the top.
_HOLDERS = {"ollama": "options", "gemini": "generationConfig"}
_CAMEL_CASE = ("generationConfig", "inferenceConfig")
_ANY_HOLDER = ("options", "generation_config", *_CAMEL_CASE)
# The user's own data, in which a `temperature` may well be the weather.
_CONTENT = frozenset({
    "messages", "input", "inputs", "contents", "prompt", "system", "tools", "functions", "tool_choice",
    "metadata", "response_format", "text", "format", "output_config", "output_format", "schema",
    "properties", "responseSchema", "response_schema", "guided_json", "structured_outputs",
    "json_schema", "toolConfig",
})  # fmt: skip


@lru_cache(maxsize=1)
def _seed(text: str) -> int:
    text = text.strip() or "42"
    # To llama.cpp and Ollama, a negative seed or 2**32 - 1 asks for a random one.
    if not (re.fullmatch("[0-9]{1,10}", text) and int(text) < 2**31):
        raise ConfigError(f"SAYSO_SEED: expected a whole number from 0 to {2**31 - 1}, not {text!r}")
    return int(text)


@lru_cache(maxsize=256)
def _family(model: str) -> Family:
    found = (
        family for pattern, family in _FAMILIES if re.search(rf"(?:\A|[/.:])(?:{pattern})", model.lower())
    )
    return next(found, "plain")


def _obstacles(config: dict[str, Any], family: Family, api: Api | None) -> dict[str, str]:
    """Each setting that this request cannot carry, and why."""

    def setting(holder: str, name: str) -> Any:
        return inner.get(name) if isinstance(inner := config.get(holder), dict) else None

    obstacles = {}
    reasons = False
    if family == "claude":
        reasons = setting("thinking", "type") not in (None, "disabled")
    elif family in ("reasons", "may_reason"):
        effort = config.get("reasoning_effort") or setting("reasoning", "effort")
        reasons = effort != "none" and (bool(effort) or family == "reasons")
    if family == "fixed" or reasons:
        why = "the model rejects it while it reasons" if reasons else "the model rejects it"
        obstacles = dict.fromkeys(("temperature", "top_p"), why)
    elif family == "claude":
        obstacles["top_p"] = "the model takes temperature or top_p, not both"
    if api in ("responses", "messages") or family in ("claude", "fixed") or "inferenceConfig" in config:
        obstacles["seed"] = "the API has none"
    return obstacles


def _is_gemini_chat(config: dict[str, Any], model: str, api: Api | None, origin: str) -> bool:
    """Whether the request is for Gemini's OpenAI-compatible endpoint, which rejects a seed."""
    is_chat = api == "chat" or (api is None and "messages" in config)
    return is_chat and (origin == _GEMINI_ORIGIN or model.lower().startswith(_GEMINI_NAMES))


@lru_cache(maxsize=1024)
def _role(key: object) -> str:
    """The pinned setting that a key spells, "random" for one that has to go, or nothing."""
    word = str(key).lower().replace("_", "").replace("-", "")
    return _PINNED.get(word) or ("random" if _RANDOM.fullmatch(word) else "")


def _model_of(config: Mapping[str, Any]) -> str:
    name = config.get("model") or config.get("model_name") or config.get("modelId")
    return name if isinstance(name, str) else ""


def _scrub(settings: Any, values: Mapping[str, Any]) -> None:
    """Pin or remove each sampling setting that is present, at any depth."""
    keys = settings.keys() - _CONTENT if type(settings) is dict else range(len(settings))
    for key in keys:
        member = settings[key]
        if (role := _role(key)) in values:
            settings[key] = values[role]
        elif role:
            del settings[key]
        elif type(member) is dict and (model := _model_of(member)) and any(map(_role, member)):
            pin(member, model, None)  # another model's settings follow that model's rules
        elif type(member) in (dict, list, tuple):
            _scrub(member, values)


def _places(config: dict[str, Any], model: str, api: Api | None) -> list[str | None]:
    """The members of a configuration that take its sampling settings. None is its top."""
    if api is None or api in _HOLDERS:
        holder = next((name for name in _ANY_HOLDER if isinstance(config.get(name), dict)), None)
        if api:
            return [holder or _HOLDERS[api]]
        if holder and any(map(_role, config)):
            return [holder, None] if any(map(_role, config[holder])) else [None]
        if holder:  # any library may have `options`, so with no model named the top is pinned as well
            return [holder] if model or holder in _CAMEL_CASE else [holder, None]
        if _family(model) == "claude" and "extra_body" in config:
            return ["extra_body"]  # Anthropic's client has no argument for a temperature
    return [None]


def pin(config: dict[str, Any], model: str, api: Api | None, origin: str = "") -> dict[str, str]:
    """Pin a request in place. Returns what could not be pinned, and why."""
    family = _family(model)
    unpinned = _obstacles(config, family, api)
    places = _places(config, model, api)
    if _is_gemini_chat(config, model, api, origin):
        unpinned["seed"] = "the API has none"
    values = {"temperature": 0.0, "top_p": 1.0, "seed": _seed(os.environ.get("SAYSO_SEED", ""))}
    for name in unpinned:
        del values[name]
    _scrub(config, values)
    for place in places:
        if place and not isinstance(config.get(place), dict):
            config[place] = {}
        target = config[place] if place else config
        target.update(values)
        if place in _CAMEL_CASE and "top_p" in values:
            target["topP"] = target.pop("top_p")
        if "random_seed" in target:
            target.pop("seed", None)
    if family == "ignores":
        unpinned |= dict.fromkeys(("temperature", "top_p"), "the model ignores it")
    return unpinned


def pinned_copy(config: Mapping[str, Any], api: Api | None = None) -> tuple[dict[str, Any], dict[str, str]]:
    """Return a pinned copy of a configuration, and the settings that could not be pinned, with why."""
    if not isinstance(config, Mapping):
        raise ConfigError(f"a model's configuration is a mapping, not {type(config).__name__}")
    if api is not None and api not in get_args(Api):
        raise unknown_key("api", api, get_args(Api))
    model = _model_of(config)
    if api is None and model and "input" in config and "messages" not in config:
        api = "responses"
    try:
        copy = _copied(config)
        return copy, pin(copy, model, api)
    except RecursionError:
        raise ConfigError("a model's configuration is nested too deeply") from None


def _copied(value: Any) -> Any:
    """Containers are copied, and other objects, such as a client, are shared."""
    if isinstance(value, Mapping):
        return {key: _copied(member) for key, member in value.items()}
    return type(value)(map(_copied, value)) if type(value) in (list, tuple) else value


def enforce_config(config: Mapping[str, Any], *, api: Api | None = None) -> dict[str, Any]:
    """Return a copy of a model's configuration with temperature 0, top_p 1 and a fixed seed.

    Other sampling settings, such as `top_k`, are removed. A setting is left out if the configuration's
    `model` or the API would reject it. The seed is `SAYSO_SEED`, or else 42.

    Args:
        config: The arguments of a request. They are not changed.
        api: The API that they are for, such as "chat", "responses" or "messages". By default it is inferred.

    Raises:
        ConfigError: `config` is not a mapping, or `api` or `SAYSO_SEED` is wrong.

    Example:
        client.chat.completions.create(**enforce_config({"model": "gpt-4o", "messages": messages}))
    """
    return pinned_copy(config, api)[0]
