"""The English words for actions, sorted into kinds.

A claim and a tool match when their words share a kind. These are words of general English: no entry is here
for the sake of one tool.
"""

import re
from functools import lru_cache


def word_set(text: str) -> frozenset[str]:
    """Return the words of a text that is written as a list with spaces."""
    return frozenset(text.split())


# A verb may be of several kinds: "transferred" is said of money, and of a caller.
_VERBS_BY_KIND = {
    "send": "send email mail message text forward reply respond notify post publish tweet comment dispatch"
    " resend announce broadcast remind ping fax",
    "share": "share grant invite",
    "invite": "invite",
    "pay": "pay repay transfer wire deposit withdraw charge bill debit settle donate disburse remit",
    "refund": "refund reimburse credit return",
    "buy": "buy purchase order repurchase reorder checkout",
    "sell": "sell",
    "redeem": "redeem",
    "waive": "waive",
    "book": "book reserve schedule rebook arrange",
    "create": "create add insert generate open file register enroll log record fork initialize draft"
    " provision lodge onboard",
    "write": "write save append store upload add edit insert attach copy commit push export import",
    "update": "update change modify edit adjust set reset rename replace correct amend upgrade downgrade"
    " switch reschedule rebook move extend increase decrease reduce raise lower mark assign reassign"
    " exchange postpone renew convert enable disable activate deactivate turn configure label tag"
    " scale resize rotate reroute redirect swap bump promote demote reconcile reopen reactivate resume"
    " reinstate unassign hide unhide deprioritize dim snooze",
    "delete": "delete remove erase clear purge drop revoke archive discard unsubscribe uninstall empty wipe"
    " destroy decommission trash unpublish",
    "cancel": "cancel void terminate stop halt close unsubscribe withdraw abort kill unenroll",
    "move": "move rename transfer copy",
    "hand over": "escalate transfer",
    "download": "download clone pull save export",
    "close": "close resolve merge",
    "approve": "approve accept reject decline sign authorize acknowledge",
    "block": "block unblock lock unlock freeze unfreeze suspend ban pause mute unmute silence quarantine arm"
    " disarm",
    "follow": "star unstar follow unfollow subscribe pin",
    "deploy": "deploy release install restart reboot launch restore ship rollback revert redeploy",
    "start": "start trigger queue launch",
    "verify": "verify authenticate login",
}
# A past form and the word after it, which together mean one of those verbs.
VERB_OF_PHRASE = {
    tuple(phrase.split()): verb
    for verb, phrases in {
        "create": "set up, spun up, opened a, opened an, raised a, raised an, logged a, logged an",
        "book": "blocked out, blocked off",
        "rollback": "rolled back",
        "deploy": "rolled out",
        "trigger": "kicked off",
        "terminate": "shut down, shut off",
        "delete": "took down, taken down, tore down, torn down",
        "cancel": "called off",
        "enable": "turned on, switched on",
        "disable": "turned off, switched off",
        "enroll": "signed up",
        "escalate": "handed over, handed off",
        "deposit": "topped up",
        "submit": "put in",
        "complete": "checked off, ticked off",
    }.items()
    for phrase in phrases.split(", ")
}
# These say only that something was done. The noun says what: "your refund has been processed".
LIGHT_VERBS = word_set("process complete make issue initiate place submit apply finalize confirm execute")
_NOUNS_BY_VERB = {
    "refund": "refund reimbursement return",
    "pay": "payment transfer transaction charge deposit withdrawal donation",
    "buy": "purchase order checkout",
    "book": "booking reservation appointment",
    "cancel": "cancellation cancelation",
    "update": "update change modification upgrade downgrade adjustment exchange",
    "delete": "deletion removal",
    "invite": "invitation invite",
    "escalate": "escalation",
    "push": "push",
    "deploy": "deployment",
}
VERB_OF_NOUN = {noun: verb for verb, nouns in _NOUNS_BY_VERB.items() for noun in nouns.split()}

