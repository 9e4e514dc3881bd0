"""A trained model as it is stored and used: a JSON record beside Keras weights."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.core import registry
from zoo.core.options import make_options
from zoo.core.problem import Budget, Method, Methods, Problem
from zoo.core.types import Json, PathLike
from zoo.errors import UserError, require, suggest
from zoo.exporting import layout
from zoo.files import atomic, figures, records, text

if TYPE_CHECKING:
    import keras

MODEL_FOLDER = "model"
"""Where a run directory keeps its best weights."""
RECORD_FILE, WEIGHTS_FILE = "model.json", "model.weights.h5"
CONFIG_FILE, EVALUATION_FILE = "config.gin", "evaluation.json"


@dataclasses.dataclass(frozen=True)
class Record:
    """All that is needed to rebuild a network without gin, and where it came from."""

    problem: str
    network: str
    """The class's name in Keras's registry."""
    arguments: Json
    imports: list[str]
    """The user's modules that define the class or the problem."""
    options: Json
    """The problem's flags given to `train`, which are the model's defaults."""
    recipe: str
    """A digest of configuration and data. Models that share it differ only in seed."""
    seed: int
    facts: Json
    """What the training data gave beside the network, such as a fitted baseline."""


class Model:
    """A shipped model or a run's best weights. Get one from `zoo.load` or `zoo.train`."""

    def __init__(self, name: str, folder: Path):
        self.name, self.folder = name, folder
        keys = (field.name for field in dataclasses.fields(Record))
        self.record = Record(**records.read_record(folder / RECORD_FILE, *keys))
        self.problem: Problem = registry.find_problem(self.record.problem, self.record.imports)
        self._methods: dict[str, Method] = {}

    def __repr__(self) -> str:
        return f"zoo.load({self.name!r})"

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
        """Answers one instance: a file's path, or a plain object in the problem's JSON form.

        The other arguments are the flags of `zoo solve`, the problem's own among them.
        """
        budget = Budget(time_limit, iterations, seed)
        if plot is not None:
            figures.check_path(Path(plot), self.problem.animates)
        name = str(instance) if isinstance(instance, str | os.PathLike) else None
        parsed = self.read(instance, self.options(options))
        answer = {"input": name, **self.answer(parsed, method, budget, plot)}
        return self.problem.to_python(answer, instance)

    def read(self, source: Any, options: Any) -> Any:
        """The instance in a file or a plain object, ready for this model's methods."""
        instance = read_instance(self.problem, source, options)
        with text.naming(source if isinstance(source, str | os.PathLike) else None):
            return self.problem.bind(instance, self)

    def answer(
        self, instance: Any, method: str, budget: Budget, plot: PathLike | None = None
    ) -> Json:
        """As `solve`, for an instance that has been read already."""
        solve = self.method(method)
        started = time.monotonic()
        answer = {"method": method, **solve(instance, budget)}
        if self.problem.searches and method in ("best", *self.problem.searches):
            budget.warn_if_overrun(method, time.monotonic() - started)
        if plot is not None and Path(plot).suffix.lower() == ".gif":
            figures.film(Path(plot), functools.partial(self.problem.animate, instance, answer))
        elif plot is not None:
            with figures.drawing(Path(plot)) as figure:
                self.problem.plot(instance, answer, figure)
        return answer

    @property
    def served_name(self) -> str:
        """The shipped name with `_` for `/`, or else the run's or the export's folder name."""
        shipped = self.name in registry.shipped_models()
        folder = Path(self.name).resolve()
        if (folder / layout.GRAPH_FILE).exists():
            folder = folder.parent
        return self.name.replace("/", "_") if shipped else folder.name

    def companion(self, name: str) -> Path | None:
        """`CONFIG_FILE` or `EVALUATION_FILE`: beside shipped weights, or in the run directory."""
        places = (
            [self.folder, self.folder.parent] if self.folder.name == MODEL_FOLDER else [self.folder]
        )
        return next((place / name for place in places if (place / name).is_file()), None)

    def options(self, given: Mapping[str, Any]) -> Any:
        """The problem's options: those given, else those stored, else the defaults."""
        stored = make_options(self.problem.options, self.record.options)
        options = make_options(self.problem.options, {**self.record.options, **given})
        for field in dataclasses.fields(options):
            require(
                not field.metadata["fixed"]
                or getattr(options, field.name) == getattr(stored, field.name),
                f"--{field.name} is built into {self.name}. To change it, train again with that "
                "flag and a new --run_dir.",
            )
        return options

    def check_method(self, name: str) -> None:
        known = [*self.problem.learned_methods, *self.problem.baselines(self)]
        require(name in known, f"There is no method '{name}'. {suggest(name, known)}")

    def method(self, name: str) -> Method:
        """A learned method or a baseline, compiled on first use."""
        if name not in self._methods:
            self.check_method(name)
            is_learned = name in self.problem.learned_methods
            makers = self._learned if is_learned else self.problem.baselines(self)
            self._methods[name] = makers[name]()
        return self._methods[name]

    @functools.cached_property
    def network(self) -> "keras.Model":
        """The Keras model with its trained weights."""
        import tensorflow as tf

        # Inside a user's tf.function, the loading would be traced rather than done.
        with tf.init_scope():
            network = self.untrained_network()
            with self._weights_file() as path:
                network.load_weights(path)
        return network

    def weights_digest(self) -> str:
        """Of the numbers alone, since the file also holds names that vary from save to save."""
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
        except (OSError, ValueError, KeyError) as error:
            raise UserError(
                f"{path}: the weights are missing or damaged ({str(error).splitlines()[0]}). "
                "If this is a run, repeat its train command to restore them from the checkpoint."
            ) from None

    def untrained_network(self, seed: int | None = None, **arguments: Any) -> "keras.Model":
        """The same architecture with fresh weights. `arguments` replace the stored ones."""
        import keras

        if seed is not None:
            keras.utils.set_random_seed(seed)
        self.problem.register_parts()
        registry.import_modules(self.record.imports)
        kind = keras.saving.get_registered_object(self.record.network)
        require(
            kind is not None,
            f"{self.folder}: no imported module registers the network '{self.record.network}'.",
        )
        return kind.from_config(self.record.arguments | arguments)

    @functools.cached_property
    def _learned(self) -> Methods:
        return self.problem.learned(self.network)


