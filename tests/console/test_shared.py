"""The shared console, with passkeys in software. `test_phone.py` does the main story in a real browser."""

import subprocess
import sys

import pytest
import yaml
from starlette.applications import Starlette
from starlette.routing import Route
from starlette.testclient import TestClient

from sayso import ConfigError, Denied, Identity, Tampered
from sayso.authority.passkeys import console_origin
from sayso.authority.people import Person, passkey_token
from sayso.cli.console import command
from sayso.console.pages import PAGES
from sayso.console.shared import access, gate, memory
from sayso.ledger.export import export
from sayso.ledger.offline import verify_export
from sayso.ledger.receipts import prove, verify_receipt
from sayso.oversight import answering, revoke
from sayso.oversight.people import People, sign_invitation, sign_removal
from sayso.recording.terms import Terms
from tests.console.device import PRESENT, Device, Phone
from tests.console.web import hold, words
from tests.support import PROJECT, sayso

ORIGIN = "https://sayso.example.com"


class Team:
    def __init__(self, world):
        self.world = world
        self.people = People(world.guard.recorder)
        self.answers = world.guard.state.approvals.answers
        handle = gate.ConsoleGate(world.guard, ORIGIN).handle
        self.app = Starlette(routes=[Route("/{path:path}", handle, methods=["GET", "POST"])])

    def stranger(self, algorithm="ES256", address="192.0.2.1"):
        return Phone(TestClient(self.app, ORIGIN, client=(address, 1)), ORIGIN, algorithm)

    def invite(self, name, role="approver", root=None):
        root = root or self.world.alice
        token, link = sign_invitation(root, self.people.roster(), name, role, ORIGIN, self.world.now(), 600)
        self.people.invite(token)
        return link

    def join(self, name, role="approver", algorithm="ES256", root=None):
        phone = self.stranger(algorithm)
        assert phone.enrol(self.invite(name, role, root)).status_code == 200
        return phone

    def key(self, name):
        return Person(self.world.alice.public, name)

    def remove(self, name):
        roster = self.people.roster()
        self.people.remove(
            sign_removal(self.world.alice, roster, roster.find(self.key(name)), self.world.now())
        )

    def rule(self, *names, need=1):
        return {"pay": {"by": [str(self.key(name)) for name in names], "need": need}}

    def token(self, phone, statement):
        """What the console would submit, for tests that go around it."""
        [own] = (
            each for each in self.people.enrolments() if each.passkey.credential == phone.device.credential
        )
        return passkey_token(statement, own, phone.device.sign(statement))


@pytest.fixture
def team(world):
    return Team(world)


def code_of(response):
    return response.json()["error"]["code"]


@pytest.mark.parametrize("algorithm", ["ES256", "EdDSA", "RS256"])
def test_an_approval_verifies_in_a_ledger_an_export_and_a_receipt(world, team, algorithm, tmp_path):
    bea = team.join("bea", algorithm=algorithm)
    assert bea.sign_in().status_code == 200
    pay = world.tool("pay")
    with world.acting(approval=["pay"]):
        assert bea.answer(hold(pay, amount=5)).status_code == 200
        pay(amount=5)
    team.remove("bea")  # which leaves her earlier answer valid
    ledger = world.guard.ledger
    [ran] = ledger.entries(decision="allowed")
    export(ledger, tmp_path / "export")
    roots = [world.alice.public]
    receipt = verify_receipt(prove(ledger, ran.index), ledger.key, roots)
    for checked in (ledger.verify(), verify_export(tmp_path / "export", ledger.key, roots=roots), receipt):
        assert (checked.approvals.approved, checked.approvals.by) == (1, [str(team.key("bea"))])


