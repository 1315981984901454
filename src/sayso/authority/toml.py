"""Reading TOML that people wrote, with an error that names a character they cannot see."""

import re
import tomllib
import unicodedata
from typing import Any

# Comments and strings may hold any text. Anywhere else, TOML allows only printable ASCII and tabs.
_TOKENS = "|".join(
    [
        r"#.*",
        r'"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}',
        r"'''(?:[^']|'(?!''))*+'{0,5}",
        r'"(?:[^"\\\n]|\\.)*+"?',
        r"'[^'\n]*+'?",
        r"(?P<stray>[^\t\r\n -~])",
    ]
)


def read_toml(data: bytes) -> dict[str, Any]:
    """Parse TOML in UTF-8, with or without a BOM. Raises `ValueError`."""
    text = data.decode("utf-8-sig")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(_stray_character(text) or str(error)) from None


def _stray_character(text: str) -> str | None:
    """Describe the first no-break space, curly quote or the like. Web pages and editors put them in."""
    for token in re.finditer(_TOKENS, text):
        if character := token["stray"]:
            line = text.count("\n", 0, token.start()) + 1
            column = token.start() - text.rfind("\n", 0, token.start())
            name = unicodedata.name(character, "a character with no name")
            return (
                f"line {line}, column {column} has U+{ord(character):04X} ({name}), which TOML allows only"
                " inside straight quotes; retype it as plain ASCII, or put the word in straight quotes"
            )
    return None
