import pytest

from benchmarks.packing import control_plane


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    if not control_plane.is_installed():
        pytest.skip(f"needs {', '.join(control_plane.PROGRAMS)} on PATH")
    with control_plane.ControlPlane(tmp_path_factory.mktemp("kubernetes")) as started:
        started.start()
        yield started
