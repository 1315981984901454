"""Keys that sign through a real ssh-agent, which each test starts on a socket of its own."""

import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from sayso import ConfigError, Grant, Held, Identity
from sayso.authority import ssh_agent
from tests.support import require, sayso

require(shutil.which("ssh-agent"), "ssh-agent")


@pytest.fixture
def add_key(tmp_path, monkeypatch):
    """Start an agent. The function returned gives it a new key, and leaves only the `.pub` file on disk."""

    def add(comment, kind="ed25519"):
        path = tmp_path / f"id_{comment}"
        subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-C", comment, "-f", path], check=True)
        subprocess.run(["ssh-add", "-q", path], check=True)
        path.unlink()
        return path.with_suffix(".pub")

    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        address = Path(folder, "agent")
        monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
        with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.DEVNULL) as agent:
            try:
                while not address.exists():
                    assert agent.poll() is None
                    time.sleep(0.01)
                yield add
            finally:
                agent.terminate()


def test_a_key_in_the_agent_issues_approves_and_revokes(add_key, world):
    add_key("other", "ecdsa")
    add_key("alice")
    world.alice = Identity.load("ssh-agent:")
    guard = world.new_guard()
    refund = world.tool("refund")
    grant = world.grant(approval=["refund"])
    with world.acting(grant):
        with pytest.raises(Held) as held:
            refund()
        guard.approve(held.value.id, by=world.alice)
        refund()
        guard.revoke(grant, by=world.alice)
        with world.refused("revoked"):
            refund()
    assert len(world.ran) == 1
    guard.ledger.verify()


def test_a_key_is_chosen_by_comment_fingerprint_or_public_file(add_key):
    add_key("alice")
    file = add_key("bob")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    bob = Identity.load(file)
    assert bob.name == "bob"
    assert bob.public.verifies(bob.sign(b"hello"), b"hello")
    assert Identity.load("ssh-agent:bob").public == bob.public
    assert Identity.load(f"ssh-agent:{bob.public.fingerprint}").public == bob.public
    with pytest.raises(ConfigError, match=r"matches 2 keys.*\(alice\).*\(bob\)"):
        Identity.load("ssh-agent:")
    with pytest.raises(ConfigError, match="matches 0 keys"):
        Identity.load("ssh-agent:carol")


def test_an_agent_that_cannot_sign_says_why(add_key, monkeypatch, tmp_path):
    alice = Identity.load(add_key("alice"))
    assert len(alice.sign(bytes(ssh_agent.MAX_SIGNED))) == 64
    with pytest.raises(ConfigError, match="signs at most"):
        alice.sign(bytes(ssh_agent.MAX_SIGNED + 1))
    subprocess.run(["ssh-add", "-q", "-D"], check=True)
    with pytest.raises(ConfigError, match="refused to sign"):
        alice.sign(b"hello")
    monkeypatch.setenv("SSH_AUTH_SOCK", str(tmp_path / "gone"))
    with pytest.raises(ConfigError, match="does not answer"):
        alice.sign(b"hello")
    monkeypatch.delenv("SSH_AUTH_SOCK")
    with pytest.raises(ConfigError, match="SSH_AUTH_SOCK is not set"):
        alice.sign(b"hello")


def test_a_home_whose_owner_is_in_the_agent_stores_no_secret_of_theirs(add_key, home):
    public = Identity.load(add_key("laptop")).public
    sayso("init", "--name", "alice", "--key", "ssh-agent:laptop")
    assert set(json.loads((home / "keys" / "alice.key").read_text())) == {"format", "public"}
    issue = ("grant", "issue", "--to", Identity.generate("bot").public, "--ttl", "1h", "--tool", "refund")
    for signer in ((), ("--as", "ssh-agent:laptop")):
        assert Grant.parse(sayso(*issue, *signer).stdout).links[0].issuer == public