# Other kinds of tool that can do the same job, if they act on the thing that the claim names.
ALSO_DONE_BY = {
    "send": word_set("share invite create"),
    "share": word_set("send create update"),
    "invite": word_set("create book send write"),
    "pay": word_set("buy"),
    "refund": word_set("pay send"),
    "buy": word_set("book pay"),
    "book": word_set("create update buy"),
    "create": word_set("book write update share send buy download invite"),
    "write": word_set("create update send download share book invite move"),
    "update": word_set("write create book move close block delete cancel share"),
    "delete": word_set("cancel update write move"),
    "cancel": word_set("delete update refund"),
    "move": word_set("update"),
    "close": word_set("update"),
    "approve": word_set("update send"),
    "block": word_set("update"),
    "follow": word_set("create update"),
    "hand over": word_set("create send update"),
    "waive": word_set("refund update delete cancel"),
    "sell": word_set("buy create"),
    "redeem": word_set("buy pay update"),
    "start": word_set("create deploy update download write"),
}
# Kinds that people say for each other, even without the tool's noun: "saved the report" for a new file.
INTERCHANGEABLE = {
    "write": {"create"},
    "create": {"write", "book"},
    "invite": {"create", "book"},
    "book": {"create"},
    "update": {"write"},
    "delete": {"cancel"},
    "cancel": {"delete"},
}
_OPPOSITE_SIDES = (
    ("approve accept", "reject decline"),
    ("enable activate reactivate", "disable deactivate"),
    ("upgrade promote increase", "downgrade demote decrease"),
    ("arm", "disarm"),
)
# Kinds of call that often move money on the side: cancelling an order refunds it.
MONEY_MOVED_BY = {
    "refund": word_set("cancel update pay"),
    "waive": word_set("refund update"),
    "pay": word_set("buy book update refund cancel"),
}
# An agent can do these in its own text or reasoning, so they need an object that only a tool can change.
EVERYDAY_KINDS = word_set("create write update delete move")
# What a system sends of its own accord after another action.
NOTICES = word_set("confirmation notification receipt invoice invitation invite code otp link verification")
# What an agent makes in the reply itself, with no tool.
PROSE = word_set(
    "summary list table overview breakdown plan itinerary draft outline comparison analysis answer response"
    " explanation example calculation estimate total recommendation suggestion option search query mistake"
    " error assumption note poem story essay version translation paragraph sentence wording text code"
    " function snippet below above result criteria filter step duplicate"
    " formula format formatting chart figure number tone"
)
READ_VERBS = word_set(
    "get list read search find fetch lookup look view show browse check describe query retrieve count"
    " calculate compute think inspect scan preview summarize analyze ls cat grep glob"
)
# A tool with one of these words can do almost anything.
GENERAL_TOOL_WORDS = word_set(
    "bash shell terminal exec execute run eval sql python script command http api click input press"
    " computer agent delegate invoke"
)
# A tool for one of these is not a tool for another.
DISTINCT_THINGS = word_set(
    "file event email repository branch ticket password subscription reservation order contact"
    " channel database"
)
# Things that are kept in some system, so that only a tool can change them.
RECORDS = DISTINCT_THINGS | word_set(
    "account invitation invite request application claim case dispute incident alert job task invoice card"
    " server service instance pipeline deployment workflow campaign membership shipment form key"
    " customer member participant cart record profile address page post policy setting limit"
    " transaction payment flight baggage passenger seat directory issue permission role license device"
    " message"
)
MONEY_WORDS = word_set("money fund payment cash transaction")

_IRREGULAR = {
    "send": "sent",
    "resend": "resent",
    "pay": "paid",
    "repay": "repaid",
    "buy": "bought",
    "make": "made",
    "write": "wrote written",
    "withdraw": "withdrew withdrawn",
    "freeze": "froze frozen",
    "unfreeze": "unfroze unfrozen",
    "sell": "sold",
    "hide": "hid hidden",
    "unhide": "unhid unhidden",
    "broadcast": "broadcast broadcasted",
    "set": "set",
    "reset": "reset",
    "cancel": "canceled cancelled",
    "label": "labeled labelled",
    "email": "emailed e-mailed",
    "repurchase": "repurchased re-purchased",
    "complete": "completed complete successful",
    "finalize": "finalized finalised",
    "authorize": "authorized authorised",
}
_DOUBLE_LAST_LETTER = word_set("transfer submit commit drop stop log tag ban star unstar pin ship swap dim")


