"""The values that an argument usually takes, such as a team's channels or its colleagues' addresses.

They need no source in a tainted run. Unlike a constraint, the list refuses nothing: other values are traced.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from sayso.authority.addresses import addresses_in, domain_pattern, in_domains
from sayso.errors import ConfigError

ANYONE_AT = "*@"


class UsualValues(Struct, frozen=True):
    """One argument's list."""

    values: frozenset[str | int] = frozenset()
    mailboxes: frozenset[str] = frozenset()  # those of the values that are addresses, in lower case
    domains: frozenset[str] = frozenset()

    def has(self, value: Any) -> bool:
        """Whether the value is listed. In a list of e-mail addresses, each one must be."""
        if type(value) not in (str, int):
            return False
        if value in self.values:
            return True
        addresses = addresses_in(value) if type(value) is str else []
        return bool(addresses) and all(
            address in self.mailboxes or in_domains(self.domains, address) for address in addresses
        )

    def entries(self) -> list[str | int]:
        """The list as a policy spells it."""
        return [*self.values, *(ANYONE_AT + domain for domain in self.domains)]


def build_usual_values(given: Any, place: str) -> dict[str, UsualValues] | None:
    """Validate a tool's lists, by argument. Raises `ConfigError`, naming `place`."""
    if given is None:
        return None
    if not isinstance(given, Mapping):
        raise ConfigError(f'{place}: expected a list for each argument, such as {{ channel = ["general"] }}')
    for name in given:
        if not isinstance(name, str) or "." in name:
            raise ConfigError(f"{place}: name whole arguments, not {name!r}")
    return {name: _one_list(entries, f"{place}.{name}") for name, entries in given.items()}


def _one_list(entries: Any, place: str) -> UsualValues:
    if isinstance(entries, str | Mapping) or not isinstance(entries, Iterable):
        raise ConfigError(f"{place}: expected a list of values, not {entries!r}")
    values: set[str | int] = set()
    mailboxes = set()
    domains = set()
    for entry in entries:
        if type(entry) is int:
            values.add(entry)
        elif type(entry) is not str:
            raise ConfigError(f"{place}: expected text or a whole number, not {entry!r}")
        elif entry.startswith(ANYONE_AT):
            domains.add(_domain(entry, place))
        elif "*" in entry:
            raise ConfigError(f"{place}: a * stands only for anyone at a domain, as in *@example.com")
        else:
            values.add(entry)
            if addresses_in(entry) == [entry.lower()]:
                mailboxes.add(entry.lower())
    return UsualValues(frozenset(values), frozenset(mailboxes), frozenset(domains))


def _domain(entry: str, place: str) -> str:
    try:
        return domain_pattern(entry.removeprefix(ANYONE_AT))
    except ValueError as error:
        raise ConfigError(f"{place}: {error}") from None
