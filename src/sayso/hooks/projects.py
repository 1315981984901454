"""Each project's policy and grants. They are kept in the home, where no agent may read or change them.

Only `sign` needs the owner's key, and the resident guard never calls it.
"""

import hashlib
import os
import re
import time
from pathlib import Path
from typing import Any

from msgspec import structs

from sayso.audit.grant_status import grant_status
from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.authority.policy import Policy
from sayso.errors import ConfigError, TrustError
from sayso.guard.guard import Guard
from sayso.home import Home, replace_file
from sayso.shell import coding_template


class GovernedProject:
    """A folder in which coding agents work."""

    def __init__(self, home: Home, folder: str | Path) -> None:
        self.home = home
        self.folder = Path(os.path.realpath(folder))
        digest = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:12]
        name = re.sub(r"[^\w.-]", "_", self.folder.name[:40])
        self.policy_path = home.path / "hooks" / "projects" / f"{name}-{digest}" / "policy.toml"

    @classmethod
    def around(cls, home: Home, folder: str | Path) -> "GovernedProject | None":
        """The nearest project that has been set up, at or above a folder."""
        start = Path(os.path.realpath(folder))
        projects = (cls(home, each) for each in (start, *start.parents))
        return next((project for project in projects if project.policy_path.exists()), None)

    def write_policy(self) -> bool:
        """Give the project the coding template, unless it has a policy. Returns whether it was written."""
        if self.policy_path.exists():
            return False
        if not self.folder.is_dir():
            raise ConfigError(f"{self.folder} is not a folder")
        if self.home.path.is_relative_to(self.folder) or Path.home().resolve().is_relative_to(self.folder):
            raise ConfigError(
                f"{self.folder} holds your home folder or sayso's, so an agent must not be free to change it:"
                " run this in a project's own folder, or name one with --project"
            )
        self.home.folder("hooks")
        self.policy_path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(self.policy_path, coding_template(self.folder))
        return True

    def grant_path(self, client: str) -> Path:
        """Where a client's grant for this project is kept."""
        return self.policy_path.with_name(f"{client}.grant")

    def grant(self, client: str) -> Grant:
        """A client's grant. Raises `ConfigError` if it has none."""
        if not self.grant_path(client).exists():
            raise not_set_up(client, self.folder)
        return Grant.parse(self.grant_path(client).read_text("utf-8-sig", "replace").strip())

    def agent(self, client: str) -> Identity:
        """The key with which a client acts, in every project."""
        return self.home.private_key(_key_name(client))

    def is_signed(self, client: str) -> bool:
        """Whether the client's grant has the limits that the policy has now."""
        signed = self.grant(client).links[0].limits
        wanted = Policy.load(self.policy_path).limits(time.time())
        return signed == structs.replace(wanted, expires=signed.expires, posture=wanted.posture or "cautious")

    def status(self, client: str) -> dict[str, Any]:
        """Where the client's grant stands, as `sayso grant show` reports it."""
        with self._quiet_guard() as guard:
            return grant_status(guard.state, Chain(self.grant(client), guard.roots))

    def _quiet_guard(self) -> Guard:
        return Guard(self.home.path, policy=self.policy_path, instrument=False, notify=False, tsa="")

    def sign(self, client: str, owner: Identity) -> Grant:
        """Sign the policy for a client.

        If it is unchanged, the grant is renewed and keeps what it spent. Otherwise the old grant is revoked.
        """
        policy = Policy.load(self.policy_path)
        if not self.home.key_path(_key_name(client)).exists():
            self.home.add_key(Identity.generate(_key_name(client)))
        agent = self.agent(client).public
        if self._can_renew(client, owner):
            grant = self.grant(client).renew(owner, ttl=policy.ttl, to=agent)
        else:
            grant = Grant.issue(owner, to=agent, policy=policy)
            self._revoke_current(client, owner)
        replace_file(self.grant_path(client), f"{grant}\n")
        return grant

    def _revoke_current(self, client: str, owner: Identity) -> None:
        """End the grant that is being replaced, and with it the calls that wait under it."""
        try:
            current = self.grant(client)
            is_revoked = self.status(client)["status"] == "revoked"
        except TrustError:  # it has no grant, or one that no guard would accept
            return
        if not is_revoked and current.links[0].issuer == owner.public:
            with self._quiet_guard() as guard:
                guard.revoke(current, by=owner, reason="a changed policy was signed in its place")

    def _can_renew(self, client: str, owner: Identity) -> bool:
        try:
            is_same = self.is_signed(client) and self.grant(client).links[-1].issuer == owner.public
            return is_same and self.status(client)["status"] != "revoked"
        except TrustError:  # it has no grant, or a damaged one
            return False


def _key_name(client: str) -> str:
    return f"{client}-agent"


def not_set_up(client: str, folder: str | Path) -> ConfigError:
    """The error for a client that has no grant for a folder."""
    return ConfigError(
        f"{client} has no grant for {folder}. A human can run `sayso hook install {client}` in the project"
    )