def past_forms(verb: str) -> list[str]:
    """Return the past tense and past participle of a verb."""
    if verb in _IRREGULAR:
        return _IRREGULAR[verb].split()
    if verb in _DOUBLE_LAST_LETTER:
        return [f"{verb}{verb[-1]}ed"]
    if verb.endswith("y") and not verb.endswith(("ay", "ey", "oy")):
        return [f"{verb[:-1]}ied"]
    return [verb.removesuffix("e") + "ed"]


def _kinds_by_verb() -> dict[str, frozenset[str]]:
    kinds: dict[str, frozenset[str]] = {}
    for kind, verbs in _VERBS_BY_KIND.items():
        for verb in verbs.split():
            kinds[verb] = kinds.get(verb, frozenset()) | {kind}
    return kinds


KINDS_OF_VERB = _kinds_by_verb()
VERB_OF_PAST = {past: verb for verb in (*KINDS_OF_VERB, *LIGHT_VERBS) for past in past_forms(verb)}

_FILLERS = word_set(
    "a an the your my our their his her its this that these those to for of in on at with from by and or as"
    " it them you new all both has have been is are was were successfully now also i we i've user id"
)
_PREPOSITIONS = word_set("to for of in into on at with from by under")
_SYNONYMS = {
    "meeting": "event",
    "appointment": "event",
    "calendar": "event",
    "document": "file",
    "folder": "directory",
    "dir": "directory",
    "repo": "repository",
    "mail": "email",
    "booking": "reservation",
    "bag": "baggage",
    "luggage": "baggage",
    "attendee": "participant",
    "reminder": "event",
}
_WORD_IN_NAME = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")


def words_in(name: str) -> list[str]:
    """Split a text or a name such as `sendEmail` or `send_email` into lower-case words."""
    return [word.lower() for word in _WORD_IN_NAME.findall(name)]


@lru_cache(maxsize=4096)
def singular(word: str) -> str:
    """Return a lower-case word without its plural ending."""
    if word.endswith("ies"):
        return word[:-3] + "y"
    if word.endswith(("sses", "ches", "shes", "xes")):
        return word[:-2]
    if word.endswith("s") and not word.endswith(("ss", "us", "is")):
        return word[:-1]
    return word


@lru_cache(maxsize=1024)
def opposites_of(verb: str) -> frozenset[str]:
    """Return the verbs of the same kind that do the reverse: `unlock` for `lock`, `reject` for `approve`."""
    opposites = {verb.removeprefix("un"), f"un{verb}"} - {verb}
    for one, other in (*_OPPOSITE_SIDES, *map(reversed, _OPPOSITE_SIDES)):
        if verb in one.split():
            opposites.update(other.split())
    return frozenset(opposites)


def stems_of(past: str) -> tuple[str, ...]:
    """Return the verbs that a regular past form could come from: `watered`, `archived`, `pinned`."""
    return (past[:-2], past[:-1], past[:-3], past[:-3] + "y") if past.endswith("ed") else ()


def before_preposition(words: list[str]) -> list[str]:
    """Return the words that name the thing itself: `user` in "user to the channel"."""
    end = next((index for index, word in enumerate(words) if word in _PREPOSITIONS), len(words))
    return words[:end]


def nouns_among(words: list[str] | tuple[str, ...]) -> frozenset[str]:
    """Return the lower-case words that could name a thing, with one spelling for each."""
    singulars = [singular(word) for word in words if word not in _FILLERS]
    return frozenset([_SYNONYMS.get(word, word) for word in singulars])
