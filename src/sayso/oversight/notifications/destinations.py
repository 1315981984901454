"""Where messages go: a policy's `[notify]` table, and the request that each kind of destination gets.

Secrets come from the environment. A Slack URL is one, so no error or log line quotes a URL's path.
"""

import base64
import hashlib
import hmac
import os
import time
from abc import ABC, abstractmethod
from typing import Any, get_args
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from sayso.authority.policy import Policy
from sayso.authority.request import origin_of
from sayso.authority.sections import section
from sayso.authority.times import seconds, spell_time
from sayso.errors import ConfigError
from sayso.oversight.notifications.notices import Event, Notice, OutgoingMessage

EVENTS: tuple[Event, ...] = get_args(Event)
_SHORTEST_SECRET = 24  # bytes, as Standard Webhooks asks
_JSON = {"Content-Type": "application/json"}


class WebhookSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """One `[[notify.webhook]]` table. It has either `url` or `url_env`."""

    secret_env: str
    url: str = ""
    url_env: str = ""
    events: tuple[Event, ...] = EVENTS


class SlackSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """One `[[notify.slack]]` table."""

    url_env: str
    events: tuple[Event, ...] = EVENTS


class NotifySettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A policy's `[notify]` table."""

    webhook: tuple[WebhookSettings, ...] = ()
    slack: tuple[SlackSettings, ...] = ()
    console: str = ""  # the address of the shared console, for links
    expiry_warning: str = "1h"


class Destination(ABC):
    """One receiver. `id` is the same in every process that is set up alike, and gives no secret away."""

    def __init__(self, url: str, events: tuple[Event, ...], settings: NotifySettings) -> None:
        self.url = url
        self.name = origin_of(url)
        self.events = sorted(set(events))
        self.expiry_warning = seconds(settings.expiry_warning, "expiry_warning")
        self.id = hashlib.sha256(msgspec.json.encode([url, self.events])).hexdigest()[:24]
        self._console = settings.console.rstrip("/")

    @abstractmethod
    def request(self, message: OutgoingMessage, ledger: str) -> tuple[bytes, dict[str, str]]:
        """The body and headers for one try. `ledger` is the name of the ledger that it is about."""

    def link(self, notice: Notice) -> str | None:
        """The console's page for a notice. It has no token, so whoever follows it must still sign in."""
        if not self._console:
            return None
        if notice.event == "call.held":
            return f"{self._console}/approvals#hold-{notice.id}"
        if notice.event in ("budget.low", "grant.expiring"):
            return f"{self._console}/grants"
        return f"{self._console}/ledger"


class Webhook(Destination):
    """A receiver of Standard Webhooks."""

    def __init__(self, own: WebhookSettings, settings: NotifySettings) -> None:
        if bool(own.url) == bool(own.url_env):
            raise ConfigError("a webhook has either `url` or `url_env`")
        url = _checked_url(own.url, "url") if own.url else _url_from(own.url_env)
        super().__init__(url, own.events, settings)
        self._secret = _secret_from(own.secret_env)

    def request(self, message: OutgoingMessage, ledger: str) -> tuple[bytes, dict[str, str]]:
        """A signed JSON body, whose `type` is the event, or "group"."""
        listed = [self._described(notice) for notice in message.listed]
        if message.total == 1:
            kind = listed[0]["type"]
            data = listed[0]
        else:
            kind = "group"
            data = {"counts": message.counts, "notices": listed}
        timestamp = spell_time(message.listed[0].time)
        body = msgspec.json.encode({"type": kind, "timestamp": timestamp, "ledger": ledger, "data": data})
        sent = str(int(time.time()))  # not the guard's clock, since the receiver compares it with its own
        signature = hmac.digest(self._secret, f"{message.id}.{sent}.".encode() + body, "sha256")
        return body, {
            **_JSON,
            "webhook-id": message.id,
            "webhook-timestamp": sent,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }

    def _described(self, notice: Notice) -> dict[str, Any]:
        return {
            "type": notice.event,
            "id": notice.id,
            "summary": notice.summary,
            "tool": notice.tool,
            "entry": notice.entry,
            "deadline": notice.deadline and spell_time(notice.deadline),
            "link": self.link(notice),
        }


class Slack(Destination):
    """A Slack incoming webhook."""

    def __init__(self, own: SlackSettings, settings: NotifySettings) -> None:
        super().__init__(_url_from(own.url_env), own.events, settings)

    def request(self, message: OutgoingMessage, ledger: str) -> tuple[bytes, dict[str, str]]:
        """Plain text, with previews off so that Slack does not fetch the links."""
        lines = [f"{notice.summary} {self.link(notice) or ''}".strip() for notice in message.listed]
        if unlisted := message.total - len(message.listed):
            lines.append(f"And {unlisted} more.")
        text = "\n".join(lines).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        body = {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        return msgspec.json.encode(body), _JSON


def destinations_of(policy: Policy) -> list[Destination]:
    """Every destination that a policy names. Raises `ConfigError` if one is wrong or lacks its secret."""
    settings = section(policy, "notify", NotifySettings)
    try:
        if settings.console:
            _checked_url(settings.console, "console")
            if "?" in settings.console or "#" in settings.console:
                raise ConfigError("console: give its address alone, since a link must grant nothing")
        found: list[Destination] = [Webhook(own, settings) for own in settings.webhook]
        found += [Slack(own, settings) for own in settings.slack]
        if not found:
            raise ConfigError("it names nobody to tell: add [[notify.webhook]] or [[notify.slack]]")
    except ConfigError as error:
        raise ConfigError(f"{policy.name}: [notify]: {error}") from None
    return found


def _variable(name: str) -> str:
    if not name.isidentifier() or name.startswith("whsec_"):  # it may be the secret, so it is not quoted
        raise ConfigError("`url_env` and `secret_env` take the name of an environment variable")
    value = os.environ.get(name, "").strip()
    if not value:
        raise ConfigError(f"the environment variable {name} is not set")
    return value


def _url_from(variable: str) -> str:
    return _checked_url(_variable(variable), variable)


def _checked_url(url: str, place: str) -> str:
    problem = ConfigError(f"{place}: expected an http:// or https:// URL in ASCII, with no login or spaces")
    try:
        origin_of(url)
    except ConfigError:
        raise problem from None
    if "@" in urlsplit(url).netloc or " " in url or not (url.isascii() and url.isprintable()):
        raise problem
    return url


def _secret_from(variable: str) -> bytes:
    text = _variable(variable).removeprefix("whsec_").rstrip("=")
    try:
        secret = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        secret = b""
    if len(secret) < _SHORTEST_SECRET:
        raise ConfigError(
            f"{variable}: expected whsec_ and at least {_SHORTEST_SECRET} bytes in base64."
            ' Make one with `echo "whsec_$(openssl rand -base64 32)"`'
        )
    return secret
