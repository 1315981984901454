"""Signed links as a report may print them.

Bodies are redacted when they are written, but a link is stored exactly as it was signed. So whatever a
report takes from a link passes through here, and gets the same pseudonyms that the bodies have.
"""

from collections.abc import Iterable
from typing import Any

from msgspec import UNSET, structs

from sayso.authority.constraints import Constraint
from sayso.authority.keys import PublicKey
from sayso.authority.link import Link
from sayso.console.grants import Tree
from sayso.guard.guard import Guard
from sayso.pipeline import CompiledGrant
from sayso.sanitize import Redactor

_LONGEST_NAME = 100


def masked_key(key: PublicKey, redactor: Redactor) -> PublicKey:
    """Return the same key under its redacted name. It still works as a `--root`."""
    return PublicKey(key.raw, redactor.text(key.name)[:_LONGEST_NAME])


def masked_member(member: str, redactor: Redactor) -> str:
    """Redact the name in the text of a public key. An RSA key has no name."""
    if "ed25519:" not in member:
        return member
    return str(masked_key(PublicKey.parse(member), redactor))


def masked_tree(guard: Guard, link_ids: Iterable[str]) -> Tree:
    """Return the tree of these links, with personal data replaced in its names and limits."""
    redactor = guard.recorder.redaction.redactor
    tree = Tree(guard, link_ids)
    tree.humans = [masked_key(human, redactor) for human in tree.humans]
    for links in tree.below.values():
        links[:] = [_masked_link(link, redactor) for link in links]
    for link_id, status in tree.status.items():
        for budget in status["budgets"]:
            budget["shared_with"] = redactor.text(budget["shared_with"])
        if status["revoked"]:
            status["revoked"]["by"] = redactor.text(status["revoked"]["by"])
        limits = status["limits"]
        in_force = CompiledGrant(guard.recorder, tree.chains[link_id], guard.policy).limits
        limits["tools"] = {
            tool: {redactor.text(path): _in_words(path, rules, redactor) for path, rules in arguments.items()}
            for tool, arguments in in_force.tools.items()
        }
        if limits["hosts"]:
            limits["hosts"] = [redactor.text(host) for host in limits["hosts"]]
    return tree


def _masked_link(link: Link, redactor: Redactor) -> Link:
    issuer = masked_key(link.issuer, redactor)
    return structs.replace(link, issuer=issuer, holder=masked_key(link.holder, redactor))


def _in_words(path: str, constraints: Iterable[Constraint], redactor: Redactor) -> str:
    words = []
    for constraint in constraints:
        changes: dict[str, Any] = {}
        if constraint.equals is not UNSET:
            changes["equals"] = _masked_value(path, constraint.equals, redactor)
        for operator in ("one_of", "none_of"):
            if values := getattr(constraint, operator):
                changes[operator] = tuple(_masked_value(path, list(values), redactor))
        if constraint.matches:
            # The escapes in `jo@example\.com` would hide the address from the redactor.
            unescaped = constraint.matches.replace("\\", "")
            if (masked := _masked_value(path, unescaped, redactor)) != unescaped:
                changes["matches"] = masked
        words.append(redactor.text(str(structs.replace(constraint, **changes))))
    return " and ".join(words)


def _masked_value(path: str, value: Any, redactor: Redactor) -> Any:
    """Redact a value in the place that it has in a call, since a key such as `phone` says what it is."""
    keys = [key for key in path.split(".") if key != "*"]
    for key in reversed(keys):
        value = {key: value}
    masked = redactor.payload(value)
    for _ in keys:
        [masked] = masked.values()
    return masked
