"""Approving from a phone, end to end: real processes, and Chromium with its virtual authenticator."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from importlib.util import find_spec
from urllib.parse import parse_qsl

import msgspec
import pytest

from sayso import Denied, Grant, Guard, Identity
from sayso.authority.passkeys import Assertion
from sayso.authority.people import Person, passkey_token
from sayso.home import Home
from sayso.oversight import holds
from sayso.oversight.people import People
from tests.console.web import hold
from tests.guard.test_notifications import SECRET, Receiver
from tests.server.support import eventually
from tests.support import require, sayso

require(find_spec("playwright") and find_spec("webauthn"), "Playwright or the console extra")
expect = import_module("playwright.sync_api").expect
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
AUTHENTICATOR = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}
POLICY = """
[tools.refund]
approval = {{ by = ["{bea}", "{cy}", "{di}", "{vic}"], need = 2 }}

[notify]
console = "{origin}"

[[notify.webhook]]
url = "{webhook}"
secret_env = "HOOK_SECRET"
"""
AGENT = """
from pathlib import Path
from sayso import Grant, Guard, Identity

with Guard(policy="policy.toml") as guard:
    refund = guard.tool(lambda order, amount: print("refunded", order), name="refund")
    with guard.acting(Identity.load("bot.key"), Grant.parse(Path("grant").read_text()), wait="5m"):
        refund("A-17", 80)
"""


class OtherSite(BaseHTTPRequestHandler):
    """Another port of the same host. A browser lets it use the console's passkeys."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def running(*arguments, **options):
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


def new_phone(browser, stack):
    context = stack.enter_context(browser.new_context(**PHONE))
    page = context.new_page()
    devtools = context.new_cdp_session(page)
    devtools.send("WebAuthn.enable")
    devtools.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR})
    return page


def post(page, address, form):
    """Send a form from the page that is open. Returns the status and the text."""
    script = """async ([address, form]) => {
        const response = await fetch(address, { method: "POST", body: new URLSearchParams(form) });
        return [response.status, await response.text()];
    }"""
    return page.evaluate(script, [address, form])


def sign(page, statement):
    """Have the phone's passkey sign a statement, on whichever site is open."""
    script = """async (statement) => {
        const challenge = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(statement));
        const { response } = await navigator.credentials.get({ publicKey: { challenge, userVerification: "required" } });
        return [response.authenticatorData, response.clientDataJSON, response.signature].map((part) => [...new Uint8Array(part)]);
    }"""  # noqa: E501
    parts = map(bytes, page.evaluate(script, statement))
    assertion = dict(zip(("authenticator_data", "client_data", "signature"), parts, strict=True))
    return msgspec.json.encode({"statement": statement, "assertion": assertion}).decode()


def approve(page, hold_id):
    """Tap the card's button, and return the form that the page sent."""
    with page.expect_request(lambda request: "signed=" in (request.post_data or "")) as sent:
        page.locator(f"#hold-{hold_id}").get_by_role("button", name="Approve as").tap()
    assert sent.value.response().status == 200
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
    return dict(parse_qsl(sent.value.post_data))


