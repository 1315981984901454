from sayso.sanitize import PSEUDONYM, Pseudonyms, Vault, redact


def test_the_pattern_matches_a_pseudonym_and_no_other_stand_in():
    pseudonym = redact("203.0.113.7", treatment=Pseudonyms(bytes(32)))
    assert PSEUDONYM.fullmatch(pseudonym)["type"] == "IP_ADDRESS"
    assert not PSEUDONYM.search(redact("203.0.113.7"))
    assert not PSEUDONYM.search(redact("203.0.113.7", treatment=Vault()))
