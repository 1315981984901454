"""The policy that `sayso policy template coding` prints."""

import json
import os

from sayso.errors import ConfigError

_TEMPLATE = """\
# A policy for a coding agent. It may read, edit, build, test and run code in the project.
ttl = "30d"

[tools.Bash]
shell = "command"  # this argument is a shell command, judged by the limits below

[shell]
project = {project}
write = ["/tmp", "/var/tmp"]  # folders that may be changed, besides the project
read = ["/"]  # all but credentials
hosts = ["localhost", "127.0.0.1", "[::1]"]  # add the hosts that commands may reach

# Installing from a package manager's configured registry, and fetching with git.
allow = ["install", "clone"]

# Running what was just downloaded or decoded.
refuse = ["run_download"]

# Every other kind waits for your approval. Move one to a list above to change that.
#   outside       writing or deleting outside the folders above
#   wipe          deleting the whole project, or .git
#   system        changing disks, services, accounts or system permissions
#   privilege     sudo and the like
#   credentials   reading keys, tokens and .env files
#   download      fetching from a host that is not listed
#   send          sending data to a host that is not listed
#   remote_shell  ssh, tunnels and raw connections
#   discard       throwing away uncommitted work wholesale
#   history       rewriting or force-pushing git history
#   publish       releasing packages or images, and deploying
#   destroy       destroying infrastructure or databases
#   startup       changing start-up files, git hooks or an agent's settings
#   unknown       a program or a destructive target that cannot be known
"""


def coding_template(project: str | os.PathLike[str]) -> str:
    """The text of a policy for a coding agent that works in the folder `project`."""
    folder = os.path.abspath(os.path.expanduser(project))
    if not folder.isprintable():
        raise ConfigError(f"the project's path {folder!r} has unprintable characters: rename the folder")
    return _TEMPLATE.format(project=json.dumps(folder, ensure_ascii=False))
