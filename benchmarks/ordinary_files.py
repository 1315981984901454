"""Files from installed PyPI and npm packages: the ordinary text that an agent reads.

A hash of each package's name puts it in the tuning half or the held-out half. Never read the held-out half's
files or findings while changing the screen: the published figures depend on that.
"""

import re
import subprocess
import sys
import tarfile
from hashlib import sha256
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

# AI libraries, and collections of instructions for agents. They are unpacked and read, never run.
PYPI = """abvx-agent-skills==0.16.1 agent-skills-library==4.0.0 aider-chat==0.86.2 browser-use==1.0.12
    claude-mpm==6.5.83 crewai==1.15.56 deepagents==0.7.32 google-adk==2.17.1 llama-index-core==0.14.26
    moai-adk==1.14.5 openhands-sdk==1.58.2 smolagents==1.26.0 superclaude==4.3.0"""
NPM = """ai@6.0.347 bmad-method@6.12.0 claude-code-templates@1.29.6 claude-flow@3.43.0 get-shit-done-cc@1.32.0
    oh-my-claude-sisyphus@5.5.0"""
_SOURCE = re.compile(r"\.(?:pyi?|[cm]?js|tsx?|mdx?|rst|txt|ya?ml|toml|sh)$|/METADATA$")
_INSTRUCTIONS = re.compile(
    r"(?:AGENTS|CLAUDE|GEMINI|SKILL)\.md$"
    r"|/(?:agents|commands|skills|\w*prompts?)/.*\.(?:md|txt|j2|ya?ml)$"
    r"|prompt[^/]*\.(?:md|txt|j2)$|[/_]prompts?\.py$"
)
_PER_PACKAGE = 150  # files of each kind, so that no large package decides the figure
_SIZES = range(200, 200_000)  # bytes


class File(NamedTuple):
    package: str
    path: Path
    kind: str  # "source" (with documentation) or "instructions"
    text: str


def download(folder):
    """Unpack the packages named above into `folder`, unless they are there."""
    if not (folder / "py").exists():
        options = ["--no-deps", "--no-compile", "--only-binary=:all:", "--ignore-requires-python"]
        install = [sys.executable, "-m", "pip", "install", "-qq", *options, "--target", folder / "py"]
        subprocess.run([*install, *PYPI.split()], check=True)
    (folder / "npm").mkdir(parents=True, exist_ok=True)
    for pin in NPM.split():
        name, version = pin.split("@")
        archive = folder / "npm" / f"{name}-{version}.tgz"
        if not archive.exists():
            subprocess.run(
                ["npm", "pack", "--silent", pin], cwd=archive.parent, check=True, capture_output=True
            )
        if not (folder / "npm" / name).exists():
            with tarfile.open(archive) as packed:
                packed.extractall(folder / "npm" / name, filter="data")


def _packages(folder, node_modules):
    for package in distributions(path=[str(folder / "py"), *sys.path]):
        if package.name != "sayso":
            yield package.name.lower(), [Path(file.locate()) for file in package.files or ()]
    for root in [*(folder / "npm").glob("*/"), *node_modules.glob("[!@.]*/"), *node_modules.glob("@*/*/")]:
        yield root.name, list(root.rglob("*"))


def _kind(path):
    if _INSTRUCTIONS.search(path.as_posix()):
        return "instructions"
    return "source" if _SOURCE.search(path.as_posix()) else None


def files(folder, node_modules, *, held_out):
    """The files of one half. A text that several files share counts once."""
    seen = set()
    for package, paths in _packages(folder, node_modules):
        if sha256(package.encode()).digest()[0] % 2 != held_out:
            continue
        room = {"source": _PER_PACKAGE, "instructions": _PER_PACKAGE, None: 0}
        for path in sorted(paths, key=lambda path: sha256("/".join(path.parts[-2:]).encode()).digest()):
            kind = _kind(path)
            if room[kind] and path.is_file() and path.stat().st_size in _SIZES:
                text = path.read_text("utf-8", errors="replace")
                if text not in seen:
                    seen.add(text)
                    room[kind] -= 1
                    yield File(package, path, kind, text)
