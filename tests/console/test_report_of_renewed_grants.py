from tests.console.test_report import report, rows


def test_a_runs_report_has_the_revocation_of_a_later_grant_in_its_line_and_no_other(world):
    first = world.grant()
    with world.acting(first) as run:
        world.tool("send")()
    world.guard.revoke(first.renew(world.alice, ttl="2h"), by=world.alice, reason="Renewed line")
    world.guard.revoke(world.grant(ttl="3h"), by=world.alice, reason="Another line")
    [revocation] = rows(report("--run", run.id), "signed")
    assert revocation.endswith("Renewed line revoked")
    assert f"The grant {first.id[:12]}" in revocation