@pytest.mark.parametrize("by_name", [False, True])
def test_a_card_tells_an_approver_when_they_answer_for_their_root(world, team, by_name):
    bea = team.join("bea")
    with world.acting(approval=team.rule("bea") if by_name else ["pay"]):
        hold(world.tool("pay"))
    page = words(bea.client.get("/approvals").text)
    assert "Approve as bea" in page
    assert ("You may answer for alice, who invited you" in page) != by_name


def test_an_auditor_needs_no_optional_package(world, team, tmp_path):
    pay = world.tool("pay")
    with world.acting(approval=["pay"]):
        team.join("bea").answer(hold(pay))
        pay()
    export(world.guard.ledger, tmp_path / "export")
    script = "import sys; sys.modules.update(webauthn=None, cbor2=None); from sayso.cli import main; main()"
    arguments = ["ledger", "verify", tmp_path / "export", "--key", str(world.guard.ledger.key)]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert "calls with signed approval: 1, by bea" in done.stdout, done.stderr


@pytest.mark.parametrize(
    "changed",
    [
        {"origin": ORIGIN + ":8443"},
        {"site": "example.com"},
        {"crossOrigin": True},
        {"type": "webauthn.create"},
        {"flags": PRESENT},
    ],
)
def test_a_signature_that_was_made_wrongly_is_refused(world, team, changed):
    bea = team.join("bea")
    with world.acting(approval=["pay"]):
        held = hold(world.tool("pay"))
    assert "signature is refused" in words(bea.answer(held, **changed).text)
    assert len(world.guard.pending()) == 1


def test_a_sign_in_alone_or_another_device_signs_nothing(world, team):
    bea = team.join("bea")
    with world.acting(approval=["pay"]):
        held = hold(world.tool("pay"))
    assert bea.client.post("/approvals", data={"id": held.id, "answer": "approved"}).status_code == 409
    bea.device.key = Device(ORIGIN).key
    assert "not made by the enrolled passkey" in words(bea.answer(held).text)
    assert code_of(bea.sign_in()) == "bad_signature"
    assert len(world.guard.pending()) == 1


def test_a_quorum_counts_people_and_not_devices(world, team):
    phone, laptop, cy = team.join("bea"), team.join("Bea "), team.join("cy")
    pay = world.tool("pay")
    with world.acting(approval=team.rule("bea", "cy", need=2)):
        held = hold(pay)
        phone.answer(held)
        laptop.answer(held)
        assert world.guard.pending()[0].missing == 1
        hold(pay)
        cy.answer(held)
        pay()
    assert len(world.ran) == 1
    assert [(each.name, each.passkeys) for each in team.people.roster().members] == [("bea", 2), ("cy", 1)]


def test_nobody_stands_in_for_a_root_whom_a_rule_names(world, team):
    bea = team.join("bea")
    with world.acting(approval={"pay": {"by": [str(world.alice.public)]}}):
        held = hold(world.tool("pay"))
    assert (
        code_of(bea.client.post("/statement", json={"id": held.id, "answer": "approved"})) == "not_approver"
    )
    assert bea.answer(held, "rejected").status_code == 200


def test_only_those_who_may_answer_see_a_waiting_call(world):
    other_root = Identity.generate("olga")
    world.new_guard(roots=[world.alice.public, other_root.public])
    team = Team(world)
    with world.acting(approval=["pay"]):
        held = hold(world.tool("pay"), to="jo@example.com")
    address = f"/approvals?cards={held.entry}"
    assert "jo@example.com" in team.join("bea").client.get(address).text
    for phone in (team.join("vic", "viewer"), team.join("bea", root=other_root)):
        assert f"hold-{held.id}" not in phone.client.get(address).text
        for page in (address, f"/entry?at={held.entry}", "/search", "/runs"):
            assert "jo@example.com" not in phone.client.get(page).text
        refusal = phone.client.post("/statement", json={"id": held.id, "answer": "rejected"})
        assert code_of(refusal) == "not_approver"


