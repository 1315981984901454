from tests.llm.conftest import _switch_off, provider  # noqa: F401
