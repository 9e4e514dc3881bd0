"""The models that users get: stored ones, and those that a server answers for."""

import abc
import contextlib
import dataclasses
import functools
import hashlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, overload

from zoo.core import registry
from zoo.core.dispatch import prepared
from zoo.core.inputs import is_path, list_sources, read_instance
from zoo.core.methods import Budget, Endpoint, Method, Methods
from zoo.core.model import (
    DAMAGED_WEIGHTS,
    EVALUATION_FILE,
    MODEL_FOLDER,
    RECORD_FILE,
    RECORD_KEYS,
    WEIGHTS_FILE,
    Record,
)
from zoo.core.problem import ExportableModel, ProblemModel
from zoo.core.types import Arrays, Json, Nest, PathLike
from zoo.errors import UserError, require, suggest
from zoo.exporting import layout, model_config, publish
from zoo.files import figures, outputs, text
from zoo.storage import exports, records

if TYPE_CHECKING:
    import keras

PORTABLE_SUFFIXES = ".tflite", ".onnx"


class _Solving(ProblemModel, abc.ABC):
    """Reads inputs and answers them, by whichever methods the subclass offers."""

    @abc.abstractmethod
    def check_method(self, name: str) -> str:
        """Returns the name that answers carry for this method. Raises `UserError` if unknown."""

    @abc.abstractmethod
    def method(self, name: str, instance: Any = None) -> Method:
        """Returns a function from an instance and a budget to an answer."""

    @abc.abstractmethod
    def predict(self, request: Arrays, signature: str = layout.DEFAULT_SIGNATURE) -> Arrays:
        """Answers a request to one of the export's signatures, with a row for each of its rows."""

    def solve(
        self,
        instance: Any,
        *,
        method: str = "best",
        time_limit: float = 1.0,
        iterations: int | None = None,
        seed: int = 0,
        plot: PathLike | None = None,
        **options: Any,
    ) -> Any:
        """Answers one input.

        Args:
            instance: A file's path, a dict in the problem's JSON form, or a table.
            method: "best" for the network with search, "policy" for one pass of the network,
                "export" for what a server would answer, or the name of a classical solver.
            time_limit: The seconds that a search may take.
            iterations: A number of search rounds to use instead, which makes answers repeatable.
            seed: Decides everything random.
            plot: The path of a picture of the answer to draw.
            **options: The problem's own flags.

        Returns:
            A dict, or for a problem that answers tables, a table. Each model's page has the keys.

        Example:
            >>> zoo.load("routing").solve([[0, 0], [3, 0], [3, 4]], vehicles=1)["longest"]
            12.0
        """
        budget = Budget(time_limit, iterations, seed)
        if plot is not None:
            figures.check_path(Path(plot), self.problem.animates)
        name = str(instance) if is_path(instance) else None
        parsed = self.read(instance, self.options(options))
        answer = {"input": name, **self.answer(parsed, method, budget, plot)}
        return self.problem.format.to_python(answer, instance)

    def read(self, source: Any, options: Any) -> Any:
        """Returns the instance in a file or a plain object, checked against this model."""
        instance = read_instance(self.problem, source, options)
        with text.naming(source if is_path(source) else None):
            return self.problem.bind(instance, self)

    def answer(
        self, instance: Any, method: str, budget: Budget, plot: PathLike | None = None
    ) -> Json:
        """Answers an instance that `read` has returned."""
        method = self.check_method(method)
        solve = self.method(method, instance)
        started = time.monotonic()
        answer = {"method": method, **solve(instance, budget)}
        if self.problem.spends_time_limit(method, instance):
            budget.warn_if_overrun(method, time.monotonic() - started)
        answer = self.problem.complete(instance, answer)
        if plot is not None and Path(plot).suffix.lower() == ".gif":
            figures.film(Path(plot), functools.partial(self.problem.animate, instance, answer))
        elif plot is not None:
            with figures.drawing(Path(plot)) as figure:
                self.problem.plot(instance, answer, figure)
        return answer


