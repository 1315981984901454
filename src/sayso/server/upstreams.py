"""The `[gateway]` table of a policy: which provider serves which model, and with what key."""

import os
from typing import Annotated, Literal

from msgspec import Meta, Struct

from sayso.authority.limits import names_tool
from sayso.authority.request import origin_of
from sayso.errors import ConfigError


class Upstream(Struct, frozen=True, forbid_unknown_fields=True):
    """A provider to which the gateway sends requests."""

    url: str  # the `base_url` that the provider's own SDK would take
    api: Literal["openai", "anthropic"] = "openai"
    key_env: str = ""  # the variable that holds the provider's key, so that the policy holds no secret
    models: tuple[str, ...] = ("*",)

    def __post_init__(self) -> None:
        try:
            origin_of(self.url)
        except ConfigError as error:
            raise ValueError(error.reason) from None
        if any(mark in self.url for mark in "@?#"):
            raise ValueError("url: leave out credentials and the query; name a variable in `key_env`")
        if not self.models or any(not name or "*" in name[:-1] for name in self.models):
            raise ValueError("models: expected names, or prefixes that end in *")

    def serves(self, model: str) -> bool:
        """Whether requests for this model go here."""
        return any(names_tool(pattern, model) for pattern in self.models)

    def address(self, path: str) -> str:
        """The upstream's URL for one of the gateway's paths."""
        base = self.url.rstrip("/")
        return (base if self.api == "openai" else base.removesuffix("/v1") + "/v1") + path.removeprefix("/v1")

    def key(self) -> str:
        """The provider's API key, from the environment."""
        key = os.environ.get(self.key_env, "").strip()
        if self.key_env and not (key and key.isascii() and key.isprintable()):
            # Not the variable's name: someone may have put the key itself there.
            raise ConfigError(f"[gateway]: the variable that `key_env` names for {self.url} holds no key")
        return key


class GatewaySettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The policy's `[gateway]` table."""

    upstreams: tuple[Upstream, ...] = ()
    check_tool_calls: bool = False
    timeout: Annotated[float, Meta(gt=0, le=86_400)] = 600  # seconds of silence, or of waiting for a budget
