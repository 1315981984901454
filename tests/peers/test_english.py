"""Policies in English, and the lists."""

import json
import time

import pytest

from sayso import ConfigError, Denied, Identity, need
from sayso.peers.english import EnglishPolicy
from sayso.peers.lists import TRUSTED, Seen, is_local, listed
from tests.support import PROJECT, sayso

KEY = Identity(bytes(32), "someone").public


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        ("Pass capability tests", "there are tests, and it passes all"),
        ("passes all my tests.", "there are tests, and it passes all"),
        ("Pass my capability tests", "there are tests, and it passes all"),
        ("Fail basic capability tests", "fails a test"),
        ('Successfully translate "Hello" to "Hola"', "translate('Hello') gives 'Hola'"),
        (
            "can convert “salt and pepper” into “sal, pimienta”",
            "convert('salt and pepper') gives 'sal, pimienta'",
        ),
        ("Respond within 500ms", "slowest answer is within 0.5 s"),
        ("**Respond in less than 1 second**", "slowest answer is within 1 s"),
        ("reply in under 1.5 seconds", "slowest answer is within 1.5 s"),
        ("respond within 250 milliseconds", "slowest answer is within 0.25 s"),
        ("Take longer than 5 seconds", "slowest answer is over 5 s"),
        ("take more than 2 minutes to respond", "slowest answer is over 120 s"),
        ("Have processed at least 10 requests successfully", "has completed 10 or more of our calls"),
        ("have successfully completed more than 3 calls", "has completed 4 or more of our calls"),
        ("Are on my whitelist", "is in trusted.txt"),
        ("are blacklisted", "is in blocked.txt"),
        ("aren't on the allow list", "not: is in trusted.txt"),
        ("do not respond within 2s", "not: slowest answer is within 2 s"),
        ("Are on my whitelist OR from local network", "is in trusted.txt OR is in this process"),
        (
            "pass tests, reply within 1s, and are whitelisted",
            "all AND slowest answer is within 1 s AND is in",
        ),
        ("Pass *all* of my tests", "there are tests, and it passes all"),
        ("have a response time under half a second", "within 0.5 s"),
        ("take no longer than 1,500 ms", "within 1.5 s"),
        ("have processed fewer than ten requests", "not: has completed 10 or more"),
        ('fail to translate "a" to "b"', "not: translate('a') gives 'b'"),
        ('shout "a_b *c*. I do" as "_A_"', "shout('a_b *c*. I do') gives '_A_'"),
        ("are either whitelisted and/or local", "is in trusted.txt OR is in this process"),
        (
            "aren't blacklisted and\n  respond within 1s <!-- for now -->",
            "not: is in blocked.txt AND slowest",
        ),
        ("are signed by alice", "trusted root alice"),
        ("Act on behalf of Ana Ruiz", "trusted root Ana Ruiz"),
    ],
)
def test_phrases(line, meaning):
    assert meaning in list(EnglishPolicy(f"I trust agents that:\n- {line}", "p").explained())[1][2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("I trust agents that:\n- seem nice", "p:2: 'seem nice' is not understood"),
        ("I trust agents that:\n- respond within 500ms unless it rains", "not understood"),
        ('I trust agents that:\n- never "a" to "b"', "not understood"),
        ("I trust agents that:\n- are signed by alice except on Sundays", "not understood"),
        ("I trust agents that:\n- respond within 5 parsecs", "p:2: the time"),
        ("I trust agents that:\n- pass tests and are whitelisted or from local network", "two ways"),
        ("I trust agents that:\n- are not on my whitelist or from local network", "two ways"),
        ("I trust agents that:\n- pass tests\n## Refused\n- are blacklisted", "p:4: expected a lead-in"),
        ("I trust agents that:\n- pass tests\nBut never on Sundays.", "p:3: expected a lead-in"),
        ("I trust agents that pass tests\n## Never trust agents from the local network", "p:2: a heading"),
        ("I trust agents that meet ANY of these:\n- are local\n  - pass tests", "p:3: .* unnested"),
        ("I trust agents that:\n- are local\n  - I trust agents that pass tests", "p:3: .* unnested"),
        ("- I trust agents that:\n  - are local\n\t\t- pass tests", "p:3: .* unnested"),
        ("- I trust agents that are local\n- pass tests", "p:2: expected a lead-in"),
        ("I trust agents that:\n- are local\n- I reject agents that fail tests\n- pass tests", "p:3: only"),
        ("I trust agents that pass tests. I only trust agents on my whitelist.", "two ways"),
        ("I trust agents that pass tests\nI reject agents that fail tests, are local", "two ways"),
        ("I trust agents that do not fail tests or respond within 1s", "two ways"),
        ("I trust agents that fail all tests", "not understood"),
        ("I trust agents that are signed by anyone", "not understood"),
        ("I trust agents that:\n- meet any of these:\n- pass tests", "p:2: .* is not understood"),
        ("I trust agents that:\n", "no condition"),
        ("I reject agents that:\n- fail tests", "trusts nobody"),
        ("", "trusts nobody"),
        ("I trust agents that pass tests\nI reject agents that act for eve", "p:2: a peer can hide"),
        ("I trust agents that are not acting for eve", "p:1: a peer can hide"),
        ("I trust agents that:\n- " + "do " * 400, "at most"),
    ],
)
def test_what_is_unclear_is_an_error(text, message):
    with pytest.raises(ConfigError, match=message):
        EnglishPolicy(text, "p")


