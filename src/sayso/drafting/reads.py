"""The signs that a tool only reads.

A read passes in a tainted run whatever its arguments, so one sign against it outweighs the name.
"""

from itertools import pairwise

from sayso.drafting import names
from sayso.drafting.survey import ToolUsage


def seems_to_read(words: tuple[str, ...], usage: ToolUsage) -> bool:
    """Whether a tool's name says that it reads, and neither its arguments nor its results say otherwise."""
    if any(names.ends_in(name, names.COMMANDS) for name in usage.argument_names):
        return False
    # `check_deposit` and `settle_balance` sound like reads, but a read answers with more than "done".
    if usage.only_acknowledges and usage.argument_names and names.PLAIN_READS.isdisjoint(words):
        return False
    if words[:1] in (("list",), ("check",)) and any(map(names.is_a_sum, usage.argument_names)):
        return False  # to list something at a price is to sell it
    return sounds_like_a_read(words) or _names_a_fact(words, usage) or _looks_up(words, usage)


def sounds_like_a_read(words: tuple[str, ...]) -> bool:
    """Whether a name has a verb of reading, and no verb that does more."""
    if not words or _has_second_verb(words):
        return False
    if any(pair in (("check", "out"), ("check", "in")) for pair in pairwise(words)):
        return False
    for position, word in enumerate(words):
        if word in names.READS:
            # After a prefix it may be a noun, as in `mailing_list_join`.
            return position == 0 or word == "get" or names.ACTS.isdisjoint(words)
        if word in names.ACTS:
            return False
    return False


def _has_second_verb(words: tuple[str, ...]) -> bool:
    if not names.JOINING.isdisjoint(words) or words[-1] in names.ONLY_VERBS:
        return True
    asks_for_a_fact = words[0] == "get" and words[-1] in names.FACTS  # as in `get_lock_status`
    return not asks_for_a_fact and not names.SECOND_VERBS.isdisjoint(words)


def _names_a_fact(words: tuple[str, ...], usage: ToolUsage) -> bool:
    """Whether the name is a noun such as `account_balance`, and any argument only says which is meant."""
    has_verb = not names.ACTS.isdisjoint(set(words) - {"order"})  # in `order_status`, "order" is a noun
    is_noun = not has_verb and not names.FACTS.isdisjoint(words[-1:])
    if not is_noun or not usage.results:
        return False
    if not usage.argument_names:
        return True
    # A longer name may well start with a verb that we do not know.
    return len(words) <= 2 and all(names.ends_in(name, names.WHICH) for name in usage.argument_names)


def _looks_up(words: tuple[str, ...], usage: ToolUsage) -> bool:
    """Whether the name is a question such as `who_is_on_call`, or starts like `available_slots`."""
    if not words or not usage.results or _has_second_verb(words):
        return False
    if words[0] == "query":  # unless the agent writes the query, which could as well change data
        return not any(
            names.mentions(name, names.POWER - names.STATES) or "prose" in values.kinds
            for name, values in usage.arguments.members.items()
        )
    return words[0] in names.QUESTIONS or (words[0] in names.SELECTIONS and names.ACTS.isdisjoint(words))
