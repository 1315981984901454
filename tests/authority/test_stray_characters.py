"""A character that a web page or a word processor put into a policy is named in the error."""

import pytest

from sayso import ConfigError
from sayso.authority.policy import Policy

HEAD = '# it\'s café\u00a0time\nmodels = ["é\\"\u00a0", \'é\', """é\n"é" """, \'\'\'\né\'\'\']\n'


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('ttl =\u00a0"1h"', "column 6 has U+00A0 (NO-BREAK SPACE)"),
        ('\u200bttl = "1h"', "column 1 has U+200B (ZERO WIDTH SPACE)"),
        ("ttl = \u201c1h\u201d", "column 7 has U+201C (LEFT DOUBLE QUOTATION MARK)"),
        ('ttl = "1h"\u3000', "column 11 has U+3000 (IDEOGRAPHIC SPACE)"),
    ],
)
def test_the_character_and_its_place_are_named(line, named):
    with pytest.raises(ConfigError) as caught:
        Policy.parse(f"{HEAD}{line}\r\n".encode("utf-8-sig"))
    assert f"line 5, {named}" in str(caught.value)


def test_comments_and_strings_are_not_blamed_for_another_mistake():
    with pytest.raises(ConfigError, match=r"Invalid value \(at line 5"):
        Policy.parse(f"{HEAD}ttl = soon".encode())
