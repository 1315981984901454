import base64
import json

import pytest

from sayso import ConfigError, Identity, Tampered
from sayso.audit.erasure import erase
from sayso.authority import board
from sayso.ledger.entry import Leaf
from sayso.ledger.export import export
from sayso.ledger.offline import verify_export
from sayso.ledger.receipts import prove, verify_receipt
from tests.support import sayso


def with_extra(receipt, **changes):
    encoded = receipt.split("\n")[1].removeprefix("extra ")
    extra = json.dumps(json.loads(base64.b64decode(encoded)) | changes, separators=(",", ":"))
    return receipt.replace(encoded, base64.b64encode(extra.encode()).decode())


def test_every_entry_has_a_receipt(store, shop):
    shop.work(130)
    shop.guard.revoke(shop.grant, by=shop.alice)
    for entry in shop.ledger:
        receipt = verify_receipt(prove(shop.ledger, entry.index), shop.key)
        assert receipt.entry == entry
        assert (receipt.chain.id if receipt.chain else "") == entry.leaf.link
    with pytest.raises(ConfigError, match="no entry"):
        prove(shop.ledger, len(shop.ledger))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_receipt_verifies_alone_however_it_was_saved(shop, tmp_path, monkeypatch, encoding):
    shop.work()
    path = tmp_path / "4.tlog-proof"
    path.write_text(sayso("ledger", "prove", 4).stdout + "\n", encoding=encoding, newline="\r\n")
    monkeypatch.setenv("SAYSO_HOME", str(tmp_path / "none"))
    said = sayso("ledger", "verify", path, "--key", shop.key, "--root", shop.alice.public).stdout
    for part in ("verified: entry 4 of 7: decision allowed", "alice > lead > bot", '"customer": "A-17"'):
        assert part in said
    assert not (tmp_path / "none").exists()


def test_what_the_commands_print_is_taken_in_any_of_its_forms(shop, tmp_path):
    shop.work()
    for name, arguments in (("key", []), ("checkpoint", []), ("prove", [4])):
        (tmp_path / name).write_text(sayso("ledger", name, *arguments, "--json").stdout)
    export(shop.ledger, tmp_path / "out")
    sayso("ledger", "verify", "prove", "--key", "key", cwd=tmp_path)
    earlier = ("checkpoint", "out", shop.ledger.checkpoint().note.strip())
    shop.work()
    export(shop.ledger, tmp_path / "later")
    for since in earlier:
        sayso("ledger", "verify", "later", "--key", "key", "--since", since, cwd=tmp_path)
    done = sayso("ledger", "verify", "out", "--key", "key", "--since", "later", cwd=tmp_path, expect=1)
    assert "truncated" in done.stderr


def test_a_secret_given_as_the_key_is_not_printed(shop, home):
    said = sayso("ledger", "verify", "--key", home / "secret", expect=2).stderr
    assert "is not a verifier key" in said
    assert "sayso-secret" not in said


def test_a_cosignature_is_reported_as_unchecked(shop, tmp_path):
    shop.work()
    line = f"— witness.example {base64.b64encode(bytes(68)).decode()}\n"
    export(shop.ledger, tmp_path / "out")
    (tmp_path / "out" / "checkpoint").write_text(shop.ledger.checkpoint().note + line)
    (tmp_path / "receipt").write_text(prove(shop.ledger, 4) + line)
    for target in ("out", "receipt"):
        arguments = "ledger", "verify", tmp_path / target, "--key", shop.key
        assert "not checked: other signatures on the checkpoint" in sayso(*arguments).stdout
        assert json.loads(sayso(*arguments, "--json").stdout)["unchecked_signers"] == ["witness.example"]


def test_changing_any_character_fails(shop):
    shop.work()
    receipt = prove(shop.ledger, 4)
    for offset, old in enumerate(receipt):
        with pytest.raises((Tampered, ConfigError)):
            verify_receipt(receipt[:offset] + chr(ord(old) ^ 1) + receipt[offset + 1 :], shop.key)


def test_a_receipt_holds_only_for_its_own_chain_and_root(shop):
    shop.work()
    receipt, stranger = prove(shop.ledger, 4), [Identity.generate("alice").public]
    for grant in ("", str(shop.issue())):
        with pytest.raises(Tampered, match="not the one that the entry names"):
            verify_receipt(with_extra(receipt, grant=grant), shop.key)
    for text in (receipt, prove(shop.ledger, shop.guard.recorder.record("note"))):
        with pytest.raises(Tampered) as caught:
            verify_receipt(text, shop.key, stranger)
        assert caught.value.code == "untrusted_root"


def test_a_call_that_its_chain_did_not_allow_has_no_valid_receipt(shop):
    shop.work()
    now = shop.ledger[4].leaf.time
    leaf = Leaf(authority="grant", decision="allowed", kind="decision", link=shop.grant.id, time=now)
    index = shop.ledger.append(leaf, b'{"tool":"wire_money"}')
    with pytest.raises(Tampered, match="allowed although"):
        verify_receipt(prove(shop.ledger, index), shop.key)


def test_a_boards_signatures_go_with_a_receipt_and_an_export(shop, tmp_path):
    member, spec = str(shop.alice.public), "ab" * 32
    signatures = (board.sign(shop.alice, spec, shop.guard.clock()),)
    facts = board.BoardApproval(board.Evidence(board.Board(1, (member,)), spec, signatures)).fact
    for _ in range(2):
        shop.guard.recorder.record(
            "decision",
            {"tool": "ask"},
            actor=shop.guard.recorder.actor(authority="board"),
            decision="allowed",
            facts=facts,
        )
    receipt = prove(shop.ledger, 0)
    assert verify_receipt(receipt, shop.key, [shop.alice.public]).board == [member]
    for text, roots in ((receipt, [shop.bot.public]), (with_extra(receipt, approvals={}), None)):
        with pytest.raises(Tampered):
            verify_receipt(text, shop.key, roots)
    export(shop.ledger, tmp_path / "out")
    assert verify_export(tmp_path / "out", shop.key).board == [member]
    other = {"tool": "ask", "specification": "cd" * 32}
    index = shop.guard.recorder.record(
        "decision",
        exact=other,
        actor=shop.guard.recorder.actor(authority="board"),
        decision="allowed",
        facts=facts,
    )
    with pytest.raises(Tampered, match="another specification"):
        verify_receipt(prove(shop.ledger, index), shop.key)
    with pytest.raises(Tampered, match="another specification"):
        shop.ledger.verify()


def test_an_erased_entry_has_a_receipt_without_a_body(shop):
    shop.work()
    erase(shop.guard.recorder, by=shop.alice, reason="asked", entries=[4])
    receipt = prove(shop.ledger, 4)
    withheld = with_extra(prove(shop.ledger, 6), salt=None, body=None)
    for text in (receipt, withheld):
        said = sayso("ledger", "verify", "-", "--key", shop.key, input=text).stdout.splitlines()
        assert said[0].endswith("without its body")
        assert said[-1].startswith("body: not in this receipt (erased or withheld)")
    with pytest.raises(Tampered, match="body was edited"):
        verify_receipt(with_extra(receipt, body="e30="), shop.key)
