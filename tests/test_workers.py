"""Training on several processes and devices."""

import functools
import json
import socket

import numpy as np
import pytest

import zoo

import forks
from helpers import KNAPSACK_GIN, flat_weights, read_metrics

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    return tmp_path_factory.mktemp("notes")


@pytest.fixture(scope="module")
def train(notes):
    # SGD, because Adam would hide a gradient of the wrong scale.
    bindings = ["import witness", "Stage.update=@witnessed", f"witnessed.folder='{notes}'"]
    bindings += ["Stage.optimizer=@SGD", "Stage.learning_rate=0.3", "Stage.steps=12"]
    bindings += ["Stage.validate_every=4", "Run.report_instances=2"]
    flags = [f"--gin_file={KNAPSACK_GIN}", *(f"--gin_param={binding}" for binding in bindings)]
    return functools.partial(forks.Command, "train", *flags)


@pytest.fixture(scope="module")
def alone(train, tmp_path_factory):
    run = tmp_path_factory.mktemp("alone")
    assert train(f"--run_dir={run}").finish()[0] == 0
    return run


def assert_as_one_worker(run, alone):
    ours, theirs = (flat_weights(zoo.load(folder / "export").network) for folder in (run, alone))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    norms = [[float(row["gradient_norm"]) for row in read_metrics(x)[1:]] for x in (run, alone)]
    np.testing.assert_allclose(*norms, rtol=1e-4)


def test_a_lost_worker_stops_the_other_and_two_new_ones_resume(train, alone, notes, tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (one, two)]}
    chief, other = (
        train(
            f"--run_dir={tmp_path / name}",
            before=functools.partial(forks.signal_at_step, 7, 9) if index else None,
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
        )
        for index, name in enumerate(["run", "unused"])
    )
    assert other.finish()[0] == -9
    status, printed = chief.finish(timeout=60)
    assert (status, "Traceback" in printed) == (1, False), printed
    assert "error: Another worker stopped" in printed
    assert not (tmp_path / "unused").exists()

    status, printed = train(f"--run_dir={tmp_path / 'run'}", "--workers=2").finish()
    assert (status, printed.count("Resuming train step 4/12")) == (0, 1), printed
    for step in range(12):
        assert (notes / f"0-of-2-{step}").read_text() == (notes / f"1-of-2-{step}").read_text()
    assert_as_one_worker(tmp_path / "run", alone)


def test_two_devices(train, alone, tmp_path):
    status, printed = train(f"--run_dir={tmp_path}", "--devices=2").finish()
    assert (status, "on 2 replicas" in printed) == (0, True), printed
    assert_as_one_worker(tmp_path, alone)


@pytest.mark.parametrize(
    ("binding", "message"),
    [("Stage.source=@EliteReplay", "cannot be distributed"), ("Rollouts.batch_size=5", "multiple")],
)
def test_what_cannot_be_shared_is_refused_before_it_starts(train, tmp_path, binding, message):
    flags = f"--run_dir={tmp_path / 'run'}", "--devices=2", f"--gin_param={binding}"
    status, printed = train(*flags).finish()
    assert (status, message in printed, (tmp_path / "run").exists()) == (2, True, False)


def test_a_faulty_tf_config(refuses, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"worker": ["a:1"]}, "task": {"index": 3}}')
    assert "TF_CONFIG must read" in refuses("train", f"--gin_file={KNAPSACK_GIN}")


def test_workers_do_not_start_if_their_ports_would_be_open(monkeypatch, tmp_path, refuses):
    monkeypatch.delattr("socket.SO_BINDTODEVICE")
    flags = f"--gin_file={KNAPSACK_GIN}", "--workers=2", f"--run_dir={tmp_path / 'run'}"
    assert "cannot close the workers' ports" in refuses("train", *flags)
    assert not (tmp_path / "run").exists()
