"""Keeps what was written against an earlier release, or stored by one, working.

It holds every old name and every migration of a stored format, so that no other module has to.
`zoo` installs its import hook, which serves the old module paths and adds the old names to a module
once that has been imported. Nothing here imports TensorFlow before it is needed.
"""

import functools
import importlib
import importlib.abc
import importlib.machinery
import operator
import pkgutil
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

# For each package, the modules that moved into each folder. A folder that starts with a slash lies
# outside the package, and "old>new" is a module that was renamed.
_LEARNING = "data requests model>network serving>export"
_MOVES = {
    "algorithms": {"": "descent>minibatches greedy_baseline>rollout_baseline meta>reptile"},
    "core": {"": "table_options>file_options precision>loss_scale"},
    "files": {"tables": "cells dates delimited fillers headers workbook table_writer>writer"},
    "layers": {"": "perceptron>mlp turning>rotation"},
    "serving": {
        "/exporting": "layout deployment signatures rows verify requests servable statuses "
        "export>publish",
        "/cli": "command>serve",
    },
    "problems.balancing": {
        "readers": "files",
        "solvers": "baselines>rules kernels",
        "learning": f"{_LEARNING} decoding features simulator",
    },
    "problems.control": {
        "": "baselines>solvers",
        "readers": "files",
        "learning": f"{_LEARNING} simulator sources",
    },
    "problems.offloading": {
        "": "schedule>solution",
        "readers": "files dot",
        "solvers": "baselines>rules search kernels",
        "learning": f"{_LEARNING} methods>task decoding simulator tensors",
    },
    "problems.pathfinding": {
        "": "answers>solution",
        "readers": "files movingai",
        "solvers": "baselines>rules flooding lacam pibt replanning reservations search",
        "learning": f"{_LEARNING} methods>task decoding features floor graph_flooding shield "
        "simulator tensors",
    },
    "problems.placement": {
        "": "answers>solution",
        "readers": "files profile",
        "solvers": "baselines>rules capacity exact exchange expert mixes rates search",
        "learning": f"{_LEARNING} methods>task decoding fitting scheduler simulator tensors "
        "throughput",
    },
    "problems.routing": {
        "": "answers>solution",
        "readers": "files loose_text matrices points tsplib",
        "solvers": "baselines>rules kernels search",
        "learning": f"{_LEARNING} methods>task decoding features simulator tensors",
    },
    "problems.trading": {
        "": "accounts>solution baselines>solvers files>readers",
        "learning": f"{_LEARNING} simulator",
    },
    "problems.uplift": {
        "": "answers>solution",
        "readers": "files columns screening",
        "solvers": "baselines>boosting allocation",
        "judge": "curves estimators overlap page verdict",
        "learning": f"{_LEARNING} methods>task calibration features policy rlift",
    },
}

