"""A network can lose a switch and gain a layer, and still open what was stored before."""

import keras
import numpy as np
import pytest

from zoo.core.network import Network, get_values, named_variables, own_arguments
from zoo.layers import MLP
from zoo.storage import networks, settings


@pytest.fixture(autouse=True)
def unregistered():
    yield
    keras.saving.get_custom_objects().pop("zoo>Growing", None)


def define(has_correction):
    @keras.saving.register_keras_serializable(package="zoo")
    class Growing(Network):
        def __init__(self, width=3, **kwargs):
            switch = {} if has_correction else {"corrects": kwargs.pop("corrects", False)}
            super().__init__(**kwargs)
            vars(self)["_arguments"] = switch
            self.rule = MLP(2, width, 1)
            if has_correction:
                self.correction = MLP(2, width, 1, starts_at_zero=True)
            self.finish_building()

        def call(self, x):
            return self.rule(x) + (self.correction(x) if has_correction else 0)

    return Growing


def without_switch(record):
    arguments = {key: x for key, x in record["arguments"].items() if key != "corrects"}
    return record | {"arguments": arguments}


CHANGE = networks.Change("Growing", 3, "corrects", without_switch, ["correction"])


def test_old_files_and_checkpoints_leave_a_new_layer_without_effect(tmp_path, monkeypatch):
    old, x = define(has_correction=False)(), np.ones((1, 2))
    assert own_arguments(old) == {"corrects": False, "width": 3}
    old.save(tmp_path / "old.keras")
    old.save_weights(tmp_path / "old.weights.h5")
    kind = define(has_correction=True)
    with pytest.raises(ValueError, match="could not be loaded"):
        kind().load_weights(tmp_path / "old.weights.h5")

    monkeypatch.setattr(networks, "CHANGES", [CHANGE])
    (new := kind()).load_weights(tmp_path / "old.weights.h5")
    for loaded in (new, keras.saving.load_model(tmp_path / "old.keras")):
        assert type(loaded) is kind
        np.testing.assert_array_equal(loaded(x), old(x))
    stored, initial = (get_values(named_variables(each)) for each in (old, kind()))
    completed = networks.with_new_layers(stored, initial, new)
    assert completed.keys() == initial.keys()
    assert all(completed[name] is stored[name] for name in stored)


def test_a_removed_binding_is_replaced_in_its_scope(monkeypatch):
    table = {("Data.old", "False"): {"Data.share": "0"}, ("Data.old", "True"): {}}
    monkeypatch.setattr(settings, "REPLACED", table)
    stored = {"fit/zoo.Data.old": "False", "Data.old": "True", "Ppo.trace_decay": "'Ppo'"}
    assert settings.comparable(stored) == {"fit/Data.share": "0", "PPO.gae_lambda": "'Ppo'"}


def test_a_users_subclass_follows_the_changes_to_its_parent():
    from zoo.problems.balancing.learning.network import BalancingPolicy

    class Mine(BalancingPolicy):
        pass

    network = Mine.from_config({"width": 4, "in_flight": False})
    assert (type(network), network.corrector) == (Mine, None)
