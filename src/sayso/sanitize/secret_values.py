"""Decides whether the text after a label such as `password` or `token` is a secret.

Source code and documentation are full of these labels, followed by a variable, a type or a template. Each
exception here describes a form that a real secret does not take. When in doubt, the value is a secret.
The guesses about code apply only to text. A value under a key in a payload is judged by `could_be_secret`.
"""

import re

from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import PLACEHOLDER, Span

# Where a value begins and ends.
_QUOTED = regex(
    r"""(?:[bru]?"(?P<double>(?:[^"\\\n]|\\.)*+)|[bru]?'(?P<single>(?:[^'\\\n]|\\.)*+)"""
    r"""|`(?P<ticked>[^`\n]{0,256}+)|\\"(?P<escaped>(?:[^"\\\n]|\\\\\\.|\\[^"])*+))"""
)
_UNQUOTED = regex(r"""(?:[^\s"'`\\&;,<，。、；]|[&;,](?![\w.-]{1,32}=)(?=[^\s"'\\])|<(?!/)|'(?=\w))++""")
_UNQUOTED_IN_ASCII = regex(r"""(?:[!#-&(-+\--;=-\[\]-_a-~]|[,<](?=[A-Za-z0-9]))++""")
_COOKIES = regex(r"""[\w.-]{1,64}=[^\s"'\\;]++(?:; ?[\w.-]{1,64}=[^\s"'\\;]*+)*+""")
_AUTH_SCHEME = regex(r"(?i:basic|bearer|token|bot|digest|negotiate|apikey) ")
_UNSPACED_SCRIPT = regex(r"[\u2e80-\ud7af]")  # Chinese, Japanese and Korean

# Values that stand where a secret would be.
_NO_VALUE = regex(
    r"(?i:|none|null|nil|true|false|[*x.•-]{3,}|<[\w |/-]{1,40}>"
    r"|[$#]?\{\{?[\w .:-]{0,60}\}?\}|%(?:\(\w+\))?s|bearer|\[?redacted\]?"
    r"|(?:[a-z]{2,12}\d{0,2}[-_]|v\d-){0,4}"  # a provider's prefix, as in `sk-ant-xxxxx`
    r"(?:x{3,}|(?<=[-_])\*|your[-_ ](?:[a-z]{1,16}[-_ ]){0,4}(?:key|token|secret|password)(?:[-_ ]here)?))"
    r"|\$[A-Z_]+|\$[({].{0,60}|\$\{[A-Za-z_][\w.()]{0,64}+\}.{0,256}"
)
# What a manifest or a lock file says about a package with a name such as `cookie` or `next-auth`.
_VERSION = r"v?\d{1,4}(?:\.(?:\d{1,4}|[x*])){1,2}(?:-(?:alpha|beta|rc|next|canary)[.\d]{0,8})?"
_RELEASE = regex(r"\d{1,2}\.\d{1,2}\.\d{1,2}")
_PACKAGE_NAME = regex(r"[@a-z\d/]+(?:-[a-z\d]+)+")
_VERSION_RANGE = regex(rf"(?:(?:[~^]|[<>~=]?=|[<>]) ?{_VERSION}[ ,|]{{0,4}}){{1,6}}")
_ABOUT_A_PACKAGE = regex(
    rf"{_VERSION}|[~^]\d{{1,3}}|\*|latest|(?:workspace|catalog):[*^~]?"
    r"|sha(?:1|512)-[A-Za-z0-9+/]{27,86}={1,2}|https://[\w./@-]{1,200}\.tgz"
)
# A ticker or a setting. Under "auth" and "pass" people do keep passwords that are plain words.
_MEANS_ANOTHER_THING = regex(
    r"(?i:token|pin)=(?:[A-Z]{2,6}|[A-Z]?[a-z]{2,8})"
    r"|(?i:(?:auth|pass|authorization|credentials)=(?:yes|no|on|off|ok|pass|fail|(?:en|dis)abled|required"
    r"|optional|basic|digest|oauth2?|oidc|jwt|sso|saml|ldap|pending|approved|denied|include|omit|same-origin))"
)
_ABOUT_ACCESS = regex("auth(?:orization)?|credentials")

