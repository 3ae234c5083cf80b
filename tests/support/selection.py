"""Which tests a run takes. Starting an engine is slow, so the README's command does it only for the main job."""

import pytest

# Every other fixture that leads to llama.cpp asks for one of these.
ENGINE_FIXTURES = {"engine", "real_model", "embedding_model", "reranking_model"}


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every test, also the slow ones that need an engine")


def takes_only_the_usual(config):
    """Whoever names a path, a test or a mark gets all that was named."""
    is_named = config.args_source is pytest.Config.ArgsSource.ARGS or config.option.keyword or config.option.markexpr
    return not (config.getoption("--all") or is_named)


def pytest_report_header(config):
    if takes_only_the_usual(config):
        return "Running the quick tests, and the main job on a real engine. Add --all to run every test."
    return None


def pytest_itemcollected(item):
    if ENGINE_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.engine)
    if "engine" in item.fixturenames and item.nodeid.startswith("tests/engine/"):  # These are about llama.cpp itself.
        item.add_marker(pytest.mark.each_engine)


def pytest_collection_modifyitems(config, items):
    if takes_only_the_usual(config):
        left_out = {item for item in items if item.get_closest_marker("engine")}
        left_out -= {item for item in items if item.get_closest_marker("main_job")}
        config.hook.pytest_deselected(items=[item for item in items if item in left_out])
        items[:] = [item for item in items if item not in left_out]
