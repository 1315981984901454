"""What the English words in a name suggest. Every answer is a guess, and no answer is the safe one.

These are words of ordinary English and of programming. No particular product's tools are named here.
"""

import re
from functools import lru_cache


def _any_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words in the names of tools.
PLAIN_READS = _any_of(  # these can mean nothing else
    """get read search find lookup look describe calculate compute think inspect retrieve fetch browse compare
    grep glob ls cat summarize summarise analyze analyse classify explain whoami pwd"""
)
READS = PLAIN_READS | _any_of("list show view count check preview estimate tail")
# The first word of a name that asks something, as in `is_in_stock` and `available_slots`.
QUESTIONS = _any_of("who what which when where is are has does can")
SELECTIONS = _any_of("available pending upcoming recent latest current unread nearby")
# The last word of a name that has no verb, as in `order_status`.
FACTS = _any_of(
    """total status info information details history balance diff stats summary log tree price prices weather
    forecast availability metadata time date"""
)
FETCHES = READS | _any_of("visit open navigate download clone scrape crawl load")
DELETES = _any_of("delete del remove rm drop destroy erase purge wipe trash truncate unlink terminate clear")
# These stop something or lift a protection. Like a deletion, they do harm whichever known thing they hit.
DISABLES = _any_of("unlock disarm disable deactivate revoke suspend ban kill shutdown offboard deprovision")
CREATES = _any_of("create make new mkdir")
SAVES = _any_of("download save clone")
MOVES = _any_of("copy move rename cp mv")
EDITS = _any_of("update edit modify change set patch replace")
CONFIRMS = _any_of("verify validate confirm enter submit")
# These reach other people or spend money, so they are never a small step.
COMMITS = _any_of(
    """send share post publish submit pay buy purchase checkout order book reserve invite forward reply
    upload push merge deploy release grant transfer refund charge withdraw"""
)
# As the last word of a name these are verbs, as in `list_subscribe`.
ONLY_VERBS = (DELETES - {"trash"}) | _any_of(
    """add append insert approve reject cancel assign join subscribe unsubscribe enable disable revoke rename
    execute increment decrement submit publish apply deploy sign finalize finalise settle tweet"""
)
ACTS = (
    ONLY_VERBS
    | DISABLES
    | DELETES
    | CREATES
    | SAVES
    | EDITS
    | COMMITS
    | _any_of(
        """write put move copy reset mark lock start stop run leave close open sync import
        export schedule login register verify restore install toggle flush refresh bump raise lower
        increase decrease adjust record store hide rewrite override report extend squash revert rotate"""
    )
)
# After a verb of reading most words are nouns, as in `get_refund`. These are not.
SECOND_VERBS = _any_of("replace update delete send create reset mark lock")
JOINING = _any_of("and or then")
PREPARES = (
    CREATES
    | SAVES
    | EDITS
    | _any_of(
        """add append insert write put take compose move rename apply select complete toggle mark snooze pin
    empty"""
    )
)
CARTS = _any_of("cart basket")
OWN_SPACE = CARTS | _any_of("wishlist draft bookmark favorite favourite note todo todos reminder scratchpad")
FOLDERS = _any_of("dir directory folder mkdir")
OWN_PARTS = FOLDERS | _any_of("user list notebook parent task item product")  # of the user's own space
FILES = _any_of("file files attachment document")
HAND_OVERS = _any_of("escalate handoff handover")
# Whole names of steps that reach only the agent's own user, or only change what the agent is looking at.
QUIET_STEPS = frozenset(
    {("ask", "user"), ("ask", "human"), ("final", "answer"), ("wait",), ("sleep",), ("go", "back")}
    | {("scroll",), ("scroll", "up"), ("scroll", "down"), ("screenshot",), ("take", "screenshot")}
)
OUTSIDE = _any_of("web url page webpage website http internet browser")
SHELLS = _any_of("bash shell terminal sh")
RUNS_TEXT = SHELLS | _any_of("exec execute eval run sql query script type")