# Old names in each module. A new name with a colon lives in another module.
_NAMES = {
    "algorithms.baselines": {
        "other_rollouts": "leave_one_out",
        "scaled_rollouts": "scaled_leave_one_out",
        "whole_episodes": "episode_leave_one_out",
    },
    "algorithms.minibatches": {"Descent": "MinibatchUpdate"},
    "algorithms.ppo": {"Ppo": "PPO"},
    "algorithms.reptile": {"FirstOrderMeta": "Reptile"},
    "algorithms.rollout_baseline": {"AgainstGreedy": "RolloutBaseline"},
    "algorithms.schedules": {"Halving": "StepDecay"},
    "algorithms.sources": {"Corrections": "DAgger", "Rows": "TableBatches"},
    "core.model": {
        **{name: f"models:{name}" for name in ("Model", "load")},
        **{name: f"core.inputs:{name}" for name in ("as_list", "list_sources", "read_instance")},
        "save": "training.experiment:save_model",
    },
    "core.policy": {"Choice": "MaskedCategorical", "Ranking": "PlackettLuce"},
    "core.problem": {"LearnedMethods": "core.task:LearnedMethods"},
    "layers.hierarchy": {"Walk": "HierarchicalCategorical"},
    "layers.mlp": {"Perceptron": "MLP"},
    "layers.rotation": {"TurningDense": "RotationDense"},
    "problems.balancing.learning.decoding": {"Dispatcher": "Replayer"},
    "problems.balancing.solvers.rules": {
        name: f"problems.balancing.solution:{name}"
        for name in ("completion_times", "describe", "in_arrival_order")
    },
    "problems.control.instances": {"Spaces": "problems.control.spaces:Spaces"},
    "problems.uplift.judge": {"UpliftJudge": "problems.uplift.judge.scoring:UpliftJudge"},
    "serving.client": {"ServedModel": "models:ServedModel"},
}
_PARAMETERS = {
    "trace_decay": "gae_lambda",
    "most_steps": "max_steps",
    "least_share": "min_share",
    "least_spread": "min_spread",
    "product_type": "precision",
}
_WITH_OLD_PARAMETERS = {
    "algorithms.actor_critic": "ActorCritic",
    "algorithms.baselines": "MultiValue scaled_leave_one_out episode_leave_one_out",
    "algorithms.ppo": "PPO",
    "algorithms.returns": "generalized_advantages",
    "algorithms.sources": "DAgger TableBatches",
    "core.learner": "Learner",
}
_METHODS = {
    "layers.attention": {"RelationalAttention.remember": "project"},
    "layers.hierarchy": {
        "PolicyStack.plant": "build_tree",
        "PolicyStack.choice": "distribution",
        "Level.correction": "call",
    },
}
_GIN_NAMES = {
    old: new
    for module, names in _NAMES.items()
    if module.startswith("algorithms.")
    for old, new in names.items()
}


def gin_name(name: str) -> str:
    """Returns today's name of something that gin configures, or the name itself."""
    new = _GIN_NAMES.get(name.removeprefix("zoo."))
    return f"zoo.{new}" if new else name


def gin_parameter(name: str) -> str:
    return _PARAMETERS.get(name, name)


def current_gin(text: str) -> str:
    """Rewrites a binding's key or value with today's names, so that two can be compared."""
    renamed = _GIN_NAMES | _PARAMETERS
    return re.sub(r"'[^']*'|\w+", lambda word: renamed.get(word[0], word[0]), text)


def moved_modules() -> dict[str, str]:
    """Returns the new path of each module that has moved, by its old one."""
    moved = {}
    for package, folders in _MOVES.items():
        for folder, modules in folders.items():
            home = folder[1:] if folder.startswith("/") else f"{package}.{folder}".rstrip(".")
            for old, _, new in (entry.partition(">") for entry in modules.split()):
                moved[f"zoo.{package}.{old}"] = f"zoo.{home}.{new or old}"
    return moved


def install() -> None:
    sys.meta_path.insert(0, _OldNames())


