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
    """Registers a problem that is defined outside `zoo`, and returns it.

    Call it at the top level of the problem's module, and import that module in the gin file.
    """
    _registered[problem.name] = problem
    return problem


def built_in_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(problems.__path__)]


def find_problem(name: str, imports: Iterable[str] = ()) -> Problem:
    """Returns the built-in or registered problem with this name, or raises `UserError`.

    Args:
        name: The problem's name.
        imports: The user's modules, which are imported first if the problem is not built in.
    """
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
    """Returns the folder of each pretrained model that ships with `zoo`, by model name.

    The model in `<problem>/weights` is named `<problem>`, and the one in `<problem>/weights/x` is
    named `<problem>/x`.
    """
    root = Path(problems.__path__[0])
    folders = (record.parent for record in sorted(root.glob("*/weights/**/model.json")))
    return {f.relative_to(root).as_posix().replace("/weights", "", 1): f for f in folders}
