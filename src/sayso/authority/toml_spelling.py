"""Spelling values and keys as TOML, for the policy lines that sayso proposes."""

import json
import re
from typing import Any


def toml(value: Any) -> str:
    """Spell printable text, a boolean or a list of them. For these, JSON is TOML."""
    return json.dumps(value, ensure_ascii=False)


def toml_key(name: str) -> str:
    """Spell a key, in quotes if it needs them."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml(name)
