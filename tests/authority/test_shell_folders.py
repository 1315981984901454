"""The folders of `[shell]` limits, and passing those limits on."""

import pytest

from sayso import Denied
from sayso.authority.policy import Policy


def test_shell_folders_are_taken_from_the_policy_file_and_the_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    path = tmp_path / "policy.toml"
    path.write_text('[shell]\nproject = "."\nwrite = ["out"]\nread = ["~/notes"]\n')
    shell = Policy.load(path).ceiling.shell
    assert (shell.project, shell.write, shell.read) == (
        str(tmp_path),
        (f"{tmp_path}/out",),
        ("/home/me/notes",),
    )


@pytest.mark.parametrize("wider", [{"project": "/srv"}, {"project": "/srv/app", "allow": ["publish"]}])
def test_plainly_wider_shell_limits_are_not_passed_on(world, wider):
    grant = world.grant(shell={"project": "/srv/app", "allow": ["install"]})
    grant.delegate(
        world.bot, to=world.helper.public, shell={"project": "/srv/app/docs", "allow": ["install"]}
    )
    with pytest.raises(Denied, match="may not pass on"):
        grant.delegate(world.bot, to=world.helper.public, shell=wider)
