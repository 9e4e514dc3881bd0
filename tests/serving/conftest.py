import os
import shutil

import pytest

import zoo
from zoo.core import registry

from helpers import ROOT
from servers import serving


def every_model():
    """By served name: the shipped models, and a stored run of each problem that ships none."""
    # Control's others differ from these only in their sizes.
    kept = "control/cartpole", "control/pendulum", "control/hopper"
    shipped = [x for x in registry.shipped_models() if x in kept or not x.startswith("control/")]
    found = {name.replace("/", "_"): name for name in shipped}
    for problem in registry.built_in_names():
        if not any(name.split("/")[0] == problem for name in shipped):
            found[problem] = ROOT / "testdata" / "runs" / problem
    return found


@pytest.fixture(scope="package", params=every_model())
def name(request):
    return request.param


@pytest.fixture(scope="package")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for name, model in every_model().items():
        zoo.export(model, folder / name)
    return folder


@pytest.fixture(scope="session")
def bare_python():
    if not (python := os.environ.get("ZOO_SERVING_PYTHON")):
        pytest.skip("needs ZOO_SERVING_PYTHON: a Python with TensorFlow 2.20 and Beam, and no zoo")
    return python


@pytest.fixture(scope="session", params=["built_in", "tensorflow_model_server"])
def server_flags(request):
    if request.param == "built_in":
        return ["--built_in"]
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param} on PATH")
    return ["--host=0.0.0.0"]  # It can listen on nothing less.


@pytest.fixture(scope="package")
def server(server_flags, exports):
    with serving(f"--model={exports}", *server_flags, ready=every_model()) as running:
        yield running