class Model(_Solving, ExportableModel):
    """A shipped model, or the best weights of a run. Get one from `zoo.load` or `zoo.train`."""

    def __init__(self, name: str, folder: Path):
        record = Record(**records.read_record(folder / RECORD_FILE, *RECORD_KEYS))
        super().__init__(name, record, registry.find_problem(record.problem, record.imports))
        self.folder = folder
        self._methods: dict[str, Method] = {}
        self._on_host: dict[tuple[str, type], Method | None] = {}

    def __repr__(self) -> str:
        return f"zoo.load({self.name!r})"

    @functools.cached_property
    def network(self) -> "keras.Model":
        """The Keras model with its trained weights. docs/keras.md says what each one takes."""
        import tensorflow as tf

        # Inside a user's tf.function, the loading would be traced rather than done.
        with tf.init_scope():
            network = self.untrained_network()
            with self._weights_file() as path:
                network.load_weights(path)
        return network

    def network_inputs(self, instance: Any, **options: Any) -> Nest:
        """Returns what `network` takes for an input, which is given as to `solve`.

        Example:
            >>> model = zoo.load("routing")
            >>> inputs = model.network_inputs([[0, 0], [3, 0], [3, 4]], vehicles=2)
            >>> logits = model.network(inputs)["logits"]
        """
        parsed = self.read(instance, self.options(options))
        return self.problem.load_task().network_inputs(self.network, parsed)

    def untrained_network(self, seed: int | None = None, **arguments: Any) -> "keras.Model":
        import keras

        if seed is not None:
            keras.utils.set_random_seed(seed)
        self.problem.load_task()
        # A built-in network needs none of the modules that its gin file imported.
        if keras.saving.get_registered_object(self.record.network) is None:
            registry.import_modules(self.record.imports)
        kind = keras.saving.get_registered_object(self.record.network)
        require(
            kind is not None,
            f"{self.folder}: no imported module registers the network '{self.record.network}'.",
        )
        return kind.from_config(self.record.arguments | arguments)

    def check_method(self, name: str) -> str:
        known = [*self.problem.learned_methods, *self.problem.solvers(self)]
        if name not in known:
            raise UserError(f"There is no method '{name}'. {suggest(name, known)}")
        return name

    def method(self, name: str, instance: Any = None) -> Method:
        if instance is not None and not self.has_loaded_network:
            key = name, type(instance)
            if key not in self._on_host:
                is_offered = name != "export" and name in self.problem.learned_methods
                self._on_host[key] = self.problem.on_host(self, *key) if is_offered else None
            if on_host := self._on_host[key]:
                return on_host
        if name not in self._methods:
            is_learned = self.check_method(name) in self.problem.learned_methods
            makers = self._learned if is_learned else self.problem.solvers(self)
            self._methods[name] = makers[name]()
        return prepared(self._methods[name], instance)

    def predict(self, request: Arrays, signature: str = layout.DEFAULT_SIGNATURE) -> Arrays:
        return self._endpoints[signature].predict(request)

    @property
    def served_name(self) -> str:
        """The shipped name with `_` for `/`, or else the name of the run's or export's folder."""
        shipped = self.name in registry.shipped_models()
        folder = Path(self.name).resolve()
        if (folder / layout.GRAPH_FILE).exists():
            folder = folder.parent
        return self.name.replace("/", "_") if shipped else folder.name

    def companion(self, name: str) -> Path | None:
        places = [self.folder]
        if self.folder.name == MODEL_FOLDER:
            places.append(self.folder.parent)
        return next((place / name for place in places if (place / name).is_file()), None)

    def weights_digest(self) -> str:
        """Returns a hash of the stored numbers. The rest of the file varies from save to save."""
        import h5py

        digest = hashlib.sha256()

        def add(_: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset):
                digest.update(item[...].tobytes())

        with self._weights_file() as path, h5py.File(path, "r") as file:
            file.visititems(add)
        return digest.hexdigest()

    @contextlib.contextmanager
    def _weights_file(self) -> Iterator[Path]:
        path = self.folder / WEIGHTS_FILE
        try:
            yield path
        except DAMAGED_WEIGHTS as error:
            raise UserError(
                f"{path}: the weights are missing or damaged ({str(error).splitlines()[0]}). "
                "If this is a run, repeat its train command to restore them from the checkpoint."
            ) from None

    @functools.cached_property
    def _endpoints(self) -> Mapping[str, Endpoint]:
        return self.problem.load_task().endpoints(self.network)

    @functools.cached_property
    def _learned(self) -> Methods:
        return self.problem.load_task().methods(self.network)


class _Adapted(Model):
    """A model with other flags built in, as it is about to be exported."""

    def __init__(self, model: Model, given: Json, sources: Sequence[Any]):
        super().__init__(model.name, model.folder)
        instances = [model.read(source, model.options(given)) for source in sources]
        self.network, defaults = model.problem.load_task().adapt(model, given, instances)
        self._is_changed = self.network is not model.network
        from zoo.core.network import own_arguments

        self.record = dataclasses.replace(
            model.record,
            arguments=own_arguments(self.network),
            options=model.record.options | defaults,
        )

    def companion(self, name: str) -> Path | None:
        # The stored report is about the decisions of the model as it was trained.
        return None if name == EVALUATION_FILE and self._is_changed else super().companion(name)


