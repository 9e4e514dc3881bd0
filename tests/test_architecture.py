"""The rules of docs/architecture.md."""

import ast
import importlib.metadata
import re
import sys
import tomllib

import pytest

from zoo.core import registry

from helpers import ROOT

PROBLEMS = registry.built_in_names()
ORDER = ["files", "core", "layers", "algorithms", "evaluation", "serving", "training", "cli"]
EXCEPTIONS = {"files": ("zoo.core.types",), "core": ("zoo.exporting.layout", "zoo.serving.client")}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_under(*folders):
    files = ROOT.joinpath("zoo", *folders).rglob("*.py")
    return {(name, file.name) for file in files for name in imports(file)}


@pytest.mark.parametrize("folder", ORDER)
def test_shared_code_imports_only_what_is_below_it_and_names_no_problem(folder):
    above = [*ORDER[ORDER.index(folder) + 1 :], *(f"problems.{name}" for name in PROBLEMS)]
    for name, file in imports_under(folder):
        is_exception = name.startswith(EXCEPTIONS.get(folder, ()))
        assert is_exception or not name.startswith(tuple(f"zoo.{x}" for x in above)), file
    for file in (ROOT / "zoo" / folder).glob("*.py"):
        texts = (
            x.value for x in ast.walk(ast.parse(file.read_text())) if isinstance(x, ast.Constant)
        )
        assert not set(texts) & set(PROBLEMS), file


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_problem_has_the_usual_parts_and_keeps_to_itself(problem):
    parts = {"problem", "instances", "files", "baselines", "requests", "plot", "model", "data"}
    parts |= {
        "serving",
        *["simulator"] * (problem != "uplift"),
        *["generator"] * (problem != "control"),
    }
    assert parts <= {file.stem for file in (ROOT / "zoo" / "problems" / problem).glob("*.py")}
    for file in (f"docs/{problem}.md", f"gin/{problem}/quick.gin", f"gin/{problem}/default.gin"):
        assert (ROOT / file).is_file()
    others = [f"zoo.problems.{name}" for name in PROBLEMS if name != problem]
    for name, file in imports_under("problems", problem):
        assert not name.startswith((*others, "zoo.training", "zoo.cli")), file


def test_every_dependency_is_used_and_every_import_declared():
    def plain(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared, homes = (
        set(map(plain, project["dependencies"])),
        importlib.metadata.packages_distributions(),
    )
    modules = {name.partition(".")[0] for name, _ in imports_under()} - {
        "zoo",
        *sys.stdlib_module_names,
    }
    used = {plain(home) for module in modules for home in homes[module]}
    # TensorFlow, TensorFlow Probability and Matplotlib load these for us.
    assert declared - used == {"tensorboard", "tf-keras", "pillow"}
    assert used - declared == set()


def test_the_example_problem_is_short():
    assert len((ROOT / "examples" / "knapsack.py").read_text().splitlines()) < 150
