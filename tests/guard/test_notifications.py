"""Webhooks and Slack messages, against receivers on loopback."""

import base64
import gc
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from sayso import ConfigError, Grant, Held, Unproven
from sayso.authority.policy import Policy
from sayso.claims import Claim
from sayso.oversight.notifications import courier, raise_alarm, report_failed_verification
from sayso.oversight.notifications.courier import Courier
from sayso.oversight.notifications.destinations import destinations_of
from sayso.testing import Sandbox
from tests.server.support import eventually
from tests.support import sayso

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
WEBHOOK = {"webhook": [{"url_env": "HOOK_URL", "secret_env": "HOOK_SECRET"}], "console": "https://c.example"}


class Receiver(ThreadingHTTPServer):
    """Answers with `statuses` in turn, and then with 200. It answers nothing while `open` is clear."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/secret-path"
        self.requests = []
        self.statuses = []
        self.open = threading.Event()
        self.open.set()

    def messages(self):
        """What has come, as the reference library verifies and reads it."""
        return [Webhook(SECRET).verify(body, headers) for headers, body in self.requests]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(
            (dict(self.headers), self.rfile.read(int(self.headers["content-length"])))
        )
        self.server.open.wait(30)
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        if status == 429:
            self.send_header("Retry-After", "100")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("HOOK_URL", server.url)
        monkeypatch.setenv("HOOK_SECRET", SECRET)
        yield server
        server.open.set()
        server.shutdown()


def new_courier(world, table=WEBHOOK):
    """A courier with no thread, as another process would have it. The test takes its steps."""
    (destination,) = destinations_of(Policy({"notify": table}))
    made = Courier(world.new_guard().recorder, destination)
    made.step()
    return made


def hold(world, tool="refund", grant=None, **arguments):
    with (
        world.acting(grant or world.grant(approval=["*"]), task="my private task"),
        pytest.raises(Held) as held,
    ):
        world.tool(tool)(**arguments)
    return held.value


def test_a_hold_is_announced_without_its_arguments(receiver, store, world):
    guard = world.new_guard(policy={"notify": WEBHOOK})
    held = hold(world, grant=world.grant(approval=["*"], hosts=["shop.example"]), order="ORDER-ZZ")
    (message,) = eventually(receiver.messages)
    assert (message["type"], message["ledger"]) == ("call.held", guard.ledger.key.name)
    data = message["data"]
    assert (data["id"], data["tool"], data["entry"]) == (held.id, "refund", held.entry)
    assert data["link"] == f"https://c.example/approvals#hold-{held.id}"
    assert data["deadline"].endswith("Z")
    assert b"ORDER-ZZ" not in receiver.requests[0][1]
    assert b"private" not in receiver.requests[0][1]
    guard.ledger.verify()


def test_a_receiver_that_hangs_holds_up_no_call(receiver, world):
    world.new_guard(policy={"notify": WEBHOOK})
    receiver.open.clear()
    hold(world)
    eventually(lambda: receiver.requests)
    hold(world, "transfer")
    with world.acting():
        world.tool("look")()
    assert (len(world.ran), len(receiver.requests)) == (1, 1)
    receiver.open.set()
    eventually(lambda: receiver.requests[1:])


def test_a_failed_try_is_repeated_by_the_next_process_with_the_same_id(receiver, store, world, caplog):
    first = new_courier(world)
    receiver.statuses = [500, 307, 429]
    hold(world)
    first.step()
    first.step()
    assert len(receiver.requests) == 1
    for wait, tries in ((1, 2), (2, 3), (50, 3), (50, 4), (1000, 4)):
        world.skipped += wait
        new_courier(world)
        assert len(receiver.requests) == tries
    assert len({(headers["Webhook-Id"], body) for headers, body in receiver.requests}) == 1
    assert "HTTP 500" in caplog.text
    assert "secret-path" not in caplog.text


def test_a_try_that_never_ends_is_taken_over(receiver, world, monkeypatch):
    dying = new_courier(world)
    hold(world)
    monkeypatch.setattr(dying, "send", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        dying.step()
    other = new_courier(world)
    assert not receiver.requests
    world.skipped += courier.LEASE
    other.step()
    assert len(receiver.messages()) == 1


def test_a_message_that_is_never_accepted_makes_way_in_the_end(receiver, world, caplog):
    sender = new_courier(world)
    receiver.statuses = [400, 400]
    raise_alarm(world.guard.recorder, "first", "One.")
    sender.step()
    world.skipped += courier.GIVE_UP_AFTER + 1
    raise_alarm(world.guard.recorder, "second", "Two.")
    sender.step()
    sender.step()
    assert [message["data"]["id"] for message in receiver.messages()] == ["first", "first", "second"]
    assert "gave up" in caplog.text


def test_several_senders_send_once_and_nothing_from_before_them(receiver, store, world):
    hold(world, "earlier")
    senders = [new_courier(world) for _ in range(4)]
    grant = world.grant(approval=["*"])
    with world.acting(grant):
        refund = world.tool("refund")
        for _ in range(2):  # a second try is the same hold
            with pytest.raises(Held):
                refund()
    threads = [threading.Thread(target=sender.step) for sender in senders]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    senders[0].step()
    assert [message["data"]["tool"] for message in receiver.messages()] == ["refund"]


def test_a_flood_is_grouped_and_buries_no_alarm(receiver, world):
    sender = new_courier(world)
    refund = world.tool("refund")
    with world.acting(approval=["*"]):
        for order in range(40):
            with pytest.raises(Held) as held:
                refund(order=order)
            sender.step()
    world.guard.reject(held.value.id, by=world.alice)  # so nobody needs to hear of it
    raise_alarm(world.guard.recorder, "witness.refused", "A witness refused.")
    world.skipped += courier.PACE
    sender.step()
    messages = receiver.messages()
    assert len(messages) < 10
    assert sum(each["data"].get("counts", {}).get("call.held", 1) for each in messages) == 39
    group = messages[-1]["data"]
    assert group["notices"][0]["id"] == "witness.refused"
    assert len(group["notices"]) == 20


def test_slack_gets_plain_text_with_no_previews(receiver, world):
    sender = new_courier(world, {"slack": [{"url_env": "HOOK_URL"}]})
    held = hold(world, "<!channel>")
    raise_alarm(world.guard.recorder, "x", "a <b> & c")
    sender.step()
    body = json.loads(receiver.requests[0][1])
    assert body["text"].startswith("a &lt;b&gt; &amp; c\nA call of __channel_ waits")
    assert held.id in body["text"]
    assert (body["unfurl_links"], body["unfurl_media"], body["mrkdwn"]) == (False, False, False)


def test_a_refuted_proof_is_announced_and_other_events_can_be_left_out(receiver, world):
    sender = new_courier(world, {"webhook": [{**WEBHOOK["webhook"][0], "events": ["proof.refuted"]}]})
    hold(world, "transfer")
    raise_alarm(world.guard.recorder, "x", "Unwanted.")
    refund = world.tool("refund", proof=lambda: Claim("refunded", "SECRET-STATE", "refunded", "eq"))
    with world.acting(), pytest.raises(Unproven):
        refund()
    sender.step()
    (message,) = receiver.messages()
    assert (message["type"], message["data"]["tool"]) == ("proof.refuted", "refund")
    assert b"SECRET-STATE" not in receiver.requests[0][1]


def test_only_a_long_grant_that_still_matters_is_announced_before_it_expires(receiver, world):
    def use(holder, ttl):
        grant = Grant.issue(world.alice, to=holder.public, ttl=ttl, tools=["*"])
        with world.guard.acting(holder, grant):
            return grant

    long = use(world.bot, "8h")  # before the destination was set up
    sender = new_courier(world)
    use(world.bot, "1h")
    world.guard.revoke(use(world.bot.generate("revoked"), "8h"), by=world.alice)
    with world.guard.acting(world.helper, use(world.helper, "8h").renew(world.alice, ttl="30d")):
        pass
    world.skipped = 6.9 * 3600
    sender.step()
    assert not receiver.requests
    world.skipped = 7.1 * 3600
    sender.step()
    sender.step()
    assert [(each["type"], each["data"]["id"]) for each in receiver.messages()] == [
        ("grant.expiring", long.id)
    ]


def test_a_budget_that_is_nearly_spent_is_announced_once(receiver, world):
    guard = world.new_guard(policy={"notify": WEBHOOK})
    pay = world.tool("pay", cost={"usd": "amount"})
    with world.acting(budget={"usd": 100}):
        for amount in (50, 35):
            pay(amount=amount)
        eventually(receiver.messages)
        pay(amount=5)
    guard.close()
    (message,) = receiver.messages()
    assert message["type"] == "budget.low"
    assert "85 of 100 usd" in message["data"]["summary"]


def test_failed_verification_is_sent_once_with_or_without_the_policy(receiver, world):
    sender = new_courier(world)
    report_failed_verification(world.guard.recorder, Policy({"notify": WEBHOOK}), 3)
    sender.step()
    report_failed_verification(world.guard.recorder, None, 4)
    sender.step()
    told = [(each["type"], each["data"]["entry"]) for each in receiver.messages()]
    assert told == [("verification.failed", 3), ("verification.failed", 4)]


def test_a_script_that_ends_with_a_hold_still_tells_somebody(receiver):
    script = f"""
