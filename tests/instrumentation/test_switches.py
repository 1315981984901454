import importlib
import inspect
import subprocess
import sys
import threading
from operator import attrgetter

import httpx
import pytest

import sayso
from sayso import ConfigError, Denied
from sayso.instrumentation import PATCHES, openai_models, patching
from tests.support import PROJECT

ALL = PATCHES + openai_models.PATCHES


@pytest.fixture(autouse=True)
def _unpatched():
    sayso.uninstrument()


def is_checked(world, provider):
    with world.acting(hosts=["example.com"]):
        try:
            httpx.get(provider.url)
        except Denied:
            return True
    return False


@pytest.mark.parametrize("options", [{"mode": "disabled"}, {"instrument": False}])
def test_a_guard_can_install_nothing(world, provider, options):
    world.new_guard(**options)
    assert not is_checked(world, provider)
    assert not patching.applied()


def test_without_patches_tools_are_still_checked_and_instrument_turns_them_on(world, provider):
    world.new_guard(instrument=False)
    with world.acting(tools=[]), world.refused("tool"):
        world.tool("pay")()
    sayso.instrument()
    assert is_checked(world, provider)
    with pytest.raises(ConfigError, match="instrument"):
        sayso.Guard(instrument="no")


def test_uninstrument_restores_the_originals_until_the_next_run(world, provider):
    def functions():
        return vars(threading.Thread)["start"], vars(httpx.HTTPTransport)["handle_request"]

    before = list(map(id, functions()))
    for _ in range(2):
        assert is_checked(world, provider)
        assert set(map(id, functions())).isdisjoint(before)
        world.guard.close()
        sayso.uninstrument()
        assert list(map(id, functions())) == before


def test_every_patch_finds_its_function_and_keeps_its_signature():
    # Importing these beside the other tests is slow, and gevent's and Sentry's imports have effects.
    code = "from tests.instrumentation.test_switches import check_every_patch; check_every_patch()"
    subprocess.run([sys.executable, "-c", code], cwd=PROJECT, check=True)


def check_every_patch():
    def shape(patch):
        function = attrgetter(patch.path)(importlib.import_module(patch.module))
        return inspect.iscoroutinefunction(function), function.__name__, function.__doc__

    patches = [patch for patch in ALL if not patch.module.startswith("httpx_aiohttp")]  # the SDKs copy it
    before = list(map(shape, patches))
    sayso.instrument()
    patching.install(openai_models.PATCHES)
    assert set(patches) <= patching.applied()
    assert list(map(shape, patches)) == before


def test_the_manual_lists_every_patch():
    manual = (PROJECT / "docs" / "instrumentation.md").read_text()
    assert [patch.path for patch in ALL if f"`{patch.path}`" not in manual] == []


def test_nothing_is_imported_for_a_patch_and_a_later_import_is_not_patched_after_uninstrument():
    code = """if True:
        import sys, sayso
        sayso.Guard()
        assert "wrapt" not in sys.modules
        sayso.instrument()
        assert not {"httpx", "urllib3", "aiohttp", "gevent", "websockets"} & sys.modules.keys()
        sayso.uninstrument()
        import urllib3
        from sayso.instrumentation import patching
        assert not patching.applied()
    """
    subprocess.run([sys.executable, "-c", code], check=True)
