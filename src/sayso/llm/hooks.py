"""Patching libraries as they are imported, so that none is imported which the program does not use."""

import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

Patch = Callable[[ModuleType], None]
# Each module that reaches the network, and the function in `transports` that patches it.
_TRANSPORTS = {
    "httpx": "patch_httpx",
    "httpx2": "patch_httpx",
    "httpx_aiohttp.transport": "patch_aiohttp_transport",
    "openai._vendor.httpx_aiohttp.transport": "patch_aiohttp_transport",
    "anthropic._vendor.httpx_aiohttp.transport": "patch_aiohttp_transport",
    "aiohttp.connector": "patch_aiohttp",
    "urllib3.connectionpool": "patch_urllib3",
    "http.client": "patch_http_client",
}
_patches: dict[str, Patch] = {}
_lock = threading.RLock()


def _patch(module: ModuleType) -> None:
    mark = object()
    if vars(module).setdefault("_sayso_hooks", mark) is mark:
        _patches[module.__name__](module)


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        vars(module).pop("_sayso_hooks", None)  # a reload makes new classes
        _patch(module)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if name in _patches else ():
            if (spec := finder.find_spec(name, path, target)) and spec.loader:
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


def when_imported(name: str, patch: Patch) -> None:
    """Patch a module once: now if it is loaded, or else as soon as it is. Each module takes one patch."""
    with _lock:
        if not _patches:
            sys.meta_path.insert(0, _Finder())
        _patches[name] = patch
    if sys.modules.get(name):
        module = import_module(name)  # waits, if another thread is still importing it
        with _lock:
            if module.__name__ == name:  # not another library under this one's name
                _patch(module)


def _patch_transport(module: ModuleType) -> None:
    getattr(import_module("sayso.llm.transports"), _TRANSPORTS[module.__name__])(module)


@cache
def install() -> None:
    """Put the HTTP libraries under the pipeline, in the threads that a run starts too."""
    from sayso.llm import spawning

    for name in _TRANSPORTS:
        when_imported(name, _patch_transport)
    when_imported("threading", spawning.patch_threading)
    when_imported("concurrent.futures.thread", spawning.patch_pool)