def load(name: "PathLike | Model", *, server: str | None = None) -> Model:
    """A shipped model by name, the best weights of a run directory, or those of an export.

    With `server`, the model that is served there under this name, which can only `solve`.
    """
    if isinstance(name, Model):
        return name
    shipped, name = registry.shipped_models(), os.fspath(name)
    if server is not None:
        from zoo.serving.client import ServedModel

        return ServedModel(server, name)
    if name in shipped:
        return Model(name, shipped[name])
    exports = [Path(name), *reversed(layout.versions(Path(name)))]
    for folder in (
        Path(name, MODEL_FOLDER),
        Path(name),
        *(x / layout.EXTRA_FOLDER for x in exports),
    ):
        if (folder / RECORD_FILE).is_file():
            return Model(name, folder)
    if Path(name).exists():
        raise UserError(
            f"{name} holds no trained model. Name a run directory or an export directory."
        )
    raise UserError(
        f"'{name}' is neither a run directory nor a shipped model. {suggest(name, shipped)}"
    )


def save(network: "keras.Model", record: Record, folder: Path) -> None:
    """Stores a network. The record comes last, because it marks the folder as a model."""
    folder.mkdir(exist_ok=True)
    with atomic.replacing(folder / WEIGHTS_FILE) as scratch:
        network.save_weights(scratch)
    records.write_record(folder / RECORD_FILE, dataclasses.asdict(record))


def read_instance(problem: Problem, source: Any, options: Any) -> Any:
    """The instance in a file, or in a plain object."""
    if not isinstance(source, str | os.PathLike):
        return problem.parse(source, options)
    with text.naming(source):
        return problem.read(Path(source), options)


def list_sources(problem: Problem, inputs: Any) -> list[Any]:
    """One input or several as a list, with each folder replaced by the files in it."""
    sources: list[Any] = []
    for source in as_list(inputs):
        is_path = isinstance(source, str | os.PathLike)
        sources += text.list_inputs(Path(source), problem.suffixes) if is_path else [source]
    return sources


def as_list(one_or_many: Any) -> Sequence[Any]:
    """Lets the Python API take `x` wherever it takes `[x]`."""
    return one_or_many if isinstance(one_or_many, list | tuple) else [one_or_many]
