import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

import pytest

from tests.support import require

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
]


@contextmanager
def launched(*options, env=None):
    """The real command. Yields the folder of its pages, token included."""
    command = [sys.executable, "-m", "sayso", "console", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            yield process.stdout.readline().removesuffix("approvals\n")
        finally:
            process.terminate()


@pytest.fixture
def world(world):
    """Alice owns the home."""
    require(find_spec("jinja2") and find_spec("starlette"), "the console extra")
    world.guard.home.add_key(world.alice)
    world.guard.home.trust(world.alice.public)
    world.guard.ledger.checkpoint()
    return world


@pytest.fixture
def console(world):
    with ExitStack() as stack:
        yield lambda *options: stack.enter_context(launched(*options))


@pytest.fixture
def web(world):
    from tests.console.web import Web

    return Web(world)


@pytest.fixture(scope="module")
def browser():
    require(find_spec("playwright") and shutil.which("chromium"), "Playwright or Chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    """A tab, which must see no script error, no breach of the content policy and no dialog."""
    trouble = []
    with browser.new_context() as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: trouble.append(error))
        tab.on("dialog", lambda dialog: trouble.append(dialog))
        tab.on("console", lambda said: "Content Security Policy" in said.text and trouble.append(said.text))
        yield tab
    assert trouble == []