def test_two_people_approve_from_their_phones_and_an_auditor_checks_it(
    store, home, browser, stack, tmp_path, monkeypatch
):
    # The server's home has only the root's public key. Her own machine has no ledger.
    alice, bot = Identity.generate("alice"), Identity.generate("support-bot")
    alice.save(tmp_path / "alice.key")
    bot.save(tmp_path / "bot.key")
    Home(home).trust(alice.public)
    guard = stack.enter_context(Guard())
    guard.ledger.checkpoint()
    elsewhere = {**os.environ, "SAYSO_HOME": str(tmp_path / "elsewhere"), "SAYSO_LEDGER": ""}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    origin = f"http://localhost:{port}"
    console = stack.enter_context(
        running("-m", "sayso", "console", "--shared", "--url", origin, "--port", port)
    )
    assert console.stdout.readline().startswith("serving")

    def as_root(*arguments):
        options = ["--console", origin, "--as", tmp_path / "alice.key"]
        return sayso("people", *arguments, *options, env=elsewhere).stdout.strip()

    phones = {}
    for name, role in {"bea": "approver", "cy": "approver", "di": "approver", "vic": "viewer"}.items():
        phones[name] = new_phone(browser, stack)
        phones[name].goto(as_root("invite", name, "--role", role))
        expect(phones[name].get_by_text(f"alice has invited you, as {name}")).to_be_visible()
        phones[name].get_by_role("button", name="Create a passkey").tap()
        expect(phones[name].get_by_text("Nothing waits for you")).to_be_visible()
    bea, cy, di, vic = phones.values()
    bea.get_by_role("button", name="Sign out").tap()
    expect(bea.get_by_role("heading", name="Sign in")).to_be_visible()
    keys = {each["name"]: each["key"] for each in json.loads(as_root("list", "--json"))}

    # An agent in another process is held, and the webhook says so.
    receiver = stack.enter_context(serving(Receiver()))
    (tmp_path / "policy.toml").write_text(POLICY.format(origin=origin, webhook=receiver.url, **keys))
    rule = {"refund": {"by": list(keys.values()), "need": 2}}
    grant = Grant.issue(alice, to=bot.public, ttl="1h", tools=["refund"], approval=rule)
    (tmp_path / "grant").write_text(str(grant))
    agent = stack.enter_context(running("-c", AGENT, cwd=tmp_path, env={**os.environ, "HOOK_SECRET": SECRET}))
    eventually(lambda: receiver.requests)
    notice = receiver.messages()[0]["data"]
    assert (notice["type"], notice["tool"]) == ("call.held", "refund")
    hold_id = notice["id"]
    refund = guard.tool(lambda order, amount: None, name="refund")
    with guard.acting(bot, grant):
        other = hold(refund, order="B-2", amount=9000)

    # Its link grants nothing. Bea signs in, and gives the first approval.
    bea.goto("about:blank")
    bea.goto(notice["link"])
    assert "A-17" not in bea.content()
    bea.get_by_role("button", name="Sign in with a passkey").tap()
    expect(bea.locator(f"#hold-{hold_id}")).to_contain_text("A-17")
    sent = approve(bea, hold_id)
    expect(bea.locator(f"#hold-{hold_id}")).to_contain_text("It needs 1 more approval")

    def refused(page, form, because):
        status, text = post(page, "/approvals", {"id": hold_id, "answer": "approved", **form})
        assert (status, because in text) == (409, True), text
        assert [held.approved_by for held in guard.pending()] == [["bea"], []]

    def statement(name, held=hold_id):
        return guard.state.approvals.answers.prepare(held, Person(alice.public, name), "approved").decode()

    # A replayed assertion, and one that was made for another call.
    refused(bea, sent, "submitted before")
    refused(bea, {**sent, "id": other.id}, "signed for another call")
    moved = {**json.loads(sent["signed"]), "statement": statement("bea", other.id)}
    refused(bea, {"id": other.id, "signed": json.dumps(moved)}, "made for another statement")

    # One that was made on another origin.
    other_site = stack.enter_context(serving(ThreadingHTTPServer(("127.0.0.1", 0), OtherSite)))
    cy.goto(f"http://localhost:{other_site.server_port}/")
    phished = sign(cy, statement("cy"))
    cy.goto(notice["link"])
    refused(cy, {"signed": phished}, "made on another site")

    # A viewer's answer, although the rule names him.
    vic.reload()
    assert "A-17" not in vic.content()
    refused(vic, {"signed": sign(vic, statement("vic"))}, "vic is a viewer")

    # A removed person: the open page closes, and neither a signature nor the passkey gets her back in.
    too_late = {"id": hold_id, "answer": "approved", "signed": sign(di, statement("di"))}
    as_root("remove", "di")
    di.get_by_role("button", name="Sign in with a passkey").tap()
    expect(di.get_by_role("alert")).to_contain_text("its owner was removed")
    assert post(di, "/approvals", too_late)[0] == 401

    # The second approval lets the call run, once.
    assert agent.poll() is None
    approve(cy, hold_id)
    assert agent.communicate(timeout=60)[0] == "refunded A-17\n"
    expect(cy.locator(f"#hold-{hold_id}")).to_contain_text("It ran")
    with guard.acting(bot, grant):
        unwanted = [hold(refund, order="A-17", amount=80), hold(refund, order="C-3", amount=1)]

    # A passkey also signs rejections, several in a row, and a revocation.
    for held in unwanted:
        cy.locator(f"#hold-{held.id}").get_by_label("Select").check()
    cy.get_by_role("button", name="Reject selected").tap()
    expect(cy.locator("#rejections li")).to_have_count(2)
    spare = Grant.issue(alice, to=bot.public, ttl="1h", tools=["refund"])
    with guard.acting(bot, spare):
        refund(order="D-4", amount=1)  # a grant is listed once it has been used
        cy.goto(f"{origin}/grants")
        row = cy.locator(f"#link-{spare.id[:12]}")
        row.get_by_text("Revoke…").tap()
        with cy.expect_navigation():
            row.get_by_role("button", name="Revoke as cy").tap()
        with pytest.raises(Denied, match="revoked"):
            refund(order="D-4", amount=1)

    # An auditor, with no home, finds both names. An export from which an approval was taken fails.
    sayso("ledger", "export", tmp_path / "export")
    options = ["--key", guard.ledger.key, "--root", alice.public]
    verified = sayso("ledger", "verify", tmp_path / "export", *options, env=elsewhere)
    assert "calls with signed approval: 1, by bea" in verified.stdout
    assert ", cy" in verified.stdout
    shutil.copytree(tmp_path / "export", tmp_path / "short")
    next((tmp_path / "short" / "evidence").glob("signed-approval-*")).unlink()
    failed = sayso("ledger", "verify", tmp_path / "short", *options, env=elsewhere, expect=1)
    assert "signed-approval" in failed.stdout + failed.stderr
    guard.ledger.verify()

    # So does the whole export of a faulty guard, which ran a call on one approval of the two.
    monkeypatch.setattr(holds, "still_needed", lambda people, keys, quorum: int(not people))
    signed = msgspec.json.decode(sign(bea, statement("bea", other.id)))
    assertion = msgspec.convert(signed["assertion"], Assertion)
    [hers] = (each for each in People(guard.recorder).enrolments() if each.invitation.name == "bea")
    guard.state.approvals.answers.submit(passkey_token(signed["statement"], hers, assertion))
    with guard.acting(bot, grant):
        refund(order="B-2", amount=9000)
    sayso("ledger", "export", tmp_path / "faulty")
    failed = sayso("ledger", "verify", tmp_path / "faulty", *options, env=elsewhere, expect=1)
    assert "without enough approvals" in failed.stdout + failed.stderr
