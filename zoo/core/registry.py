"""Finding problems and shipped models by name."""

import importlib
import pkgutil
from collections.abc import Iterable
from pathlib import Path

from zoo import problems
from zoo.core.problem import Problem
from zoo.errors import UserError, suggest

_registered: dict[str, Problem] = {}


def register(problem: Problem) -> Problem:
    """Makes a problem from another package known. Call it when that package is imported."""
    _registered[problem.name] = problem
    return problem


def built_in_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(problems.__path__)]


def find_problem(name: str, imports: Iterable[str] = ()) -> Problem:
    """The named problem. `imports` are the user's modules, which may register it."""
    if name in built_in_names():
        built_in: Problem = importlib.import_module(f"{problems.__name__}.{name}").PROBLEM
        return built_in
    import_modules(imports)
    if name not in _registered:
        known = [*built_in_names(), *_registered]
        raise UserError(f"There is no problem '{name}'. {suggest(name, known)}")
    return _registered[name]


def import_modules(names: Iterable[str]) -> None:
    """Imports the modules that a gin file named."""
    for name in names:
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise UserError(
                f"The configuration imports '{name}', which failed: {error}. "
                "Install it, or add its folder to PYTHONPATH."
            ) from None


def shipped_models() -> dict[str, Path]:
    """Folders by name: `<problem>/weights` is `problem`, and `weights/x` is `problem/x`."""
    root = Path(problems.__path__[0])
    folders = (record.parent for record in sorted(root.glob("*/weights/**/model.json")))
    return {f.relative_to(root).as_posix().replace("/weights", "", 1): f for f in folders}
