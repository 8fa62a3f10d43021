import pytest
from harness import Project

# Their files take minutes each. Begun last, one would leave the other workers idle.
LONGEST = (
    "export",
    "ranks",
    "shrinking",
    "hunting",
    "safety",
    "docs",
    "cli",
    "timing",
    "conformance",
    "plugin",
    "script",
    "replay",
    "repro",
)


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would begin with the files that have the most tests
    if config.option.dist == "loadfile" and config.option.tx and "auto" in config.invocation_params.args:
        config.option.tx.append("popen")  # many tests wait for a deadline, and one more worker uses that time


def pytest_collection_modifyitems(items):
    rank = {folder: number for number, folder in enumerate(LONGEST)}
    items.sort(key=lambda item: rank.get(item.path.parent.name, len(rank)))


@pytest.fixture
def project(request, tmp_path):
    return Project(tmp_path, cold=bool(request.node.get_closest_marker("cold")))


@pytest.fixture(scope="module")
def shared_project(request, tmp_path_factory):
    """For one slow run that many tests look at."""
    return Project(tmp_path_factory.mktemp("project"), cold=bool(request.node.get_closest_marker("cold")))