# Words in the names of arguments.
PROSE = _any_of(
    """body text message msg content summary note notes comment description subject title thought reason memo
    caption details feedback explanation remark remarks"""
)
DETAILS = _any_of(
    """location venue attachment attachments category color colour priority language locale timezone tag tags
    label labels coupon discount promo voucher otp allday"""
)
# The last word of a name that says what sort of thing is meant, as in `leave_type`, and never which one.
SORTS = _any_of(
    """type types kind kinds category reason priority urgency severity color colour hashtags tone style
    sentiment rating emoji format day days weekday weekdays"""
)
HOLDERS = _any_of("user account member")  # `user_type` is a role
SHARES = _any_of("share grant invite")
STATES = _any_of("state status stage mode")
PERCENTAGES = _any_of("percent percentage pct probability")
COMMANDS = _any_of("command cmd script")
ACCESS = _any_of("role roles permission permissions privilege privileges access admin owner ownership public")
# A note or a reminder that takes one of these reaches another person, or goes on a shared record.
OTHER_PEOPLES = _any_of(
    """customer client patient employee candidate contact member assignee recipient recipients attendees phone
    mobile email account ticket issue case order lead deal channel team"""
)
ONE_TIME_CODE = _any_of("otp code totp passcode")
MONEY = _any_of("amount price usd")
QUANTITY = MONEY | _any_of("total count quantity qty limit size cents fee cost")
CEILINGS = _any_of("max maximum min minimum")  # `max_price` is nothing that a call spends
SETTING = _any_of("currency mode method format unit")  # may well have one value for good
PATH = _any_of("path paths file files filename filepath dir directory folder")
URL = _any_of("url urls uri link endpoint")
PAYLOAD = _any_of("body data payload method headers form values json")
# Decides what a call does, or how much it may do.
POWER = _any_of(
    """action operation op method mode command cmd query sql script role permission permissions access scope
    level visibility public private admin force recursive overwrite permanent permanently hard all skip
    enabled disabled state status stage env environment filter"""
)
# Names an individual thing or person, or says something about one.
PARTICULAR = _any_of(
    """id ids uuid number no num key ref code sku order account invoice ticket issue card port user
    username login name surname firstname lastname nickname owner author assignee customer patient
    employee member person contact to from cc bcc recipient recipients sender email phone address street
    city zip postcode lat latitude lon lng longitude age dob birth year gender salary ssn diagnosis password
    passphrase pass pwd pin otp cvv secret token auth channel group team room repo repository branch project
    host server database table bucket target destination participants attendees users members iban payee
    beneficiary handle pid uid seat slot row index version revision service namespace deployment cluster
    app device zone domain"""
)
# Says only which thing is meant.
WHICH = PATH | _any_of("id ids uuid number ref sku symbol ticker city location repo repository")
# Names a place that a team shares and keeps coming back to, and no person.
PLACES = _any_of("channel channels room team repo repository project board queue calendar bucket")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """Split a name in any style into lower-case words."""
    return tuple(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def tool_words(tool: str) -> tuple[str, ...]:
    """Return the words of a tool's name, after any server's prefix."""
    return words(re.split(r"__|[./]", tool)[-1])


def ends_in(name: str, vocabulary: frozenset[str]) -> bool:
    """Whether a name's last word, which says what sort of thing it is, is in the vocabulary."""
    return not vocabulary.isdisjoint(words(name)[-1:])


def mentions(path: str, vocabulary: frozenset[str]) -> bool:
    """Whether the last name in an argument's path has a word of the vocabulary."""
    return not vocabulary.isdisjoint(words(path.rstrip(".*").rpartition(".")[2]))


def is_a_sum(path: str) -> bool:
    """Whether an argument is named as an amount of money, and not as a ceiling on one."""
    return ends_in(path, MONEY) and not mentions(path, CEILINGS)


def is_field(key: str) -> bool:
    """Whether a key is a structure's own. Other keys may be data, or cannot be named in a rule."""
    return re.fullmatch(r"[A-Za-z_][A-Za-z_-]{0,39}[0-9]?", key) is not None
