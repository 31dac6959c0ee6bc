import pytest

from tests.frameworks.script import Probe


@pytest.fixture
def probe(socket_folder):
    return Probe(socket_folder)


def pytest_ignore_collect(collection_path, config):
    """These modules have only long tests, and importing the frameworks takes seconds."""
    heavy = ("test_conformance", "test_langgraph", "test_openai_agents", "test_pydantic_ai")
    return (config.option.markexpr == "not long" and collection_path.stem in heavy) or None
