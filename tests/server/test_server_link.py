"""What a person is told when the address that they gave does not lead to their server."""

import pytest

from sayso import TrustError
from sayso.authority.person_requests import ListHolds
from sayso.cli.server_link import ServerLink
from tests.evidence.test_probes import certificate  # noqa: F401
from tests.evidence.test_probes import serving as other_site
from tests.server.support import alice, serving
from tests.support import sayso


def test_a_private_certificate_is_refused_until_its_authority_is_named(certificate, monkeypatch):  # noqa: F811
    with other_site(certificate) as site:
        with pytest.raises(TrustError, match=r"is not accepted: .* SSL_CERT_FILE"):
            ServerLink(site.url, alice)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with pytest.raises(TrustError, match="`sayso serve`"):
            ServerLink(site.url, alice)


def test_the_wrong_program_and_the_wrong_host_each_say_what_to_do(tmp_path):
    with serving(tmp_path) as server:
        link = ServerLink(server.url, alice)
        assert link.post("/oversight/holds", ListHolds()) == b"[]"
        with pytest.raises(TrustError, match="the address of `sayso console --shared`"):
            ServerLink(server.url, alice, is_console=True).post("/oversight/people", ListHolds())
        refused = server.http.get("/oversight/greeting", headers={"Host": "sayso.example.com"})
        assert "have any proxy pass the Host header on" in refused.text


def test_people_without_a_console_says_which_ledger_it_read(home):
    sayso("init", "--name", "alice")
    assert "give --console" in sayso("people", "list").stdout
    assert "give --console" in sayso("people", "remove", "bea", expect=2).stderr
