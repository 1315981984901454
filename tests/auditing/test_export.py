import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso import ConfigError, Identity, Tampered
from sayso.audit.erasure import erase
from sayso.audit.timestamping import timestamp
from sayso.ledger.export import export, tile_path
from sayso.ledger.note import Verifier, sign_checkpoint
from sayso.ledger.offline import verify_export, verify_tree
from sayso.ledger.receipts import prove
from tests.auditing.scene import Shop, files
from tests.support import require, sayso, shared


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def full(shop, tsa, out):
    """An export with every kind of file in it."""
    shop.work(130)
    erase(shop.guard.recorder, by=shop.alice, reason="asked", entries=[4])
    timestamp(shop.guard.recorder, tsa.url)
    shop.guard.revoke(shop.grant, by=shop.alice)
    export(shop.ledger, out)
    return out


def test_an_export_shows_what_the_live_ledger_does(store, shop, out):
    shop.work(130)
    erase(shop.guard.recorder, by=shop.alice, reason="asked", entries=[4])
    exported = export(shop.ledger, out)
    audit = verify_export(out, shop.key, roots=[shop.alice.public])
    stamps = audit.timestamps
    assert audit == shop.ledger.verify()
    assert (audit.entries, audit.erased, audit.admitted) == (exported.entries, 2, {"grant": 130})
    assert (stamps.count, stamps.unstamped, stamps.trusted_time) == (0, audit.entries, None)


@pytest.mark.parametrize("size", [0, 1, 255, 256, 257, 512])
def test_sizes_at_the_edges_of_a_tile(shop, out, size):
    for _ in range(size):
        shop.guard.recorder.record("note", {"text": "é\n"})
    export(shop.ledger, out)
    assert verify_export(out, shop.key).entries == size


def test_tile_paths():
    assert tile_path("tile/0", 1234067, 256) == "tile/0/x001/x234/067"
    assert tile_path("tile/entries", 1000, 8) == "tile/entries/x001/000.p/8"


def test_the_auditor_needs_no_home(shop, out, tmp_path, monkeypatch):
    shop.work()
    key = sayso("ledger", "key").stdout.strip()
    sayso("ledger", "export", out)
    monkeypatch.setenv("SAYSO_HOME", str(tmp_path / "none"))
    said = sayso("ledger", "verify", out, "--key", key, "--root", shop.alice.public).stdout
    assert "verified: 7 entries" in said
    assert "not timestamped: all 7 entries" in said
    assert "give --key" in sayso("ledger", "verify", out, expect=2).stderr
    assert "has no ledger" in sayso("ledger", "verify", expect=2).stderr
    stranger = Identity.generate("alice").public
    done = sayso("ledger", "verify", out, "--key", key, "--root", stranger, "--json", expect=1)
    assert json.loads(done.stdout).items() >= {"code": "untrusted_root", "entry": 4}.items()
    assert not (tmp_path / "none").exists()


def test_an_unsealed_tail_is_reported(shop):
    shop.work()
    shop.guard.close()
    _, leaf, salt, body = shop.ledger.store.rows(6, 7)[0]
    shop.ledger.store.append(leaf, salt, body, 0, None)  # as a writer does just before it is killed
    assert "not sealed yet: the newest 1 entries" in sayso("ledger", "verify").stdout


def test_changing_any_byte_fails(shop, full):
    paths = files(full)
    assert {path.relative_to(full).parts[0] for path in paths} == {
        "bodies", "checkpoint", "evidence", "tile", "timestamps", "version"
    }  # fmt: skip

    def fails(path, offset, removed, added):
        before = path.read_bytes()
        offset %= len(before) + (not removed)
        after = before[:offset] + added + before[offset + removed :]
        path.write_bytes(after)
        try:
            if after != before:
                with pytest.raises(Tampered):
                    verify_export(full, shop.key)
        finally:
            path.write_bytes(before)

    for path in paths:
        for offset in (0, 1, -2, -1):
            fails(path, offset, 1, b"")
            fails(path, offset, 1, b"\xfe")
            fails(path, offset, 0, b"\n")
    edits = st.sampled_from(paths), st.integers(0, 10**6), st.integers(0, 1), st.binary(max_size=1)
    settings(max_examples=250)(given(*edits)(fails))()
    verify_export(full, shop.key)


