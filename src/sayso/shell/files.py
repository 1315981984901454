"""The effects of the coding clients' file tools and patches, in the same terms as a command's."""

import os
import re
from typing import Literal

from sayso.shell.effects import Effect, fill_unknown, is_known

_PATCH_HEADER = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to):(.*)")


def effects_of_file(
    action: Literal["read", "read_tree", "write", "edit", "delete"],
    path: str,
    cwd: str | None,
    *,
    home: str | None = None,
) -> tuple[Effect, ...]:
    """The effects of a tool that reads, searches (`read_tree`), writes, edits or deletes a path."""
    if path == "~" or path.startswith("~/"):
        path = (home or os.path.expanduser("~")) + path[1:]
    full = os.path.join(cwd or "", path)
    if not path or not full.startswith("/") or not is_known(full):
        return (Effect("unknown", f"which path to {action} ({fill_unknown(path)})"),)
    if action == "edit":
        return (Effect("read", full), Effect("write", full))
    return (Effect(action, full),)


def effects_of_patch(patch: str, cwd: str | None, *, home: str | None = None) -> tuple[Effect, ...]:
    """The effects of a patch in the format of Codex's `apply_patch`."""
    effects: list[Effect] = []
    updated = ""
    for line in patch.split("\n"):
        header = _PATCH_HEADER.match(line.strip())  # Codex also accepts a header with blanks around it
        if header is None:
            continue
        path = header[2].strip()
        if header[1] == "Update File":
            updated = path
            effects += effects_of_file("edit", path, cwd, home=home)
        elif header[1] == "Delete File":
            effects += effects_of_file("delete", path, cwd, home=home)
        else:
            effects += effects_of_file("write", path, cwd, home=home)
        if header[1] == "Move to":
            effects += effects_of_file("delete", updated, cwd, home=home)
    return tuple(dict.fromkeys(effects)) or (Effect("unknown", "a patch that names no file"),)
