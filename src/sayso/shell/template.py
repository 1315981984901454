"""The policy that `sayso policy template coding` prints."""

import json
import os

from sayso.errors import ConfigError

_READS = """
    Glob WebSearch ToolSearch Skill TodoWrite TaskCreate TaskGet TaskList TaskUpdate TaskOutput TaskStop
    AskUserQuestion EnterPlanMode ExitPlanMode ListAgents ReportFindings
    update_plan request_user_input spawn_agent send_input wait_agent close_agent list_agent_models
    glob list_directory google_web_search write_todos update_topic ask_user enter_plan_mode exit_plan_mode
    invoke_agent complete_task activate_skill list_background_processes read_background_output
"""

_TEMPLATE = """\
# A policy for a coding agent. It may read, edit, build, test and run code in the project.
ttl = "30d"

# The clients' tools. `shell`, `patch` and `files` name the arguments that the [shell] limits judge.
[tools]
"*" = {}  # any other tool, such as an MCP server's: the hook holds it until you describe it here

# Claude Code. Codex calls its shell Bash too.
Bash.shell = "command"
Bash.content = ["description", "timeout", "run_in_background"]
Bash.any_links = ["description"]
Monitor = { shell = "command", content = ["description", "timeout_ms", "persistent"] }
Read = { effect = "read", files.file_path = "read" }
Grep = { effect = "read", files.path = "read_tree", content = ["pattern"] }
Write = { effect = "change", files.file_path = "write", content = ["content"] }
Edit = { effect = "change", files.file_path = "edit", content = ["old_string", "new_string"] }
NotebookEdit = { effect = "change", files.notebook_path = "edit", content = ["new_source"] }
WebFetch = { effect = "fetch", content = ["prompt", "offset"] }
Agent = { effect = "read", args.isolation = { one_of = ["worktree"], optional = true } }

# Codex
apply_patch = { effect = "change", patch = "command" }
view_image = { effect = "read", files.path = "read" }

# Gemini CLI
run_shell_command.shell = "command"
run_shell_command.workdir = "dir_path"
run_shell_command.content = ["description", "is_background", "delay_ms"]
run_shell_command.any_links = ["description"]
read_file = { effect = "read", files.file_path = "read" }
read_many_files = { effect = "read", files.include = "read_tree" }
grep_search = { effect = "read", files.dir_path = "read_tree", content = ["pattern"] }
write_file = { effect = "change", files.file_path = "write", content = ["content"] }
replace.effect = "change"
replace.files.file_path = "edit"
replace.content = ["instruction", "old_string", "new_string"]
web_fetch = { effect = "fetch", content = ["prompt"], any_links = ["prompt"] }

# Listing, searching the web, planning, asking you, and starting sub-agents, whose calls are checked too.
@READS@

[shell]
project = @PROJECT@
write = ["/tmp", "/var/tmp"]  # folders that may be changed, besides the project
read = ["/"]  # all but credentials
hosts = ["localhost", "*.localhost", "127.0.0.1", "0.0.0.0", "[::1]"]  # add those that commands may reach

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
    reads = "\n".join(f'{name}.effect = "read"' for name in _READS.split())
    return _TEMPLATE.replace("@READS@", reads).replace("@PROJECT@", json.dumps(folder, ensure_ascii=False))
