"""Grants as the ledger keeps them: each link once, as the fact `link:ID`."""

from collections.abc import Callable

from sayso.authority import jws
from sayso.authority.grant import MAX_LINKS, Grant
from sayso.authority.link import parent_id
from sayso.errors import ConfigError, Tampered


def stored_grant(link_id: str, fact: Callable[[str], bytes | None]) -> Grant:
    """Put together the grant that ends in a link. Raises `Tampered` if a link is missing or edited."""
    tokens: list[str] = []
    while link_id and len(tokens) < MAX_LINKS:
        token = (fact(f"link:{link_id}") or b"").decode(errors="replace")
        try:
            if jws.token_id(token) != link_id:
                raise ConfigError("it is missing or edited")
            tokens.append(token)
            link_id = parent_id(token)
        except ConfigError as error:
            raise Tampered(f"the link {link_id[:12]} cannot be read: {error}") from None
    return Grant("~".join(reversed(tokens)))