# A generated password may begin as code does, but it has scattered digits and a symbol that code seldom has.
_GENERATED = regex(
    r"""(?!\$[{(]|https?:)(?=[^\s"'/]{0,32}?[!@#%^])(?=[^\s"'/]{0,32}?\d[^\s\d"'/.:]{1,12}\d)[^\s"'/]{10}"""
)
# Code that follows a label.
_EXPRESSION = regex(
    r"""(?x)
      [=:>({\[|] | --?[a-z]                             # an operator, a bracket or the next option
    | [A-Za-z_.]{1,64}+[()\[]                           # a call or an index
    | (?=[\w.]{0,64}?[a-z]{3})[A-Za-z_][\w.]{1,96}+     # a call of a name with digits in it
      \((?:[A-Za-z_"'][\w."'=, ]{0,64}+)?(?:\)(?=[\s;,)]|\.[a-z]{3}|\Z)|(?<=[a-z]{3})\(|\r?\n)
    | [A-Za-z_.]{3,64}+\?\.[a-z]{3}                     # an optional member
    | [A-Za-z_$]{1,2}(?:,(?:\.\.\.\w|[A-Za-z]{3,32}+:)|\}[),;=])  # a variable in minified code
    | (?:self|this)\. | \$?[A-Za-z_]{3,64}+->           # a member
    | [~.]{0,2}/\w{1,64}+/ | https?: | /\^\w{3}         # a path, a URL or a regular expression
    | &?(?:\w{1,32}+::){0,4}[A-Za-z]{3,64}+<[\w&'(\[][\w&'()\[\]<:;,. ]{0,64}+>  # a generic type
    | &(?:'[a-z]{1,8}|mut)\ | &\[u8 | [a-z_]{3,32}+::[A-Za-z]{3} # a reference or a path in Rust or C++
    | \d\ ?<< | 0x[0-9A-Fa-f]{1,16}+U?L                 # a flag's value
    | (?: [*&$]{1,2}[A-Za-z_]{1,64}+                    # a pointer or a shell variable
        | [A-Za-z_]{1,64}+(?:\.\w{1,64}+){1,8}+(?<!\d)  # a dotted name
        | \w{1,32}+:                                    # the next label
      )(?=[\s,;)}"'`]|:\s|\Z)
    """
)
# A grammar's rule, such as `1*tchar`, or a member such as `oauth2.auth`. A password may look like either.
_EXPRESSION_FOR_A_TOKEN = regex(r"1\*<?[a-z]{3,16}+(?!\S)|\w{1,32}+\.\w{0,32}(?i:auth|token|key)\b")
# A member of an interface, such as `  auth: SMTPAuthData;`.
_TYPED_MEMBER = regex(r"(?m)^[ \t]{1,32}+(?:readonly )?\w{1,64}+: \Z")
_TYPE_AND_END = regex(r"[A-Z][A-Za-z]{2,48}+(?:\[\])?(?:;\r?\n| \| [A-Za-z])")
_PASSED_TEST = regex(r"PASS: (?:(?i:test)|[\w.-]+[/:]|\w+\.(?:py|sh|c|js)\b)")
_IN_SHELL_EXPANSION = regex(r"\$\{\w{1,64}:\Z")
_CLOSING_TAG = regex(r"[^\n<]{0,100}+</")
_CLOSES_A_CALL = regex(r"\r?\n[ \t]{0,64}+\)")
_NAME_BEFORE_SIGN = regex(r"([A-Za-z_][\w-]{0,63}+)\W{1,24}\Z")
_ENVIRONMENT_VARIABLE = regex(r"(?:[A-Z]{2,16}_){1,4}(?:API_KEY|ACCESS_KEY|CREDENTIALS|(?<!SECRET_)TOKEN)")
_NOT_A_LETTER = regex(r"[\W_]")

# Words, which may be either a variable or a weak password.
_WORD = regex(r"(?:[^\W\d]|-)+|[A-Z][a-z]{0,16}\d{1,5}(?:[A-Z][a-z]{2,16}){1,4}(?<=Key)")
_AMBIGUOUS_LABEL = regex(r"(?:token|auth|credentials?|pass|pw|pin)\b")
_VARIABLE = regex(
    r"(?i:(?:pass|pwd|secret|token|key|auth|cookie|credential).*|str(?:ing)?|bytes|int|bool|any|optional"
    r"|required|undefined|value|self|await|new|not|if|lambda|text)"
    # A name of several words is a variable only if one of them says what it holds.
    r"|(?=.*(?i:pass|pwd|pw\b|secret|token|key|auth|cred|cookie|value|input|arg|param|hash|env|conf|default"
    r"|name|data|str|text|type|field|header|result|property))"
    r"(?:[A-Za-z]*_\w*|[A-Za-z][a-z\d]*+(?:[A-Z][a-z]{2,}+)+)"
)
_TYPE = regex(
    r"(?i:str(?:ing)?|bytes|int|bool(?:ean)?|any|optional|required|undefined|text|value)"
    r"|[A-Z]\w*(?:Str|String|Bytes|Type|Types|Field|Jar)"
)
_ENDS_A_SETTING = regex(r"""[ \t]{0,8}(?:[\r\n&;"'<，。]|\\[nr"]|$|\w{1,24}[=:]|--?\w)""")
# A line that holds one name and one value, as in YAML. With "=" it is INI, unless it is indented as code is.
_OPENS_A_LINE = regex(
    r"(?m)(?:^|(?<=\\n))\ufeff?(?:[ \t]{0,32}+(?:- )?[\w.-]{1,64}+:|[\w.-]{1,64}+[ \t]{0,16}=)[ \t]{0,16}\Z"
)
_ENDS_A_LINE = regex(r"[ \t]{0,8}(?:[\r\n]|\\[nr]|$|[ \t][#;])")