def test_removing_or_adding_any_file_fails(shop, full):
    for path in files(full):
        data = path.read_bytes()
        path.unlink()
        with pytest.raises(Tampered, match="missing"):
            verify_export(full, shop.key)
        path.write_bytes(data)
        extra = path.with_name(path.name + "0")
        extra.write_bytes(data)
        with pytest.raises(Tampered, match="no part of the export"):
            verify_export(full, shop.key)
        extra.unlink()
    (full / "more").symlink_to(full / "tile")
    with pytest.raises(Tampered, match="more is no part"):
        verify_export(full, shop.key)


def test_a_pipe_in_place_of_a_file_is_not_read(shop, full):
    (full / "bodies/000").unlink()
    os.mkfifo(full / "bodies/000")
    with pytest.raises(Tampered, match="not a plain file"):
        verify_export(full, shop.key)


@pytest.mark.parametrize(
    ("name", "old", "new", "entry"),
    [
        ("bodies/000.p/7", b'"amount":80', b'"amount":10', 6),
        ("bodies/000.p/7", b'{"entry":3,', b'{"entry": 3,', 3),
        ("bodies/000.p/7", b'"tool":"refund"', b'"tool":refund"', 4),
        ("tile/entries/000.p/7", b'"denied"', b'"waived"', 6),
        ("tile/entries/000.p/7", b'"kind":"run"', b'"kind":"runs"', 3),
    ],
)
def test_the_first_bad_entry_is_named(shop, out, name, old, new, entry):
    shop.work()
    export(shop.ledger, out)
    (out / name).write_bytes((out / name).read_bytes().replace(old, new))
    with pytest.raises(Tampered) as caught:
        verify_export(out, shop.key)
    assert caught.value.entry == entry


def test_a_body_cannot_be_passed_off_as_erased(shop, out):
    shop.work()
    export(shop.ledger, out)
    lines = (out / "bodies/000.p/7").read_bytes().splitlines(keepends=True)
    lines[4] = b'{"entry":4,"salt":null,"body":null}\n'
    (out / "bodies/000.p/7").write_bytes(b"".join(lines))
    with pytest.raises(Tampered, match=r"no erasure accounts for it \(entry 4"):
        verify_export(out, shop.key)


def test_a_kept_checkpoint_shows_truncation_and_rewrites(shop, home, out, tmp_path):
    shop.work()
    shop.guard.close()
    shutil.copytree(home, tmp_path / "backup")
    shop.work()
    kept = tmp_path / "kept"
    kept.write_text(sayso("ledger", "checkpoint").stdout, encoding="utf-8-sig", newline="\r\n")
    shop.work()
    assert "verified" in sayso("ledger", "verify", "--since", kept).stdout
    shop.guard.close()
    shutil.rmtree(home)
    shutil.copytree(tmp_path / "backup", home)
    assert "truncated" in sayso("ledger", "verify", "--since", kept, expect=1).stderr
    shop.work(5)
    export(shop.ledger, out)
    assert "rewritten" in sayso("ledger", "verify", out, "--key", shop.key, "--since", kept, expect=1).stderr
    assert "not a checkpoint" in sayso("ledger", "verify", "--since", "-", input="hello", expect=2).stderr


def test_another_ledgers_key_fails(shop, out, tmp_path):
    export(shop.ledger, out)
    other = Shop(tmp_path / "other").key
    with pytest.raises(Tampered, match="not signed by"):
        verify_export(out, other)
    assert "another ledger" in sayso("ledger", "verify", "--key", other, expect=1).stderr


def test_nothing_private_is_exported(shop, home, out):
    with shop.acting(shop.issue(posture="restricted")), pytest.raises(Exception, match="needs approval"):
        shop.refund("jo@example.com", 5)
    export(shop.ledger, out)
    assert {path.name.split("-")[0] for path in files(out / "evidence")} == {"root", "link"}
    data = b"".join(path.read_bytes() for path in files(out))
    sealed = shop.ledger.store.facts("hold:")[0].value
    seed = json.loads((home / "keys/alice.key").read_text())["seed"]
    for private in (b"jo@example.com", sealed, seed.encode(), (home / "secret").read_bytes()[-40:-1]):
        assert private not in data


def test_personal_data_in_a_link_is_pointed_out(shop, out):
    grant = shop.issue(tools={"refund": {"customer": {"one_of": ["jo@example.com"]}}})
    with shop.acting(grant):
        shop.refund("jo@example.com", 5)
    assert f"{grant.links[0].id[:12]} holds personal data (EMAIL)" in sayso("ledger", "export", out).stderr


