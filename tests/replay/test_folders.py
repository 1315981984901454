"""A folder of logs stands for the logs in it."""

import json
import shutil

from tests.support import PROJECT, sayso

LOG = PROJECT / "examples" / "support.jsonl"
POLICY = ("--policy", PROJECT / "examples" / "support.toml", "--json")


def test_every_log_in_a_folder_is_replayed_and_other_files_are_counted(tmp_path):
    for name in ("monday.jsonl", "june/tuesday.JSONL", ".cache/old.jsonl", "notes.txt"):
        (tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(LOG, tmp_path / "logs" / name)
    one = json.loads(sayso("replay", LOG, *POLICY, expect=1).stdout)
    done = sayso("replay", tmp_path / "logs", *POLICY, expect=1)
    assert json.loads(done.stdout)["calls"] == 2 * one["calls"]
    assert "notes.txt" in done.stderr


def test_a_folder_with_no_log_or_a_bad_one_is_an_error(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    assert "has no file" in sayso("replay", folder, *POLICY, expect=2).stderr
    shutil.copy(LOG, folder)
    (folder / "broken.json").write_text("{")
    assert "broken.json" in sayso("replay", folder, *POLICY, expect=2).stderr
