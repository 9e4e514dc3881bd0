"""The user's own controller, which `--baseline` names."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from zoo.errors import require
from zoo.problems.control.environments import actions
from zoo.problems.control.environments.faults import BadValue, calling
from zoo.problems.control.environments.single import Env


def new_controller(env: Env) -> Callable[[], np.ndarray]:
    """Returns a function that asks the controller for its action, during one episode."""
    options, call = env.options, f"controller --baseline={env.options.baseline}"
    module, _, name = str(options.baseline).partition(":")
    with calling(options, call):
        found: Any = getattr(importlib.import_module(module), name, None)
        require(
            callable(found), f"--baseline={options.baseline}: {module} has no function '{name}'."
        )
        controller: Any = found() if inspect.isclass(found) else found
        wants_info = "info" in inspect.signature(controller).parameters

    def act() -> np.ndarray:
        observation, info = env.latest
        with calling(options, call):
            action = controller(observation, info=info) if wants_info else controller(observation)
            try:
                return actions.to_row(env.action_space, action)
            except (ValueError, LookupError, TypeError):
                raise BadValue(f"the action {action!r} is not in {env.action_space}") from None

    return act
