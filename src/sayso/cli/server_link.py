"""A person's connection to `sayso serve` or a shared console. Their key signs here, and is never sent."""

import os
import ssl
import time
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from sayso import http_client
from sayso.authority.keys import Identity
from sayso.authority.person_requests import HEADER, Greeting, sign_person_request
from sayso.authority.request import FRESH, Message, origin_of
from sayso.errors import ConfigError, Denied, TrustError

T = TypeVar("T")
_TIMEOUT = 30  # seconds
_MAX_ANSWER = 256 << 20
_PROXY_ERRORS = (502, 503, 504)


class _ServerProblem(Struct):
    code: str
    message: str


class _ServerRefusal(Struct):
    error: _ServerProblem


class ServerLink:
    """Signs each request as `person`. It sends SAYSO_TOKEN if that is set, but never to a console."""

    def __init__(self, url: str, person: Identity, *, is_console: bool = False) -> None:
        self._token = "" if is_console else os.environ.get("SAYSO_TOKEN", "").strip()
        self._program = "sayso console --shared" if is_console else "sayso serve"
        self.origin = origin_of(url)
        if urlsplit(url).path.strip("/"):
            raise ConfigError(f"--server: give the server's address with no path, such as {self.origin}")
        if self.origin.startswith("http://") and not http_client.is_loopback(self.origin):
            raise ConfigError(
                "--server: held calls and the server's token would cross the network unencrypted."
                " Use https://, or an SSH tunnel to localhost"
            )
        self.person = person
        self.greeting = self.read(self._send("/oversight/greeting", None, {}), Greeting)
        if abs(self.greeting.time - time.time()) > FRESH:
            raise ConfigError(
                f"this machine's clock is over {FRESH} s from the server's: set it", code="stale"
            )

    def post(self, path: str, asked: Struct) -> bytes:
        """Send one signed request, and return the answer's body. Raises `Denied` if the server refuses."""
        message = Message("POST", path, msgspec.json.encode(asked))
        token = sign_person_request(self.person, self.origin, self.greeting, message, time.time())
        return self._send(path, message.body, {HEADER: token, "Content-Type": "application/json"})

    def read(self, body: bytes, shape: type[T]) -> T:
        """Parse one of the server's answers."""
        try:
            return msgspec.json.decode(body, type=shape)
        except (ValueError, RecursionError):
            raise ConfigError(
                f"{self.origin} does not answer as this version of `{self._program}` does"
            ) from None

    def _send(self, path: str, body: bytes | None, headers: dict[str, str]) -> bytes:
        if self._token:
            headers = {**headers, "Authorization": f"Bearer {self._token}"}
        try:
            reply = http_client.send(self.origin + path, body, headers, timeout=_TIMEOUT, limit=_MAX_ANSWER)
        except OSError as error:
            raise TrustError(self._why_no_answer(error), code="unreachable") from None
        if reply.status == 200:
            return reply.body
        if reply.status == 404 or reply.headers.get_content_type() != "application/json":
            raise TrustError(self._why_unexpected(reply.status), code="unreachable")
        problem = self.read(reply.body, _ServerRefusal).error
        if problem.code == "bad_token":
            raise Denied(f"{self.origin} needs its token: set SAYSO_TOKEN", code=problem.code)
        if problem.code == "wrong_server":
            fix = f"Give the address that `{self._program}` has as its --url, or start it with this one"
            raise Denied(f"{problem.message}. {fix}", code=problem.code)
        raise Denied(problem.message, code=problem.code)

    def _why_no_answer(self, error: OSError) -> str:
        cause = getattr(error, "reason", None)  # urllib wraps what the connection raised
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"the certificate of {self.origin} is not accepted: {cause.verify_message}."
                " If your own authority issued it, name that authority's certificate in SSL_CERT_FILE"
            )
        return f"{self.origin} gave no answer: {cause or error}"

    def _why_unexpected(self, status: int) -> str:
        fix = f"Check that this is the address of `{self._program}`"
        if status in _PROXY_ERRORS:
            fix = f"Check that `{self._program}` is running, on the port to which the proxy forwards"
        return f"{self.origin} answered HTTP {status}. {fix}"