class _OldNames(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        self._moved = moved_modules()
        self._patched = {f"zoo.{x}" for x in (*_NAMES, *_WITH_OLD_PARAMETERS, *_METHODS, *_PATCHES)}

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name in self._moved:
            return importlib.machinery.ModuleSpec(name, self)
        spec: Any = name in self._patched and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            _add_old_names(module)

        spec.loader.exec_module = execute_and_patch
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """Makes the old path name the very same module as the new one."""
        sys.modules[module.__name__] = importlib.import_module(self._moved[module.__name__])


def _add_old_names(module: Any) -> None:
    name = module.__name__.removeprefix("zoo.")

    def find(old: str) -> Any:
        if (new := _NAMES.get(name, {}).get(old)) is None:
            raise AttributeError(f"module '{module.__name__}' has no attribute '{old}'")
        return pkgutil.resolve_name(f"zoo.{new}") if ":" in new else getattr(module, new)

    module.__getattr__ = find
    for each in _WITH_OLD_PARAMETERS.get(name, "").split():
        setattr(module, each, _taking_old_parameters(getattr(module, each)))
    for path, new in _METHODS.get(name, {}).items():
        owner, old = path.split(".")
        setattr(getattr(module, owner), old, property(operator.attrgetter(new)))
    if name in _PATCHES:
        _PATCHES[name](module)


def _taking_old_parameters(target: Any) -> Any:
    if isinstance(target, type):
        target.__init__ = _taking_old_parameters(target.__init__)  # type: ignore[misc]
        if hasattr(target, "gae_lambda"):
            target.trace_decay = property(operator.attrgetter("gae_lambda"))  # type: ignore[attr-defined]
        return target

    @functools.wraps(target)
    def call(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **{gin_parameter(key): value for key, value in kwargs.items()})

    return call


# A `Problem` once did the work of its task, its format and its judge's page as well. For each
# method that returns such a part, these are the part's new members and the problem's old ones.
_PARTS = {
    "load_task": {"methods": "learned", "endpoints": "endpoints", "untrained": "untrained"},
    "format": {
        "suffixes": "suffixes",
        "write": "write_answers",
        "to_python": "to_python",
        "digest": "digest",
    },
}


def _patch_problem(module: ModuleType) -> None:
    """Lets old callers use any problem, and today's callers use a subclass with the old methods."""
    base: Any = module.Problem

    def inherited(problem: Any, name: str) -> Any:
        """Returns the attribute as it would be without the adapters below."""
        found = (vars(kind)[name] for kind in type(problem).__mro__ if name in vars(kind))
        own = next(each for each in found if not isinstance(each, _Adapter))
        return own.__get__(problem) if hasattr(own, "__get__") else own

    def part(problem: Any, name: str) -> Any:
        if name == "format":
            return inherited(problem, name)
        load = inherited(problem, name)
        if load.__func__ is not base.load_task or type(problem).__module__.startswith("zoo."):
            return load()
        built_in = (k for k in type(problem).__mro__[:-3] if k.__module__.startswith("zoo."))
        if kind := next(built_in, None):  # A subclass of one of the zoo's own problems.
            return kind().load_task()
        task = pkgutil.resolve_name("zoo.core.task:Task")
        return type("Defaults", (), dict(vars(task)))()

    class OldPart:
        def __init__(self, problem: Any, name: str):
            self._problem, self._name = problem, name
            if name == "load_task":
                problem.register_parts()

        def __getattr__(self, new: str) -> Any:
            if old := _PARTS[self._name].get(new):
                return getattr(self._problem, old)
            return getattr(part(self._problem, self._name), new)

    def register_parts(problem: Any) -> None:
        for name in problem.parts:
            importlib.import_module(f"{type(problem).__module__.rpartition('.')[0]}.{name}")
        part(problem, "load_task")

    def page(problem: Any, report: Any) -> str | None:
        home = "zoo.problems.uplift.judge.page:render_page"
        return pkgutil.resolve_name(home)(report) if problem.name == "uplift" else None

    def judge_with_page(problem: Any, judge: Callable[..., Any], *arguments: Any) -> Any:
        made = judge(problem, *arguments)
        made.page = problem.page
        return made

    def adapt(kind: Any) -> None:
        def overrides(*names: str) -> bool:
            return any(getattr(kind, name) is not getattr(base, name) for name in names)

        own = vars(kind)
        if overrides("baselines") and "solvers" not in own:
            kind.solvers = _Adapter(operator.attrgetter("baselines"))
        if overrides("parts", "register_parts", *_PARTS["load_task"].values()):
            kind.load_task = _Adapter(lambda problem: lambda: OldPart(problem, "load_task"))
        if overrides(*_PARTS["format"].values()) and "format" not in own:
            kind.format = _Adapter(lambda problem: OldPart(problem, "format"))
        if overrides("page"):
            judge = kind.judge
            kind.judge = lambda problem, *arguments: judge_with_page(problem, judge, *arguments)

    for name, members in _PARTS.items():
        for new, old in members.items():
            setattr(base, old, _Adapter(lambda x, name=name, new=new: getattr(part(x, name), new)))
    base.baselines = _Adapter(lambda problem: inherited(problem, "solvers"))
    base.parts, base.register_parts, base.page = (), register_parts, page
    base.__init_subclass__ = classmethod(adapt)


class _Adapter:
    """An attribute that is worked out from its object. The object may still set its own."""

    def __init__(self, find: Callable[..., Any]):
        self._find = find

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else self._find(instance)


# Format 1 stored weights by position. These are each network's own weights and then its layers, in
# the order of that time, with "old>new" for a layer that has been renamed since.
_CALIBRATION = (
    "targets single_arm evidence fallback_offsets fallback_shrinkage targeting_rule single_arm_rule"
)
_TOWERS = (
    "linear step_shift step_steepness from_features from_steps first_bias second second_bias last "
    "last_bias"
)
_FORMAT_1_ORDER = {
    "BalancingPolicy": "actor critic",
    "ControlPolicy": "log_deviation centre spread actor critic",
    "EffectNetwork": " ".join([*(f"towers.{name}" for name in _TOWERS.split()), _CALIBRATION]),
    "OffloadingPolicy": "embed blocks from_task from_clocks summarize recurrence to_items "
    "attention hidden deeper head",
    "PathfindingPolicy": "look>view_encoder compare>direction_mixer cell recall>from_memory "
    "move_head wait_head value_head validity_head",
    "PlacementPolicy": "throughput scheduler",
    "RLiftNetwork": f"{_CALIBRATION} gain_per_logit hidden head",
    "RoutingPolicy": "task_encoder vehicle_encoder from_task from_vehicle block key_value ask "
    "from_glimpse candidate mix fleet key query",
    "TradingPolicy": "learning.hidden learning.logit kept.hidden kept.logit kept_score",
}
_FORMAT_1_CLASSES = {"MLP": "Perceptron", "RotationDense": "TurningDense"}

FORMAT_1_BINDINGS = {"zoo.MinibatchUpdate.shuffle": "False"}
"""What a run of format 1 did, where today's default differs."""
FORMAT_1_SHIPPED = {
    "7c672be545cce2b5": "balancing",
    "0d8491c88a51b194": "control/acrobot",
    "f8f2fb34ed1465da": "control/cartpole",
    "ee6806aadff80899": "control/mountaincar",
    "34ace158ee2b3254": "control/pendulum",
    "bf4b9ab2dbedbdfb": "offloading",
    "76351c95ef6d8905": "pathfinding",
    "eccc76d1b55e6572": "placement",
    "adaac3125d5200c8": "routing",
}
"""The shipped models by the start of their digests, which is all that such a run kept of --init."""


def name_checkpoint(groups: dict[str, Any], network: Any, stage: Any) -> dict[str, Any]:
    """Returns a checkpoint's arrays by name, where format 1 numbered them."""
    from zoo.core.network import named_variables

    if "0" not in groups["model"]:
        return groups
    names = {id(variable): name for name, variable in named_variables(network).items()}
    variables = _format_1_variables(network)

    def named(arrays: Mapping[str, Any], order: Sequence[str]) -> dict[str, Any]:
        known = {str(position): name for position, name in enumerate(order)}
        return {known.get(key, key): array for key, array in arrays.items()}

    order = [names[id(variable)] for variable in variables]
    migrated = {**groups, **{key: named(groups[key], order) for key in ("model", "best")}}
    if stage is not None:
        trained = [names[id(weight)] for weight in stage.learner.weights]
        in_old_order = dict(zip(trained, sorted(trained, key=order.index), strict=True))
        slots = (slot.partition("/") for slot in stage.optimizer_variables())
        old_slots = [f"{kind}/{in_old_order.get(name, name)}" for kind, _, name in slots]
        migrated["optimizer"] = named(groups["optimizer"], old_slots)
        if hasattr(stage.learner.source, "frozen_at"):
            weights = set(map(id, network.weights))
            order = [names[id(variable)] for variable in variables if id(variable) in weights]
            migrated["source"] = named(groups["source"], order)
    return migrated


def load_format_1_weights(network: Any, path: Any) -> bool:
    """Loads a `.weights.h5` file if it is laid out as format 1 did. Returns whether it was."""
    import h5py

    if not (str(path).endswith(".weights.h5") and Path(path).is_file()):
        return False
    with h5py.File(path, "r") as file:
        stored: list[str] = []
        file.visititems(lambda key, x: stored.append(key) if isinstance(x, h5py.Dataset) else None)
        places = dict(_format_1_places(network, "", set()))
        if places.keys() != {key for key in stored if not key.startswith("optimizer/")}:
            return False
        for key, variable in places.items():
            variable.assign(file[key][...])
    return True


def _patch_network(module: ModuleType) -> None:
    load = module.Network.load_weights

    @functools.wraps(load)
    def load_weights(network: Any, filepath: Any, *args: Any, **kwargs: Any) -> None:
        if not load_format_1_weights(network, filepath):
            load(network, filepath, *args, **kwargs)

    module.Network.load_weights = load_weights


def _format_1_members(layer: Any) -> tuple[list[Any], dict[str, Any]]:
    """Returns the layer's own weights, and its layers by attribute, as format 1 ordered them."""
    import keras

    built_in = (kind for kind in type(layer).__mro__ if kind.__module__.startswith("zoo."))
    listed = next(filter(None, (_FORMAT_1_ORDER.get(kind.__name__) for kind in built_in)), "")
    members, accounted = {}, set(dir(keras.layers.Layer())) | {"_operations"}
    for old, _, new in (entry.partition(">") for entry in listed.split()):
        first = (new or old).partition(".")[0]
        accounted.add(first)
        members[old] = operator.attrgetter(new or old)(layer) if hasattr(layer, first) else None
    others = (name for name in vars(layer) if not name.startswith("_self_"))  # TensorFlow's own.
    members |= {name: getattr(layer, name) for name in others if name not in accounted}
    own: dict[str, Any] = {}
    keras.layers.Layer.save_own_variables(layer, own)
    every = set(map(id, layer.weights))
    listed_weights = [member for member in members.values() if listed and id(member) in every]
    weights = {id(weight): weight for weight in (*listed_weights, *own.values())}.values()
    layers = {name: value for name, value in members.items() if any(_layers_in(value))}
    return sorted(weights, key=lambda weight: not weight.trainable), layers


def _layers_in(value: Any) -> Iterator[Any]:
    import keras

    if isinstance(value, keras.Layer):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _layers_in(item)


def _format_1_variables(network: Any) -> list[Any]:
    """Returns `network.variables` in the order that format 1's checkpoints have."""
    if not any(kind.__name__ in _FORMAT_1_ORDER for kind in type(network).__mro__):
        return list(network.variables)
    weights, layers = _format_1_members(network)
    inner = (variable for layer in _layers_in(layers) for variable in layer.variables)
    return list({id(variable): variable for variable in (*weights, *inner)}.values())


def _format_1_places(value: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Yields the path under which Keras saved each weight of a layer, or of a list of layers."""
    import keras

    if isinstance(value, list | tuple | dict):
        counts = Counter[str]()
        for item in value.values() if isinstance(value, dict) else value:
            kind = type(item).__name__ if isinstance(item, keras.Layer) else "Container"
            words = r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])"
            name = re.sub(words, "_", _FORMAT_1_CLASSES.get(kind, kind)).lower()
            if any(_layers_in(item)):
                number = f"_{counts[name]}" if counts[name] else ""
                counts[name] += 1
                yield from _format_1_places(item, f"{prefix}{name}{number}/", seen)
    elif id(value) not in seen:
        seen.add(id(value))
        weights, layers = _format_1_members(value)
        yield from ((f"{prefix}vars/{index}", weight) for index, weight in enumerate(weights))
        if isinstance(value, keras.Model):
            is_subclass = not isinstance(value, keras.Sequential | keras.Function)
            in_order = {id(layer): layer for layer in _layers_in(layers)}.values()
            layers = (
                layers | {"layers": list(in_order)} if is_subclass else {"layers": value.layers}
            )
        for name in sorted(layers, key=lambda name: (name.startswith("_"), name)):
            yield from _format_1_places(layers[name], f"{prefix}{name}/", seen)


_PATCHES = {"core.problem": _patch_problem, "core.network": _patch_network}