class ServedModel(_Solving):
    """A model on a server. It can `solve`, without TensorFlow, but it has no network or weights.

    Args:
        server: The address of the server's REST API.
        name: The name under which the model is served. For a problem of your own, give the run
            directory instead, because a server is never trusted to name modules to import.
    """

    def __init__(self, server: str, name: str):
        from zoo.serving.client import Client

        imports = []
        if name in registry.shipped_models() or (Path(name) / "run.json").is_file():
            local = load(name)
            name, imports = local.served_name, local.record.imports
        self._client = Client(server, name)
        record = self._client.record()
        super().__init__(name, record, registry.find_problem(record.problem, imports))

    def __repr__(self) -> str:
        return f"zoo.load({self.name!r}, server={self._client.server!r})"

    def check_method(self, name: str) -> str:
        # The default, best, means whatever the server does.
        require(name in ("export", "best"), f"A server has only the method 'export', not '{name}'.")
        return "export"

    def method(self, name: str, instance: Any = None) -> Method:
        self.check_method(name)
        predict = exports.as_exported(self.record.problem, self._client.inputs, self.predict)
        method = self.problem.served(self.record.arguments, predict)
        return cast(Method, exports.with_retired_client(self._client.inputs, method, predict))

    def predict(self, request: Arrays, signature: str = layout.DEFAULT_SIGNATURE) -> Arrays:
        return self._client.predict(request, signature)


@overload
def load(name: PathLike | Model, *, server: None = None) -> Model: ...
@overload
def load(name: PathLike, *, server: str) -> ServedModel: ...
def load(name: PathLike | Model, *, server: str | None = None) -> Model | ServedModel:
    """Loads a model. TensorFlow is not imported until its network is needed.

    Args:
        name: The name of a shipped model (see `zoo list`), a run directory or an export directory.
        server: The address of a REST server. `name` is then the name of a model there.

    Returns:
        A `Model`, or with `server`, a `ServedModel`.

    Example:
        >>> model = zoo.load("control/cartpole")
        >>> model.solve([[0.02, -0.15, 0.04, 0.31]])["actions"]
    """
    if isinstance(name, _Solving):
        return name
    shipped, name = registry.shipped_models(), os.fspath(name)
    if server is not None:
        return ServedModel(server, name)
    if name in shipped:
        require(
            not Path(name, MODEL_FOLDER, RECORD_FILE).is_file(),
            f"'{name}' is both a shipped model and a run in this folder. Write ./{name} for your "
            "run. To use the shipped model, rename the run's folder.",
        )
        return Model(name, shipped[name])
    path = Path(name)
    version = model_config.current(path) or path
    for folder in (path / MODEL_FOLDER, path, version / layout.EXTRA_FOLDER):
        if (folder / RECORD_FILE).is_file():
            return Model(name, folder)
    if path.exists():
        raise UserError(
            f"{name} holds no trained model. Name a run directory or an export directory."
        )
    raise UserError(
        f"'{name}' is neither a run directory nor a shipped model. {suggest(name, shipped)}"
    )


def load_stored(name: PathLike | Model) -> Model:
    """Loads a model for work that needs its weights, which a server does not hand out."""
    require(
        not isinstance(name, ServedModel),
        f"{name} is on a server, so it can only solve. Load its run or export directory instead.",
    )
    return load(name)


def export(
    model: PathLike | Model,
    export_dir: PathLike,
    *,
    force: bool = False,
    canary: bool = False,
    input: Any = (),  # noqa: A002 - the arguments are named as the flags are
    **options: Any,
) -> Path:
    """Verifies a model's SavedModel, and publishes it as the next numbered version.

    Args:
        model: A `Model`, or anything that `load` takes.
        export_dir: The folder of versions that a server watches. For control, a name that ends in
            .tflite or .onnx gives that one file instead.
        force: Publish even if a signature of the stable version there is removed or changed.
        canary: Serve it under the name NAME-canary, and leave the stable version as it is.
        input: Typical inputs, for a problem that fits something to the changed flags.
        **options: The problem's own flags, where an export can build them in, as uplift's costs.

    Returns:
        The new version's folder, or the file.
    """
    stored = load_stored(model)
    if (sources := list_sources(stored.problem, input)) or options:
        stored = _Adapted(stored, options, sources)
    if (path := Path(export_dir)).suffix.lower() not in PORTABLE_SUFFIXES or path.is_dir():
        return publish.export(stored, path, force, canary)
    require(not canary, f"{path} is a single file, so it cannot be a canary.")
    outputs.check_writable(path)
    from zoo.exporting import portable

    portable.write(stored.problem.load_task().portable_endpoint(stored.network), path)
    return path
