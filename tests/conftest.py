import pytest
from harness import Project


@pytest.fixture
def project(request, tmp_path):
    return Project(tmp_path, cold=bool(request.node.get_closest_marker("cold")))


@pytest.fixture(scope="module")
def shared_project(request, tmp_path_factory):
    """For one slow run that many tests look at."""
    return Project(tmp_path_factory.mktemp("project"), cold=bool(request.node.get_closest_marker("cold")))
