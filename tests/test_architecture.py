"""The rules of docs/architecture.md."""

import ast
import graphlib
import importlib.metadata
import re
import sys
import tomllib

import pytest

from zoo.core import registry

from helpers import ROOT, run_python

PACKAGE = ROOT / "zoo"
PROBLEMS = registry.built_in_names()
ORDER = [
    *("errors", "messages", "progress", "files", "storage", "kubernetes", "core", "layers"),
    *("algorithms", "exporting", "serving", "models", "evaluation", "training", "cli", "networks"),
]
ROLES = {"problem", "instances", "plot", "readers", "solvers", "learning"}
OTHER_ROLES = {"generator", "solution", "judge", "signature", "ranking", "weights"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def files_of(*parts):
    place = PACKAGE.joinpath(*parts)
    return list(place.rglob("*.py")) if place.is_dir() else [place.with_suffix(".py")]


def entries(folder):
    return {path.stem for path in folder.iterdir() if not path.name.startswith(("_", "."))}


def test_the_order_covers_all_shared_code():
    assert entries(PACKAGE) == {*ORDER, "problems", "py"}


@pytest.mark.parametrize("part", ORDER)
def test_shared_code_imports_only_what_comes_before_it(part):
    allowed = ORDER[: ORDER.index(part) + 1]
    # A retired network is built on its problem, and is imported only by name, when it is needed.
    for file in set(files_of(part)) - set(files_of("storage", "retired")):
        for name in imports(file):
            # The command line is a user of the public names, and the registry lists the problems.
            is_fine = name in ("zoo", "zoo.problems") or not name.startswith("zoo.")
            assert is_fine or name.split(".")[1] in allowed, (file, name)


@pytest.mark.parametrize("part", [part for part in ORDER if part != "storage"])
def test_shared_code_names_no_problem(part):
    for file in files_of(part):
        nodes = ast.walk(ast.parse(file.read_text()))
        assert not {x.value for x in nodes if isinstance(x, ast.Constant)} & set(PROBLEMS), file


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_problem_has_the_usual_parts_and_keeps_to_itself(problem):
    folder = PACKAGE / "problems" / problem
    assert entries(folder) >= ROLES
    assert len(entries(folder) - ROLES - OTHER_ROLES) <= 2
    assert {"task", "network", "data", "export"} <= entries(folder / "learning")
    for file in (f"docs/{problem}.md", f"gin/{problem}/quick.gin", f"gin/{problem}/default.gin"):
        assert (ROOT / file).is_file()
    others = [f"zoo.problems.{name}" for name in PROBLEMS if name != problem]
    for file in files_of("problems", problem):
        above = (*others, "zoo.training", "zoo.cli", "zoo.models", "zoo.storage")
        assert not [name for name in imports(file) if name.startswith(above)], file


def test_in_a_problem_only_learning_and_the_reader_of_keras_models_import_tensorflow():
    loaded_late = {"learning", "keras_model.py"}
    files = [
        x for x in files_of("problems") if loaded_late.isdisjoint(x.relative_to(PACKAGE).parts)
    ]
    for file in files:
        assert not [x for x in imports(file) if x.startswith(("tensorflow", "keras"))], file
    modules = [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files]
    script = "import sys; [__import__(x) for x in sys.argv[1:]]; print('tensorflow' in sys.modules)"
    assert run_python("-c", script, "zoo.models", *modules)[0] == "False\n"


def test_no_files_import_each_other_in_a_circle():
    def name_of(file):
        return ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")

    files = {name_of(file): file for file in files_of() if file != PACKAGE / "__init__.py"}
    graph = {
        module: {x if x in files else x.rpartition(".")[0] for x in imports(file)} - {module}
        for module, file in files.items()
    }
    # It raises a CycleError, which lists the files.
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= files.keys()


def test_every_dependency_is_used_and_every_import_declared():
    def plain(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = set(map(plain, project["dependencies"] + extras["kubernetes"] + extras["onnx"]))
    homes = importlib.metadata.packages_distributions()
    modules = {name.partition(".")[0] for file in files_of() for name in imports(file)}
    modules -= {"zoo", *sys.stdlib_module_names}
    used = {plain(home) for module in modules for home in homes[module]}
    # TensorFlow, TensorFlow Probability and Gymnasium load these for us.
    assert declared - used == {"tensorboard", "tf-keras", "pygame-ce"}
    assert used - declared == set()
