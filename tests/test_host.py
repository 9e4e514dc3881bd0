"""Small networks run on the host as they do in Keras."""

import numpy as np
import pytest

import zoo
from zoo.core import host
from zoo.core.host import HostMLP
from zoo.core.host_kernel import weighted_output
from zoo.core.model import WEIGHTS_FILE
from zoo.core.network import Network
from zoo.layers.mlp import MLP

from helpers import ROOT, run_python

ROWS = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)


class Scorer(Network):
    def __init__(self, factor=1.0, **kwargs):
        super().__init__(**kwargs)
        self.factor, self.head = factor, MLP(3, 5, 4, 2, starts_at_zero=True)
        self.finish_building()

    def call(self, rows):
        return self.factor * self.head(rows)


def forward(weights, rows):
    return HostMLP.of(weights, "head")(rows)


@pytest.mark.parametrize("dtype", ["float32", "mixed_float16"])
def test_the_check_sees_through_a_layer_that_starts_at_zero(dtype):
    network = Scorer(dtype=dtype)
    assert host.agrees_with_call(network, forward, ROWS)
    assert not host.agrees_with_call(Scorer(factor=1.2, dtype=dtype), forward, ROWS)
    assert not np.any(network(ROWS))


@pytest.mark.parametrize("name", ["packing", "control/pendulum", "balancing"])
def test_a_weights_file_gives_the_weights_of_the_live_network(name):
    model = zoo.load(name)
    stored = host.stored_weights(model.folder / WEIGHTS_FILE)
    np.testing.assert_equal(stored, host.live_weights(model.network))


@pytest.mark.parametrize("name", ["control", "placement"])
def test_weights_that_are_stored_by_position_are_not_guessed_at(name):
    assert host.stored_weights(ROOT / "testdata" / "runs" / name / "model" / WEIGHTS_FILE) is None


def test_stored_weights_run_without_tensorflow():
    script = (
        "import sys; from zoo.core import host; "
        "actor = host.HostMLP.of(host.stored_weights(sys.argv[1]), 'actor'); "
        "print(actor([[0, 0, 1, 1]]).shape, 'tensorflow' in sys.modules)"
    )
    path = zoo.load("control/cartpole").folder / WEIGHTS_FILE
    assert run_python("-c", script, str(path))[0] == "(1, 2) False\n"


def test_the_kernel_agrees_with_numpy():
    rng = np.random.default_rng(0)
    kernels = rng.normal(size=(3, 6)), rng.normal(size=(6, 2))
    mlp = HostMLP(kernels, (rng.normal(size=6), rng.normal(size=2)))
    found = [weighted_output(mlp, tuple(row), (2.0, -1.0)) for row in ROWS]
    assert found == pytest.approx(mlp(ROWS) @ [2, -1], abs=1e-4)
