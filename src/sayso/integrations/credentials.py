"""What a long-lived adapter or client acts with: a key, a grant that may be renewed, and a user's id.

A grant file is asked afresh each time, so that a renewal needs no restart.
"""

from uuid import UUID

from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.errors import ConfigError
from sayso.oversight.grant_file import GrantFile
from sayso.pipeline import MAX_USER_ID

GrantLike = Grant | GrantFile | str
UserId = str | int | UUID


class Credentials:
    """An agent's key and grant. With a `GrantFile`, the key follows the grant's holder."""

    def __init__(self, identity: Identity | None, grant: GrantLike) -> None:
        if not (isinstance(identity, Identity) or (identity is None and isinstance(grant, GrantFile))):
            raise ConfigError(
                "expected the agent's Identity and its grant. For a grant in a file, pass only"
                " `grant=GrantFile(path)`"
            )
        self._identity = identity
        self._source = grant if isinstance(grant, GrantFile) else Grant.parse(grant)

    def current(self) -> tuple[Identity, Grant]:
        """The key and the grant to act with now."""
        if isinstance(self._source, GrantFile):
            return self._source.held_by(self._identity or self._source.identity())
        assert self._identity
        return self._identity, self._source


def user_id(user: object) -> str | None:
    """An end user's id as text, or None for no user. Raises `ConfigError` for anything that is not an id."""
    if user is None:
        return None
    if isinstance(user, bool) or not isinstance(user, UserId):
        raise ConfigError(f"user: expected an id as text, a number or a UUID, not {type(user).__name__}")
    if not 0 < len(str(user)) <= MAX_USER_ID:
        raise ConfigError(f"user: an end user's id has 1 to {MAX_USER_ID} characters")
    return str(user)