def could_be_secret(type: str, value: str, key: str = "") -> bool:
    """Return whether `value` could be a secret, and is not a blank, a template or a package's version."""
    if len(key) <= 13 and _MEANS_ANOTHER_THING.fullmatch(f"{key}={value[:16]}"):
        return False
    if _NO_VALUE.fullmatch(value) or PLACEHOLDER.fullmatch(value) or _VERSION_RANGE.fullmatch(value):
        return False
    if type == "PASSWORD":  # someone's password may be "1.2.3", unless the key is a package's name
        return not (_PACKAGE_NAME.fullmatch(key) and _RELEASE.fullmatch(value))
    return not _ABOUT_A_PACKAGE.fullmatch(value)


def secret_after(text: str, label: re.Match[str], type: str) -> Span | None:
    """Return where the secret after a label is, or None if what follows is not one.

    `label` matched the label and its sign, in lower case. Its group `says` matched if the sign is a word
    such as "is", and its group `flag` if the sign is only a space.
    """
    start = label.end()
    if label["says"] and (label[0].startswith("pass ") or text.startswith("`", start)):
        return None  # "the options to pass to `run`"
    if label[0].startswith("pwd") and text.endswith(("$", "OLD"), 0, label.start()):
        return None  # the shell's working directory
    if quoted := _QUOTED.match(text, start):
        return _quoted_secret(text, label, quoted.span(quoted.lastindex or 0), type)
    return _unquoted_secret(text, label, type)


def _setting_named(label: re.Match[str]) -> str:
    """Return the label if it may name a setting, as in `auth: oauth2`, or else an empty string."""
    name = _ABOUT_ACCESS.match(label[0])
    return name[0] if name else ""


def _after_scheme(text: str, label: re.Match[str], start: int, end: int) -> int:
    """Skip the word "Bearer" or "Basic" in an `Authorization` header."""
    scheme = label[0].startswith("auth") and _AUTH_SCHEME.match(text, start, end)
    return scheme.end() if scheme else start


def _quoted_secret(text: str, label: re.Match[str], span: Span, type: str) -> Span | None:
    start, end = span
    start = _after_scheme(text, label, start, end)
    value = text[start:end]
    # In `input("Password: ")` and `"PWD="+dir`, the quote closes a string. It does not open one.
    if text[start : start + 1] in " ),;:}]" and not _GENERATED.match(text, start):
        return None
    if value.startswith("+") and text.endswith(text[start - 1], 0, label.start()):
        return None
    if len(value) == 1 and (not value.isalnum() or label[0].startswith("accesskey=")):
        return None  # a symbol, or a keyboard shortcut in HTML
    if not could_be_secret(type, value, _setting_named(label)) or _is_elided(value):
        return None
    if type == "SECRET" and _is_a_name(text, label, value):
        return None
    return start, end


def _unquoted_secret(text: str, label: re.Match[str], type: str) -> Span | None:
    start = _after_scheme(text, label, label.end(), len(text))
    has_scheme = start > label.end()
    if text.startswith(("?", "+", "-"), start) and _IN_SHELL_EXPANSION.search(
        text, max(start - 67, 0), start
    ):
        if text[start] != "-":
            return None  # `${TOKEN:?message}`
        start += 1  # `${TOKEN:-default}`, where the default may be a real secret
    if _is_code(text, label, start, type):
        return None
    value = _unquoted_value(text, label, start, type)
    end = start + len(value)
    if not could_be_secret(type, value, _setting_named(label)):
        return None
    if (has_scheme and len(value) > 7) or _is_unquoted_secret(text, label, value, end, type):
        return start, end
    return None


