"""Advice that redaction has changed says where to find the real line, and `hosts` sees every file URL."""

import pytest

from sayso import Denied, Held


def test_redacted_advice_says_where_the_exact_line_is(world):
    with world.acting(task="Read the page"):
        world.tool("read", returns="Some words from a stranger.", effect="read")()
        with pytest.raises(Held) as held:
            world.tool("get", effect="fetch")(url="http://10.0.0.5/x")
    assert "10.0.0.5" not in str(held.value)
    assert f"sayso approve {held.value.id} --show" in str(held.value)
    assert 'hosts = ["10.0.0.5"]' in world.guard.pending()[0].advice[0]


@pytest.mark.parametrize("url", ["file:/tmp/notes", "FILE:\\notes", "file:///tmp/notes"])
def test_hosts_refuses_a_file_url_with_any_number_of_slashes(world, url):
    get = world.tool("get", effect="read")
    with world.acting(hosts=["example.com"]):
        with pytest.raises(Denied) as refusal:
            get(url=url)
        assert refusal.value.code == "host"
        assert not world.ran
        get(url="file:README")  # a search term
    assert len(world.ran) == 1
