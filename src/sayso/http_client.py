"""One HTTP request of sayso's own, with the standard library alone.

No grant applies to it, and it follows no redirect, so only the address that was configured is contacted.
"""

import ipaddress
from collections.abc import Mapping
from email.message import Message
from http.client import HTTPException
from typing import NamedTuple
from urllib import request
from urllib.parse import urlsplit

from sayso.outbound import own_requests


class HttpAnswer(NamedTuple):
    """A server's answer, whatever its status."""

    status: int
    headers: Message
    body: bytes


def is_loopback(url: str) -> bool:
    """Whether a URL names this machine."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def send(
    url: str, body: bytes | None, headers: Mapping[str, str], *, timeout: float, limit: int
) -> HttpAnswer:
    """POST `body`, or GET if there is none, and read at most `limit` bytes of the answer.

    Raises `OSError` if there is no answer. Its text never has the URL's path, which may be a secret.
    """
    opener = request.OpenerDirector()
    opener.add_handler(request.HTTPHandler())
    opener.add_handler(request.HTTPSHandler())
    opener.add_handler(request.UnknownHandler())
    if not is_loopback(url):
        opener.add_handler(request.ProxyHandler())
    try:
        asked = request.Request(url, body, {"User-Agent": "sayso", **headers})
        with own_requests(), opener.open(asked, timeout=timeout) as answer:
            return HttpAnswer(answer.status, answer.headers, answer.read(limit))
    except (HTTPException, ValueError) as error:
        raise OSError(f"the request or its answer is not valid HTTP ({type(error).__name__})") from None