def test_a_removal_ends_sign_ins_links_and_unused_approvals(world, team):
    bea = team.join("bea")
    spare_link = team.invite("bea")
    pay = world.tool("pay")
    with world.acting(approval=["pay"]):
        bea.answer(hold(pay), scope="always")
        pay()
        team.remove("bea")
        held = hold(pay)
    assert bea.client.get("/approvals").status_code == 401
    assert code_of(bea.sign_in()) == "removed"
    assert team.stranger().enrol(spare_link).status_code == 403

    again = team.join("bea")  # which does not bring the old passkey back
    assert "no longer counts" in words(again.client.get("/approvals").text)
    assert code_of(bea.sign_in()) == "removed"
    assert again.answer(held).status_code == 200
    assert len(world.ran) == 1
    world.guard.ledger.verify()


@pytest.mark.parametrize("kind", ["approval", "revocation"])
def test_what_is_signed_after_a_removal_fails_verification(world, team, monkeypatch, kind):
    bea = team.join("bea")
    grant = world.grant(approval=["pay"])
    with world.acting(grant):
        held = hold(world.tool("pay"))
    wanted = {"id": held.id, "answer": "approved"} if kind == "approval" else {"id": grant.id}
    token = team.token(bea, bea.client.post("/statement", json=wanted).json()["statement"])
    team.remove("bea")

    def submit():
        if kind == "approval":
            return team.answers.submit(token)
        return revoke.revoke_signed(world.guard.recorder, grant, token, "")

    with pytest.raises(Denied, match="bea was removed"):
        submit()
    for module in (answering, revoke):
        monkeypatch.setattr(module, "while_enrolled", lambda *_: Terms())
    submit()
    with pytest.raises(Tampered, match="after being removed"):
        world.guard.ledger.verify()


def test_a_removal_that_races_with_an_answer_wins(world, team, monkeypatch):
    bea = team.join("bea")
    with world.acting(approval=["pay"]):
        held = hold(world.tool("pay"))
    check = answering.while_enrolled

    def check_and_then_remove(*arguments):
        terms = check(*arguments)
        team.remove("bea")
        return terms

    monkeypatch.setattr(answering, "while_enrolled", check_and_then_remove)
    assert "bea was removed" in words(bea.answer(held).text)
    world.guard.ledger.verify()


def test_a_revocation_is_signed_by_a_passkey_once(world, team):
    bea = team.join("bea")
    grant = world.grant()
    pay = world.tool("pay")
    with world.acting(grant):
        assert "Revoke as bea" in words(bea.client.get("/grants").text)
        assert "Revoke as" not in team.join("vic", "viewer").client.get("/grants").text
        form = bea.signed_form({"id": grant.id})
        assert "Revoked" in words(bea.client.post("/grants", data=form).text).title()
        with world.refused("revoked"):
            pay()
    assert "submitted before" in words(bea.client.post("/grants", data=form).text)
    team.remove("bea")
    world.guard.ledger.verify()
    world.new_guard()
    with world.refused("revoked"), world.acting(grant):
        world.tool("pay")()


def test_a_link_works_once_and_not_for_long(world, team):
    link, late = team.invite("bea"), team.invite("cy")
    assert code_of(team.stranger().enrol(link[:-2])) == "bad_link"
    assert team.stranger().enrol(link).status_code == 200
    assert code_of(team.stranger().enrol(link)) == "bad_link"
    world.skipped += 601
    assert code_of(team.stranger().enrol(late)) == "bad_link"


def test_only_a_root_invites_and_a_person_has_one_role(world, team):
    with pytest.raises(Denied, match="not a trusted root"):
        team.invite("bea", root=world.bot)
    assert code_of(team.stranger().client.post("/oversight/people", json={})) == "unsigned"
    team.join("vic", "viewer")
    with pytest.raises(Denied, match="remove them first"):
        team.invite("vic")


