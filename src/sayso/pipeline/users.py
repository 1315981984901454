"""Which end user a run serves. The application names the user, and no run nested in it can change that.

The record and signed links hold only the user's tag, which is a keyed digest of the id.
"""

from typing import NamedTuple

from sayso.authority.chain import Chain
from sayso.errors import Denied
from sayso.recording.redaction import Redaction

MAX_USER_ID = 200
_MAX_REMEMBERED = 4096


class EndUser(NamedTuple):
    """`id` is None if the run has no user, or if only the user's tag has reached this process."""

    id: str | None
    tag: str


NOBODY = EndUser(None, "")


class EndUsers:
    """Remembers recent users by their tags, so that a delegate in this process knows whom it serves."""

    def __init__(self, redaction: Redaction) -> None:
        self._redaction = redaction
        self._recent: dict[str, str] = {}

    def resolve(self, chain: Chain, named: str | None, inherited: EndUser) -> EndUser:
        """The user of a new run. Raises `Denied` if its options, its outer run and its links disagree."""
        known = {id for id in (named, inherited.id) if id is not None}
        tags = {link.origin.user for link in chain if link.origin}
        if inherited.id is None:  # otherwise its id gives its tag, which differs between homes
            tags.add(inherited.tag)
        tags |= set(map(self._redaction.user_tag, known))
        tags.discard("")
        if not tags:
            return NOBODY
        if len(tags) > 1:
            reason = f"{chain.holder.name} already serves another user, whom a nested run or a delegate keeps"
            raise Denied(reason, code="wrong_user")
        tag = tags.pop()
        if not known:
            return EndUser(self._recent.get(tag), tag)
        if len(self._recent) >= _MAX_REMEMBERED:
            self._recent.clear()
        user = self._recent[tag] = known.pop()
        return EndUser(user, tag)
