"""An entry of `hosts` is for the web, unless it names another scheme."""

import pytest

from sayso import ConfigError, Denied
from tests.drafting.parts import drafted, run_of

ENTRIES = ["example.com", "S3://Reports", "postgresql://*.db.example:5432", "https://secure.example"]
ALLOWED = [
    "http://example.com/x",
    "WSS://example.com",
    "s3://reports/2030.csv",
    "postgresql://jo@eu.db.example:5432/shop",
    "https://secure.example",
]
REFUSED = [
    "file://example.com/x",
    "FILE://example.com/etc/passwd",
    "jar:file://example.com/x",
    "view-source:https://other.example",
    "URL:https://other.example",
    "blob://other.example",
    "ftp://example.com",
    "gopher://example.com:6379/_x",
    "javascript://example.com/%0aalert(1)",
    "s3://example.com",
    "https://reports",
    "postgresql://eu.db.example:5433/shop",
    "http://secure.example",
]


@pytest.mark.parametrize("limits", [{"hosts": ENTRIES}, {"tools": {"fetch": {"url": {"hosts": ENTRIES}}}}])
def test_only_web_schemes_pass_unless_the_entry_names_another(world, limits):
    fetch = world.tool("fetch", effect="read")
    with world.acting(**limits):
        for url in ALLOWED:
            fetch(url=url)
        for url in REFUSED:
            with pytest.raises(Denied):
                fetch(url=url)
    assert [arguments["url"] for _, arguments in world.ran] == ALLOWED


def test_a_delegate_can_drop_schemes_and_add_none(world):
    grant = world.grant(hosts=ENTRIES)
    for narrower in ("https://example.com", "s3://reports", "postgresql://eu.db.example:5432"):
        with world.acting(grant) as run, run.narrow(hosts=[narrower]):
            assert run.limits.hosts == (narrower,)
    for wider in ("file://example.com", "reports", "secure.example"):
        with pytest.raises(Denied, match="may not pass on the host"):
            grant.delegate(world.bot, to=world.helper.public, hosts=[wider])


@pytest.mark.parametrize(
    "entry", ["://example.com", "s3://", "s3://*", "https://example.com/page", "a://b://c"]
)
def test_an_entry_that_is_no_scheme_and_host_is_an_error(world, entry):
    with pytest.raises(ConfigError):
        world.grant(hosts=[entry])


def test_a_draft_names_the_scheme_that_was_seen():
    calls = [("upload", {"url": url}, "ok") for url in ("s3://reports/a", "https://example.com/a")]
    assert 'hosts = ["example.com", "s3://reports"]' in drafted(*[run_of(*calls)] * 10)
