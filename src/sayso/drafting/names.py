"""What the English words in a name suggest. Every answer is a guess, and no answer is the safe one."""

import re
from functools import lru_cache


def _any_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READS = _any_of("get list read search find lookup describe show view count calculate think")
_ACTS = _any_of("and or then replace update delete send create reset mark lock")  # a second verb
_OUTSIDE = _any_of("web url page http internet")
RUNS_TEXT = _any_of("exec execute eval run shell sql query script type")
PROSE = _any_of("body text message content summary note comment description subject title thought reason")
MONEY = _any_of("amount price usd")
QUANTITY = MONEY | _any_of("total count quantity qty limit size cents fee cost")
SETTING = _any_of("currency mode method format unit")  # may well have one value for good
PATH = _any_of("path paths file files filename filepath dir directory folder")
URL = _any_of("url urls uri link endpoint")
# Names an individual thing or person, or says something about one.
PARTICULAR = _any_of(
    """id ids uuid number no num key ref code sku order account invoice ticket issue card port user
    username login name surname firstname lastname nickname owner author assignee customer patient
    employee member person contact to from cc recipient sender email phone address street city zip
    postcode lat latitude lon lng longitude age dob birth year gender salary ssn diagnosis password
    passphrase pass pwd pin otp cvv secret token auth"""
)


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def ends_in(name: str, vocabulary: frozenset[str]) -> bool:
    return not vocabulary.isdisjoint(words(name)[-1:])


def is_particular(path: str) -> bool:
    return not PARTICULAR.isdisjoint(words(path.rstrip(".*").rpartition(".")[2]))


def reaches_outside(tool: str) -> bool:
    """Whether what it returns may be anyone's: a page, say, or a command's output."""
    return not (_OUTSIDE | RUNS_TEXT).isdisjoint(words(tool))


@lru_cache(maxsize=4096)
def sounds_like_a_read(tool: str) -> bool:
    verb = words(re.split(r"__|[./]", tool)[-1])[:1]  # after any server's prefix
    return not _READS.isdisjoint(verb) and (_ACTS | _OUTSIDE).isdisjoint(words(tool))


def is_field(key: str) -> bool:
    """Other keys may be data, such as an id or an address, or cannot be named in a rule."""
    return re.fullmatch(r"[A-Za-z_][A-Za-z_-]{0,39}[0-9]?", key) is not None
