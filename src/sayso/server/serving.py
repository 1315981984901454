"""Running the application under uvicorn, in one process or several."""

import gc
import ipaddress
import logging
import os
import resource
import signal
import socket
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import uvicorn
from uvicorn.supervisors import Multiprocess

from sayso.authority.policy import Policy
from sayso.authority.request import origin_of
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.integrations.asgi import App
from sayso.integrations.uvicorn import BoundedProtocol
from sayso.pipeline import Mode
from sayso.server.app import create_app
from sayso.server.gate import SHARED_METRICS, log

_SHORTEST_TOKEN = 16


def _listen(host: str, port: int, token: str) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (token or ipaddress.ip_address(address[0]).is_loopback):
            raise ConfigError(f"{host} is not loopback: set SAYSO_TOKEN, which callers must then send")
        return socket.create_server(address[:2], family=family, backlog=4096)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error}") from None


def _worker(policy: Policy | None, mode: Mode, origins: list[str], token: str, max_body: int) -> App:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    guard = Guard(policy=policy, mode=mode)
    app = create_app(guard, origins, token=token, max_body=max_body)
    if not guard.roots:  # much is served without a grant, and a root that is added later counts at once
        log.warning(
            "%s trusts no root, so every grant is refused: run `sayso init --root PUBLIC_KEY`",
            guard.home.path,
        )
    guard.recorder.stops.refresh()  # opens the ledger, so that a wrong secret or URL is reported now
    # What is loaded by now stays, and a request's objects go when it ends, so collecting can be rare.
    gc.freeze()
    gc.set_threshold(20_000)
    return app


def serve(
    host: str,
    port: int,
    *,
    urls: Sequence[str],
    policy: Policy | None,
    mode: Mode,
    workers: int,
    max_body: int,
    drain: int,
    announce: Callable[[str], object],
) -> None:
    """Serve until SIGTERM or SIGINT, then give requests `drain` seconds to finish."""
    token = os.environ.get("SAYSO_TOKEN", "").strip()
    if 0 < len(token) < _SHORTEST_TOKEN:
        raise ConfigError(f"SAYSO_TOKEN needs at least {_SHORTEST_TOKEN} characters")
    with _listen(host, port, token) as listener, tempfile.TemporaryDirectory(prefix="sayso-") as scratch:
        address, port = listener.getsockname()[:2]
        names = ["127.0.0.1", "localhost", "::1"]
        names = names if ipaddress.ip_address(address).is_unspecified else [host, address, *names]
        defaults = [f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}" for name in names]
        origins = [origin_of(url) for url in urls or defaults]
        make = partial(_worker, policy, mode, origins, token, max_body)
        app = make()
        config = uvicorn.Config(
            app if workers == 1 else make,
            factory=workers > 1,
            workers=workers,
            loop="uvloop",
            http=BoundedProtocol,
            ws="none",
            lifespan="on",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=4096,
            timeout_graceful_shutdown=drain,
        )
        with suppress(ValueError):  # each stream takes two descriptors, and many systems start at 1,024
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        if workers == 1:
            server = uvicorn.Server(config)
            # For a signal that comes before uvicorn listens, and the one that it repeats after draining.
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: setattr(server, "should_exit", True))
            run = partial(server.run, [listener])
        else:
            os.environ.setdefault(SHARED_METRICS, scratch)
            run = partial(Multiprocess(config, [listener]).run)
        announce(defaults[0])
        run()