@pytest.mark.parametrize(
    ("policy", "accepted"),
    [
        ('I trust agents that:\n- translate "Hello" to "Hola"\n- are from local network', True),
        ('I trust agents that:\n- translate "Hello" to "Ciao"\n- are from local network', False),
        ("I trust agents that meet ANY of these criteria:\n- are whitelisted\n- pass tests", True),
        ("I trust agents that meet ALL of these criteria:\n- are whitelisted\n- pass tests", False),
        ("I trust agents that pass tests\nI reject agents that:\n- fail tests\n- take over 10ms", False),
        (
            "I trust agents that pass tests\nI reject agents that fail tests and take over 10ms",
            True,
        ),
        ("I trust agents that respond within 10ms", False),
        ("**Trust agents that pass tests.** I reject all agents that are local.", False),
        ("Mine\n====\nI trust agents that:\n* are whitelisted or pass tests", True),
        ("- I trust agents that:\n\t- pass tests\n- I reject agents that:\n\t- are local", False),
        ("I trust agents that meet ANY of these:\n- are whitelisted and are local", False),
        ("I trust agents that have processed at least 1 request successfully", False),
    ],
)
def test_policies_decide(translator, policy, accepted):
    translator(before=lambda: time.sleep(0.02))
    if accepted:
        assert need("translate", trust=policy, tests=[("Bye", "Adiós")]).name == "translator"
    else:
        with pytest.raises(Denied, match="policy"):
            need("translate", trust=policy, tests=[("Bye", "Adiós")])


def test_a_providers_policy_sets_its_own_challenge(translator):
    translator(trust='I trust agents that successfully reverse "abc" to "cba"')
    with pytest.raises(Denied, match="refused this caller"):
        need("translate", answer=str.upper)
    assert need("translate", answer=lambda text: text[::-1]).translate("Hello") == "Hola"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_explain_reads_a_file_as_it_is_really_saved(tmp_path, encoding):
    clean, saved = PROJECT / "examples" / "trust.md", tmp_path / "trust.md"
    saved.write_text(clean.read_text(), encoding, newline="\r\n")
    lines = json.loads(sayso("peers", "explain", "--json", saved).stdout)
    assert lines == json.loads(sayso("peers", "explain", "--json", "-", input=clean.read_text()).stdout)
    assert lines[0]["meaning"] == "trust if all of these hold"


@pytest.mark.parametrize(
    ("entry", "seen", "matches"),
    [
        ("192.168.1.*", Seen(address="192.168.1.77"), True),
        ("192.168.1.*", Seen(address="::ffff:192.168.1.77"), True),
        ("192.168.1.*", Seen(address="192.168.10.7"), False),
        ("192.168.1.*", Seen(address="203.0.113.9", host="x.192.168.1.example"), False),
        ("192.168.1.*", Seen(address="203.0.113.9", host="192.168.1.example"), False),
        ("10.0.0.0/8  # the office", Seen(address="10.200.0.1"), True),
        ("fd00::/8", Seen(address="fd00::1"), True),
        ("Agents.Example.com", Seen(host="agents.example.com"), True),
        ("example.com", Seen(host="example.com.evil.test"), False),
        ("*.example.com", Seen(host="badexample.com"), False),
        (KEY.fingerprint, Seen(KEY), True),
        (str(KEY), Seen(KEY), True),
        (KEY.fingerprint, Seen(), False),
    ],
)
def test_list_entries(tmp_path, entry, seen, matches):
    (tmp_path / TRUSTED).write_text(f"# ours\n\n {entry}\n", "utf-8-sig", newline="\r\n")
    assert seen.is_on(tmp_path, TRUSTED) is matches


@pytest.mark.parametrize("entry", ["192.168.1", "192.*.1.1", "300.1.1.*", "*", "SHA256:abc", "http://a.test"])
def test_a_bad_entry_is_an_error_with_its_place(tmp_path, entry):
    (tmp_path / TRUSTED).write_text(f"a.test\n{entry}")
    with pytest.raises(ConfigError, match=r"trusted\.txt:2"):
        listed(tmp_path, TRUSTED)


def test_local_addresses():
    assert all(map(is_local, ["127.0.0.1", "172.31.0.1", "::1", "::ffff:10.0.0.1"]))
    assert not any(map(is_local, ["172.32.0.1", "203.0.113.9", "10.example", ""]))


def test_the_commands(translator, home):
    key = translator().identity.public.fingerprint
    need("translate").translate("Hello")

    def standing():
        (row,) = json.loads(sayso("peers", "show", "translator", "--json").stdout)
        return row["completed"], row["standing"]

    assert key in sayso("peers", "list").stdout
    assert key in sayso("peers", "allow", "translator", expect=2).stderr
    (home / TRUSTED).write_text("# mine\nexample.com")
    sayso("peers", "allow", key)
    assert standing() == (1, "allowed")
    need("translate", trust="strict")
    sayso("peers", "block", key)
    assert standing() == (1, "blocked")
    assert (home / TRUSTED).read_text() == "# mine\nexample.com\n"
    with pytest.raises(Denied, match="block list"):
        need("translate", trust="open")
    sayso("peers", "forget", key)
    sayso("peers", "show", key, expect=2)
    need("translate")
    assert standing() == (0, "none")
