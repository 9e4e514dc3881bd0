"""The manifest that runs TF Serving on Kubernetes."""

from pathlib import PurePosixPath

import pytest
import yaml
from kubernetes import utils

from benchmarks.packing import control_plane
from zoo.exporting import deployment

from helpers import ROOT

MANIFEST = ROOT / "deploy" / "kubernetes" / "serving.yaml"


def test_it_has_the_flags_of_the_compose_file():
    found = [
        container["args"]
        for each in yaml.safe_load_all(MANIFEST.read_text())
        if each["kind"] == "Deployment"
        for container in each["spec"]["template"]["spec"]["containers"]
    ]
    configs = (PurePosixPath("/models", name) for name in ("models.config", "canaries.config"))
    assert found == list(map(deployment.server_flags, configs))


@pytest.mark.slow
def test_a_real_api_server_accepts_every_field(tmp_path):
    if not control_plane.is_installed():
        pytest.skip(f"needs {', '.join(control_plane.PROGRAMS)} on PATH")
    with control_plane.ControlPlane(tmp_path) as plane:
        plane.start()
        created = utils.create_from_yaml(
            plane.api.api_client, str(MANIFEST), field_validation="Strict"
        )
    assert [each[0].kind for each in created] == ["Deployment", "Service"] * 2
