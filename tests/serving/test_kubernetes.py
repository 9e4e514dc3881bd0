"""The manifests that run TF Serving and training on Kubernetes."""

from pathlib import PurePosixPath

import pytest
import yaml
from kubernetes import utils

from benchmarks.packing import control_plane
from zoo.exporting import deployment
from zoo.training.workers import place_in_cluster

from helpers import ROOT

MANIFEST = ROOT / "deploy" / "kubernetes" / "serving.yaml"
TRAINING = MANIFEST.with_name("training.yaml")


def test_it_has_the_flags_of_the_compose_file():
    found = [
        container["args"]
        for each in yaml.safe_load_all(MANIFEST.read_text())
        if each["kind"] == "Deployment"
        for container in each["spec"]["template"]["spec"]["containers"]
    ]
    configs = (PurePosixPath("/models", name) for name in ("models.config", "canaries.config"))
    assert found == list(map(deployment.server_flags, configs))


def test_each_worker_of_the_job_finds_its_place_and_the_others_names(monkeypatch):
    job, service, _ = yaml.safe_load_all(TRAINING.read_text())
    pod, count = job["spec"]["template"]["spec"], job["spec"]["completions"]
    _, config = pod["containers"][0]["env"]
    assert (pod["subdomain"], job["spec"]["parallelism"]) == (service["metadata"]["name"], count)
    for index in range(count):
        monkeypatch.setenv(config["name"], config["value"].replace("$(INDEX)", str(index)))
        assert place_in_cluster() == (count, index)
        assert f"{job['metadata']['name']}-{index}.{pod['subdomain']}:" in config["value"]


@pytest.mark.slow
def test_a_real_api_server_accepts_every_field(tmp_path):
    if not control_plane.is_installed():
        pytest.skip(f"needs {', '.join(control_plane.PROGRAMS)} on PATH")
    with control_plane.ControlPlane(tmp_path) as plane:
        plane.start()
        kinds = [
            each[0].kind
            for path in (MANIFEST, TRAINING)
            for each in utils.create_from_yaml(
                plane.api.api_client, str(path), field_validation="Strict"
            )
        ]
    assert kinds == [*["Deployment", "Service"] * 2, "Job", "Service", "NetworkPolicy"]
