"""Restates a claimed action in the terms that tools are described in: a verb, its kinds and its nouns."""

from sayso.replies.actions import ClaimedAction
from sayso.replies.history import CallHistory
from sayso.replies.values import key_of
from sayso.replies.vocabulary import (
    DISTINCT_THINGS,
    KINDS_OF_VERB,
    LIGHT_VERBS,
    MONEY_WORDS,
    VERB_OF_NOUN,
    VERB_OF_PAST,
    before_preposition,
    nouns_among,
    singular,
    stems_of,
    word_set,
)

_PAYING = word_set("process issue execute complete make submit initiate")
_SAID_OF_MONEY = word_set("send transfer move schedule")
MONEY_KINDS = word_set("pay refund buy")
UNDOING_KINDS = word_set("cancel delete")


class Meaning:
    """What a claim says was done, in the terms that tools are described in."""

    def __init__(self, action: ClaimedAction, history: CallHistory) -> None:
        objects = [word.lower() for word in action.objects]
        self.verb = action.verb.lower()
        if not history.tools_named(self.verb):
            stem = next(filter(history.tools_named, stems_of(self.verb)), self.verb)
            self.verb = VERB_OF_PAST.get(self.verb, stem)
        self.main_nouns = nouns_among(before_preposition(objects))
        things = [word for word in before_preposition(objects) if nouns_among([word])]
        self.last_noun = nouns_among(things[-1:])  # a "reservation note" is a note
        self.own = action.own
        self.keys = {key_of(value.text) for value in action.values if value.role != "detail"}
        self.all_keys = {key_of(value.text) for value in action.values}
        self.nouns = nouns_among(objects)
        self.is_loosely_worded = self.nouns.isdisjoint(DISTINCT_THINGS)
        head = map(singular, before_preposition(objects)[:6])
        named = [VERB_OF_NOUN[word] for word in head if word in VERB_OF_NOUN]
        self.is_light = self.verb in LIGHT_VERBS and not history.tools_named(self.verb)
        self.is_vague = self.is_light and not named  # "the voucher has been issued" fits any voucher tool
        if self.is_light and named:
            self.verb = named[0]
        kinds = set(KINDS_OF_VERB.get(self.verb, ()))
        self.has_amount = any(value.kind == "amount" and value.role != "detail" for value in action.values)
        is_money = self.has_amount or bool(self.nouns & MONEY_WORDS)
        if self.verb in ("send", "create", "add"):
            kinds.update(kind for verb in named[:1] for kind in KINDS_OF_VERB[verb])
        if is_money and (self.verb in _SAID_OF_MONEY or (self.is_vague and self.verb in _PAYING)):
            kinds.add("pay")
        if self.is_light and "transaction" in self.nouns:
            kinds.update(("buy", "refund"))
        self.kinds = frozenset(kinds)
        self.undoes = bool(kinds) and kinds <= UNDOING_KINDS