from sayso import Grant, Guard, Identity
alice, bot = Identity.generate("alice"), Identity.generate("bot")
guard = Guard(roots=[alice.public], policy={{"notify": {WEBHOOK!r}}})
with guard.acting(bot, Grant.issue(alice, to=bot.public, ttl="1h", tools=["*"], approval=["*"])):
    guard.tool(lambda: None, name="refund")()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert "Held" in done.stderr
    assert [message["type"] for message in receiver.messages()] == ["call.held"]


def test_guards_share_a_thread_that_ends_with_them(receiver, world, tmp_path):
    def threads():
        return [thread for thread in threading.enumerate() if thread.name == "sayso-notifier"]

    eventually(lambda: not threads())
    Sandbox(tmp_path / "sandbox", {"notify": WEBHOOK})
    assert not threads()
    guards = [type(world.guard)(policy={"notify": WEBHOOK}) for _ in range(5)]
    assert len(threads()) == 1
    guards.clear()
    gc.collect()
    eventually(lambda: not threads())


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"slack": [{"url_env": "UNSET"}]}, "UNSET is not set"),
        ({"slack": [{"url_env": "https://hooks.example/hunter2"}]}, "name of an environment variable"),
        ({"slack": [{"url_env": "BAD"}]}, "BAD: expected an http"),
        ({"slack": [{"url_env": "HOOK_URL", "events": ["hold"]}]}, "events"),
        ({"webhook": [{"url_env": "HOOK_URL", "secret_env": "BAD"}]}, "BAD: expected whsec_"),
        ({"webhook": [{"secret_env": "HOOK_SECRET"}]}, "either `url` or `url_env`"),
        ({**WEBHOOK, "console": "https://c.example/?token=hunter2"}, "grant nothing"),
        ({"expiry_warning": "1h"}, "nobody to tell"),
    ],
)
def test_a_wrong_setting_is_reported_at_once_without_its_secret(
    receiver, world, monkeypatch, table, complaint
):
    monkeypatch.setenv("BAD", "file:///hunter2")
    with pytest.raises(ConfigError, match=complaint) as caught:
        world.new_guard(policy={"notify": table})
    assert "hunter2" not in str(caught.value)


def test_the_verify_command_raises_the_alarm_on_an_edited_ledger(receiver, world, tmp_path, monkeypatch):
    hold(world)
    with world.guard.ledger.store.transaction() as execute:
        execute("UPDATE entries SET body = ? WHERE idx = 1", (b"{}",))
    world.guard.close()
    (tmp_path / "policy.toml").write_text('[[notify.webhook]]\nurl_env="HOOK_URL"\nsecret_env="HOOK_SECRET"')
    monkeypatch.setenv("SAYSO_POLICY", str(tmp_path / "policy.toml"))
    sayso("ledger", "verify", expect=1)
    (message,) = receiver.messages()
    assert (message["type"], message["data"]["entry"]) == ("verification.failed", 1)
