"""The actor in NumPy gives the answers of the export."""

import re
import shutil
import types

import h5py
import numpy as np
import pytest

import zoo
from zoo.core import host
from zoo.core.methods import Budget
from zoo.problems.control import environments
from zoo.problems.control.instances import Options
from zoo.problems.control.learning.export import make_method
from zoo.problems.control.learning.network import ControlPolicy, SoftActor
from zoo.problems.control.solvers import actor
from zoo.problems.control.spaces import MASK, Spaces


@pytest.mark.parametrize("name", ["vars/spread", "actor/dense/dense_2/vars/1", None])
def test_damaged_weights_are_refused(name, tmp_path):
    shutil.copytree(zoo.load("control/cartpole").folder, tmp_path / "model")
    path = tmp_path / "model" / "model.weights.h5"
    if name is None:
        path.write_bytes(path.read_bytes().replace(b"SNOD", bytes(4)))
    else:
        with h5py.File(path, "r+") as file:
            file[name] = file.pop(name)[:1]
    with pytest.raises(zoo.UserError, match="damaged"):
        zoo.load(tmp_path).solve([[0, 0, 0.1, 0]])


def played(name):
    with environments.make(Options(name)) as env:
        return environments.spaces_of(env, name)


SPACES = {
    "masked parts": lambda: played("own_environments:Shop-v0"),
    "states": lambda: played("FrozenLake-v1"),
    "choices and reals, some unbounded": lambda: Spaces(
        [2, 2],
        None,
        None,
        low=[0.1, None, -3],
        high=[0.7, None, None],
        multi_choices=[[5, 3], [0, 2]],
        action_parts=[
            {"path": ["gear"], "shape": [2], "is_whole": True},
            {"path": ["force"], "shape": [3], "is_whole": False},
        ],
    ),
}


@pytest.mark.parametrize("kind", [SoftActor, ControlPolicy])
@pytest.mark.parametrize("name", SPACES)
def test_actions_and_refusals_are_those_of_the_export(kind, name, monkeypatch):
    spaces, rng = SPACES[name](), np.random.default_rng(0)
    network = kind(spaces.as_json())
    network.set_weights([x + rng.normal(0, 0.1, x.shape) for x in network.get_weights()])
    monkeypatch.setattr(host, "weights_of", lambda *_: host.live_weights(network))
    record = types.SimpleNamespace(network=f"zoo>{kind.__name__}", arguments=network.get_config())
    methods = actor.on_host(types.SimpleNamespace(record=record)), make_method(network)
    rows = 3 * rng.normal(size=(50, spaces.row_size))
    request = dict(spaces.request(rng.integers(16, size=(50, 1)) if spaces.states else rows))
    if spaces.is_masked:
        request[MASK] = np.float32(rng.permuted([[1, 1, 0, 0]] * 50, axis=1))

    def flat(method):
        actions = method(request, Budget())["actions"]
        return [np.hstack(list(x.values())) if isinstance(x, dict) else x for x in actions]

    np.testing.assert_allclose(*map(flat, methods), rtol=1e-4, atol=1e-5)
    for key in reversed(request):
        request[key][7] = 0 if key == MASK else np.nan
        with pytest.raises(zoo.UserError, match="Row 8") as exported:
            flat(methods[1])
        with pytest.raises(zoo.UserError, match=re.escape(str(exported.value))):
            flat(methods[0])