def test_nothing_is_read_without_a_sign_in_and_a_get_changes_nothing(world, team):
    with world.acting(approval=["pay"], ttl="3d"):
        hold(world.tool("pay"))
    world.skipped += 25 * 3600  # the hold has expired, and a listing elsewhere would drop it
    bea, stranger = team.join("bea"), team.stranger()
    entries = len(world.guard.ledger)
    for page in ("", "approvals", "status", "signout", "statement", *PAGES):
        refused = stranger.client.get(f"/{page}")
        assert refused.status_code == 401
        assert "alice" not in refused.text
        assert bea.client.get(f"/{page}").status_code != 401
    assert stranger.client.post("/ledger", data={"a": 1}).status_code == 401
    assert len(world.guard.ledger) == entries


def test_a_sign_in_works_once_expires_and_can_be_ended(world, team):
    bea = team.join("bea")
    assert code_of(bea.sign_in(origin="https://other.example.com")) == "bad_signature"
    cookie = bea.sign_in().headers["set-cookie"]
    assert all(part in cookie for part in ("__Host-", "HttpOnly", "Secure", "SameSite=lax"))
    assert code_of(team.stranger().client.post("/signin", json=bea.last_sign_in)) == "replayed"
    for path in ("/signout", "/statement", "/ledger"):
        assert bea.client.post(path, json={}, headers={"Origin": "https://example.com"}).status_code == 403
    world.skipped += access.SIGN_IN_SECONDS
    assert bea.client.get("/approvals").status_code == 401
    bea.sign_in()
    assert bea.client.get("/approvals").status_code == 200
    bea.client.post("/signout", json={})
    assert bea.client.get("/approvals").status_code == 401


def test_attempts_are_limited_for_each_address_and_each_person(world, monkeypatch):
    monkeypatch.setattr(gate, "ATTEMPTS_PER_MINUTE", 3)
    monkeypatch.setattr(access, "POSTS_PER_MINUTE", 2)
    team = Team(world)
    client = team.stranger(address="192.0.2.9").client
    assert [client.post("/signin", json={}).status_code for _ in range(4)] == [200, 200, 200, 429]
    bea = team.join("bea")
    assert [bea.client.post("/statement", json={}).status_code for _ in range(3)] == [400, 400, 429]
    world.skipped += 60
    assert client.post("/signin", json={}).status_code == 200


def test_the_compose_file_gives_options_that_the_command_takes():
    service = yaml.safe_load((PROJECT / "compose.yaml").read_text())["services"]["console"]
    name, *options = service["command"]
    given = command.make_context(name, options).params
    assert given["shared"]
    assert service["ports"] == [f"127.0.0.1:{given['port']}:{given['port']}"]


def test_a_full_table_drops_its_oldest_item(monkeypatch):
    monkeypatch.setattr(memory, "MAX_ITEMS", 2)
    table = memory.Expiring(60, lambda: 0)
    for key in "abc":
        table.keep(key, key)
    assert [table.get(key) for key in "abc"] == [None, "b", "c"]


@pytest.mark.parametrize("url", ["http://example.com", "https://192.0.2.1", "https://example.com/sayso", "x"])
def test_an_address_where_passkeys_cannot_work_is_refused(url):
    with pytest.raises(ConfigError):
        console_origin(url)


def test_a_restore_keeps_later_removals_and_what_passkeys_revoked(world, team, tmp_path):
    team.join("cy")
    grant = world.grant()
    with world.acting(grant):
        sayso("ledger", "backup", tmp_path / "backup.db")
    bea = team.join("bea")
    bea.client.post("/grants", data=bea.signed_form({"id": grant.id}))
    team.remove("bea")
    team.remove("cy")
    world.guard.close()
    sayso("ledger", "restore", tmp_path / "backup.db", "--yes")
    guard = world.new_guard()
    assert list(People(guard.recorder).enrolments()) == []
    with world.refused("revoked"), world.acting(grant):
        world.tool("pay")()
    guard.ledger.verify()