def test_an_export_overwrites_nothing_and_appears_whole(shop, out):
    shop.work()
    out.mkdir()
    assert "current folder" in sayso("ledger", "export", ".", cwd=out, expect=2).stderr

    def interrupt(_):
        assert not any(out.iterdir())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        export(shop.ledger, out, interrupt)
    with pytest.raises(ConfigError, match="overwrites nothing"):
        export(shop.ledger, out, lambda _: (out / "mine").write_text("kept"))
    for taken in (out, out / "mine"):
        with pytest.raises(ConfigError, match="overwrites nothing"):
            export(shop.ledger, taken)
    assert files(out) == [out / "mine"]
    assert not list(out.parent.glob(".out*"))


def test_exports_verify_while_others_write_and_erase(store, shop, tmp_path):
    stop = threading.Event()

    def churn():
        while not stop.wait(0.03):
            erase(shop.guard.recorder, by=shop.alice, reason="asked", run=shop.work(3))

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        for number in range(15):
            export(shop.ledger, tmp_path / str(number))
            verify_export(tmp_path / str(number), shop.key)
    finally:
        stop.set()
        thread.join()


def test_another_programs_log_gets_the_tree_check(out):
    shutil.copytree(shared("vectors/tiles"), out, copy_function=shutil.copyfile)
    key = Verifier.parse((out / "log.vkey").read_text())
    for size in range(16):
        assert verify_tree(out, key, since=(out / f"checkpoint.{size}").read_text()).size == 15
    assert "only the tree of 15" in sayso("ledger", "verify", out, "--key", out / "log.vkey").stdout
    sayso("ledger", "verify", out, "--key", key, "--root", Identity.generate("alice").public, expect=2)
    bundle = out / "tile/entries/000.p/15"
    bundle.write_bytes(bundle.read_bytes().replace(b"three", b"there"))
    with pytest.raises(Tampered, match="entry 2"):
        verify_tree(out, key)


def test_a_stripped_export_never_passes_as_a_bare_tree(shop, out):
    shop.work()
    export(shop.ledger, out)
    for name in ("bodies", "evidence"):
        shutil.rmtree(out / name)
    (out / "version").unlink()
    sayso("ledger", "verify", out, "--key", shop.key, expect=1)
    with pytest.raises(ConfigError, match="in full"):
        verify_tree(out, shop.key)
    renamed, sealed = Identity.generate("example.com/log"), shop.ledger.checkpoint()
    (out / "checkpoint").write_text(sign_checkpoint(renamed, sealed.size, sealed.root))
    with pytest.raises(Tampered, match="sayso's entry"):
        verify_tree(out, Verifier(renamed.name, renamed.public))


def test_go_reads_an_export_and_a_receipt(shop, out, tmp_path):
    packages = Path("/usr/share/gocode")
    require(shutil.which("go") and (packages / "src/golang.org/x/mod").is_dir(), "Go with golang.org/x/mod")
    env = {**os.environ, "GO111MODULE": "off", "GOPATH": str(packages), "CGO_ENABLED": "0"}
    env["GOCACHE"] = str(tmp_path / "cache")
    reader, receipt = tmp_path / "reader", tmp_path / "receipt"
    subprocess.run(
        ["go", "build", "-o", reader, Path(__file__).parent / "reader/main.go"], env=env, check=True
    )
    shop.work(400)
    export(shop.ledger, out)
    receipt.write_text(prove(shop.ledger, 300))
    command = [reader, out, str(shop.key), receipt]
    assert subprocess.check_output(command) == b"805\n"
    (out / "tile/entries/001").write_bytes((out / "tile/entries/001").read_bytes().replace(b"ok", b"no"))
    assert b"entry 257 differs" in subprocess.run(command, capture_output=True).stderr


def test_copy_keeps_the_root(shop, postgres_url, monkeypatch):
    shop.work()
    before = sayso("ledger", "checkpoint").stdout
    assert "copied and verified 7 entries" in sayso("ledger", "copy", postgres_url).stdout
    monkeypatch.setenv("SAYSO_LEDGER", postgres_url)
    assert sayso("ledger", "checkpoint").stdout == before


def test_a_copy_works_with_the_new_ledger_named_too_soon(shop, postgres_url, monkeypatch):
    shop.work()
    with monkeypatch.context() as patch:
        patch.setenv("SAYSO_LEDGER", postgres_url)
        assert "copied and verified 7 entries" in sayso("ledger", "copy", postgres_url).stdout
        assert not sayso("ledger", "verify").stderr
    assert "this is the old file" in sayso("ledger", "verify").stderr
