"""Gather the manual in build/pages, from which `make docs` builds the site.

Links are written for people who read the repository. The site also needs files from outside docs/, such as
the README and the examples, so this copies them in and adjusts the links. It also fills in the policy's keys.
"""

import json
import os
import re
import shutil
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
DOCS = PROJECT / "docs"
PAGES = PROJECT / "build" / "pages"
CODE_OR_LINK = re.compile(r"^```.*?^```$|\]\((?!\w+:)(?P<target>[^)#\s]+)", re.MULTILINE | re.DOTALL)
POLICY_KEYS = "<!-- policy keys -->"
TYPE_NAMES = {"string": "text", "boolean": "true or false", "object": "table", "array": "list"}


def place_of(source):
    """Where a file of the repository goes."""
    if source == PROJECT / "README.md":
        return PAGES / "index.md"
    return PAGES / source.relative_to(DOCS if source.is_relative_to(DOCS) else PROJECT)


def gather(source):
    """Copy a file, and every file that it links to."""
    place = place_of(source)
    if place.exists():
        return
    place.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, place)
    if source.suffix != ".md":
        return

    def follow(match):
        if not match["target"]:
            return match[0]
        target = (source.parent / match["target"]).resolve()
        if not target.is_file():
            raise SystemExit(f"{source} links to {match['target']}, which is not a file")
        gather(target)
        return "](" + os.path.relpath(place_of(target), place.parent)

    text = CODE_OR_LINK.sub(follow, source.read_text())
    if POLICY_KEYS in text:
        schema = json.loads((DOCS / "policy.schema.json").read_text())
        text = text.replace(POLICY_KEYS, policy_tables(schema))
    place.write_text(text)


def policy_tables(schema):
    """One Markdown table for the top level of a policy, and one for each table inside it."""
    definitions = schema["$defs"]
    lines = []
    waiting = [("", schema)]
    listed_at = {}
    for path, table in waiting:
        lines += ["", f"## `{path}`" if path else "## Top level", ""]
        first_path = listed_at.setdefault(id(table), path)
        if first_path != path:
            lines.append(f"It has the same keys as `{first_path}`.")
            continue
        lines += ["| key | value | default |", "|---|---|---|"]
        for key, value in table["properties"].items():
            default = f"`{json.dumps(value['default'])}`" if value.get("default") else ""
            if key in table.get("required", ()):
                default = "required"
            lines.append(f"| `{key}` | {describe(value, definitions)} | {default} |")
            inner_tables = dict(tables_in(value, f"{path}.{key}".lstrip("."), definitions))
            waiting += [(place, inner) for place, inner in inner_tables.items() if inner is not table]
    return "\n".join(lines)


def alternatives(value, definitions):
    """Yield each form that a value may take, with references followed."""
    if "$ref" in value:
        yield from alternatives(definitions[value["$ref"].rpartition("/")[2]], definitions)
    elif "anyOf" in value:
        for option in value["anyOf"]:
            yield from alternatives(option, definitions)
    elif value.get("type") != "null":
        yield value


def tables_in(value, path, definitions):
    """Yield the path and the schema of each table with fixed keys that a value may be or contain."""
    for form in alternatives(value, definitions):
        if form.get("properties"):
            yield path, form
        elif isinstance(form.get("items"), dict):
            yield from tables_in(form["items"], path, definitions)
        elif isinstance(form.get("additionalProperties"), dict):
            yield from tables_in(form["additionalProperties"], f"{path}.NAME", definitions)


def describe(value, definitions):
    """The forms that a value may take, in words."""
    words = []
    for form in alternatives(value, definitions):
        if "const" in form:
            words.append(f"`{json.dumps(form['const'])}`")
        elif "enum" in form:
            words += [f"`{json.dumps(choice)}`" for choice in form["enum"]]
        elif form.get("items"):
            words.append(f"list of ({describe(form['items'], definitions)})")
        elif isinstance(form.get("type"), list):
            words += [TYPE_NAMES.get(name, name) for name in form["type"]]
        else:
            name = form.get("type", "anything")
            words.append(TYPE_NAMES.get(name, name))
    return ", ".join(dict.fromkeys(words))


if __name__ == "__main__":
    shutil.rmtree(PAGES, ignore_errors=True)
    for page in [PROJECT / "README.md", *DOCS.rglob("*.md")]:
        gather(page)
