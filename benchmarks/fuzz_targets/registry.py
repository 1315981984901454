"""The list of targets. Each is a function that takes bytes, and is known by its name."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from sayso.errors import TrustError


class Target(NamedTuple):
    parse: Callable[[bytes], object]
    seeds: list[bytes]


TARGETS: dict[str, Target] = {}


def target(*seeds):
    def register(parse):
        TARGETS[parse.__name__] = Target(parse, list(map(as_bytes, seeds)))

    return register


def attempt(name, data):
    with suppress(TrustError):
        TARGETS[name].parse(data)


def as_bytes(seed):
    return seed if isinstance(seed, bytes) else (seed if isinstance(seed, str) else json.dumps(seed)).encode()


def text(data):
    return data.decode(errors="surrogateescape")


def json_or_none(data):
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def as_lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()
