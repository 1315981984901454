"""A log that cannot be read gets one line of error."""

import json

from tests.support import sayso


def test_a_refused_log_prints_no_traceback(tmp_path):
    (tmp_path / "policy.toml").write_text('ttl = "1h"\n[tools.pay]\n')
    (tmp_path / "log.json").write_text(json.dumps({"messages": "none"}))
    error = sayso("replay", tmp_path / "log.json", "--policy", tmp_path / "policy.toml", expect=2).stderr
    assert len(error.splitlines()) == 1
