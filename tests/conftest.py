import os

import pytest
from hypothesis import settings

from tests.world import World

os.environ["DO_NOT_TRACK"] = "1"  # or Pydantic AI looks online for a newer version
pytest_plugins = ["tests.postgres"]

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a home of its own, and none of the developer's settings."""
    for name in [name for name in os.environ if name.startswith(("SAYSO_", "OTEL_", "SSH_AUTH_SOCK"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SAYSO_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def world(home, request):
    """A human, an agent and a guard, with a clock that tests can move."""
    if "store" in request.fixturenames:
        request.getfixturevalue("store")  # first, so that the guard uses it and closes before it goes
    made = World(home)
    yield made
    for guard in made.guards:
        guard.close()