def _is_code(text: str, label: re.Match[str], start: int, type: str) -> bool:
    if _GENERATED.match(text, start):
        return False
    if text.startswith(">@", start - 1) and not _CLOSING_TAG.match(text, start):
        return True  # `<password>@host` in a usage line
    if _EXPRESSION.match(text, start) or _PASSED_TEST.match(text, label.start()):
        return True
    if type != "SECRET":
        return False
    if _TYPE_AND_END.match(text, start) and _TYPED_MEMBER.search(text, max(start - 128, 0), start):
        return True
    return bool(_EXPRESSION_FOR_A_TOKEN.match(text, start))


def _unquoted_value(text: str, label: re.Match[str], start: int, type: str) -> str:
    """Return the value at `start`, without the punctuation of the sentence around it. It may be empty."""
    pattern = _UNQUOTED
    if label[0].startswith("cookie"):
        pattern = _COOKIES
    elif _UNSPACED_SCRIPT.match(label[0]):  # no space marks where the sentence goes on
        pattern = _UNQUOTED_IN_ASCII
    match = pattern.match(text, start)
    if not match or not could_be_secret(type, match[0]) or _is_elided(match[0]):
        return ""
    value = match[0]
    return value.rstrip("." if "(" in value else ".)]}")


def _is_elided(value: str) -> bool:
    """Return whether only a key's prefix is shown, as in `sk-...`."""
    return len(value) <= 12 and value.endswith(("-...", "_..."))


def _is_a_name(text: str, label: re.Match[str], value: str) -> bool:
    """Return whether a constant holds a secret's name: `API_KEY = "apiKey"`, `key = "OPENAI_API_KEY"`."""
    if _ENVIRONMENT_VARIABLE.fullmatch(value):
        return True
    if len(value) > 64 or value.lower() == "secret":  # people do use that word as one
        return False
    name = _NAME_BEFORE_SIGN.search(text, max(label.start() - 48, 0), label.end())
    letters = _NOT_A_LETTER.sub("", value).lower()
    return bool(name and len(letters) >= 5 and _NOT_A_LETTER.sub("", name[1]).lower().endswith(letters))


def _is_unquoted_secret(text: str, label: re.Match[str], value: str, end: int, type: str) -> bool:
    """Tell `password=hunter2` from `password=password`, `token: str` and "the password is wrong"."""
    if value.isdigit():
        if label[0].startswith("cv"):
            return len(value) >= 3
        return len(value) >= (4 if type == "PASSWORD" else 8)
    if label["flag"] and label[0].startswith("pin") and _ABOUT_A_PACKAGE.fullmatch(value):
        return False  # "pin 3.12" fixes a version
    if len(value) < 3 or not _WORD.fullmatch(value):
        return len(value) >= (4 if type == "PASSWORD" else 6)
    return _is_secret_word(text, label, value, end, type)


def _is_secret_word(text: str, label: re.Match[str], word: str, end: int, type: str) -> bool:
    """Judge a value with no digit or symbol in it, which only its surroundings can tell from a variable."""
    if label["says"]:
        is_own = text[max(label.start() - 3, 0) : label.start()].lower() == "my "
        return is_own and type == "PASSWORD" and not word.endswith(("ed", "ing", "wrong", "not", "correct"))
    if word == "inherit" and label[0].startswith("secrets"):  # a keyword of GitHub's workflows
        return False
    if _is_setting(text, label, word, end):
        return True
    if _AMBIGUOUS_LABEL.match(label[0]) and len(word) < 16 and not text[label.start()].isupper():
        return False
    is_variable = _VARIABLE.fullmatch(word)
    if is_variable and _CLOSES_A_CALL.match(text, end):
        return False
    ends_a_setting = bool(_ENDS_A_SETTING.match(text, end))
    if label[0].endswith(("=", ">")):  # with no space after the sign, one of the two signs is enough
        return ends_a_setting or not is_variable
    return ends_a_setting and not is_variable


def _is_setting(text: str, label: re.Match[str], word: str, end: int) -> bool:
    """Return whether this is plainly configuration, where even `my_secret_pw` is a value."""
    if label[0].endswith("=") and text[label.start() : label.end()].isupper():  # an environment variable
        return text[end : end + 1] not in (",", ")")
    if not _ENDS_A_LINE.match(text, end) or _TYPE.fullmatch(word):
        return False
    if not _OPENS_A_LINE.search(text, max(label.end() - 128, 0), label.end()):
        return False
    return "_" in word or not _AMBIGUOUS_LABEL.match(label[0])
