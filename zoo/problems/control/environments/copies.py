"""Copies of an environment that step together, as one of Gymnasium's vector environments."""

import contextlib
import dataclasses
import functools
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from zoo.errors import UserError, warn_once
from zoo.problems.control.environments import actions, faults
from zoo.problems.control.environments.controllers import new_controller
from zoo.problems.control.environments.single import Env, make
from zoo.problems.control.instances import Options
from zoo.problems.control.spaces import Spaces

IGNORED_MASK = (
    "The environment's action mask is ignored, so any action may be taken. A model honours a mask "
    "over whole-number actions if it meets one in training, with ControlData.action_masks = True."
)
# A vector environment steps all its copies. So what each is sent begins with one of these.
_WAIT, _ACT = 0, 1
_SECONDS_TO_CLOSE = 5


@dataclasses.dataclass(frozen=True)
class Template:
    """What every copy is made from."""

    options: Options
    spaces: Spaces
    renders: bool = False
    is_controlled: bool = False
    """Whether the user's own controller chooses the actions, in place of those that are sent."""


class Copies:
    """Several copies of an environment, in this process or in a process each.

    Episodes begin only when `begin` is called, so that each has a seed of its own.
    """

    def __init__(self, template: Template, count: int, in_processes: bool = False):
        self.count, self._options = count, template.options
        self.action_size = template.spaces.action_size
        self._envs: Any
        mode = AutoresetMode.DISABLED
        if in_processes and count > 1 and "fork" in multiprocessing.get_all_start_methods():
            # Forking needs neither an importable environment nor a guard in the user's script.
            makers = [functools.partial(_WorkerCopy, template)] * count
            self._envs = AsyncVectorEnv(makers, context="fork", daemon=False, autoreset_mode=mode)
        else:
            self._envs = SyncVectorEnv([lambda: _Copy(template)] * count, autoreset_mode=mode)
        self._processes = getattr(self._envs, "processes", [])
        self._has_begun = self._is_waiting = False
        self.rows = np.zeros((count, template.spaces.row_size), np.float32)
        """Each copy's latest observation, followed by its action mask if there is one."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def begin(self, seeds: Mapping[int, int | None]) -> None:
        """Begins an episode in each copy that has a seed. With None, that copy only stops."""
        if not seeds:
            return
        chosen = np.isin(range(self.count), list(seeds)) | (not self._has_begun)
        listed = [seeds.get(number) for number in range(self.count)]
        reset = functools.partial(self._envs.reset, seed=listed, options={"reset_mask": chosen})
        self.rows, _ = self._call("reset", reset)
        self._has_begun = True

    def step(
        self, action_rows: np.ndarray, is_playing: np.ndarray | bool = True
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each copy's reward, `terminated` and `truncated`. `begin` those that ended."""
        kinds = np.broadcast_to(np.where(is_playing, _ACT, _WAIT), self.count)
        step = functools.partial(self._envs.step, np.column_stack([kinds, action_rows]))
        self.rows, reward, terminated, truncated, _ = self._call("step", step)
        return reward, terminated, truncated

    def picture(self) -> np.ndarray:
        return self._envs.render()[0]

    def close(self) -> None:
        """Lets each environment close, and then ends its process and all that it has started."""
        if not self._processes:
            self._envs.close()
        elif not self._is_waiting:
            errors = OSError, EOFError, faults.Overdue
            with contextlib.suppress(*errors), faults.deadline(_SECONDS_TO_CLOSE):
                self._envs.close()
        self._envs.closed = True
        while self._processes:
            process = self._processes.pop()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()

    def _call(self, name: str, function: Callable[[], Any]) -> Any:
        result = self._ask_workers(name, function) if self._processes else function()
        reports = result[-1]
        if "failure" in reports:
            raise UserError(next(filter(None, reports["failure"])))
        if "ignores_mask" in reports:
            warn_once(IGNORED_MASK)
        return result

    def _ask_workers(self, name: str, function: Callable[[], Any]) -> Any:
        self._is_waiting = True
        try:
            # A worker times its own calls, and knows the line. This is for a hang in native code.
            with faults.deadline(2 * self._options.step_timeout + 1):
                result = function()
        except faults.Overdue:
            message = faults.hang_message(self._options, name, " in a worker process")
            raise UserError(f"{message} To use no such process, pass --copies=1.") from None
        except (EOFError, ConnectionError):
            raise UserError(
                f"The {name} of {self._options.env} crashed its worker process. To use no such "
                "process, pass --copies=1."
            ) from None
        self._is_waiting = False
        return result


class _Copy(gymnasium.Env[np.ndarray, np.ndarray]):
    """Gives any environment the same plain spaces, and creates it only once it is needed."""

    def __init__(self, template: Template):
        self._template, spaces = template, template.spaces
        self.observation_space = Box(-np.inf, np.inf, (spaces.row_size,), np.float32)
        self.action_space = Box(-np.inf, np.inf, (1 + spaces.action_size,), np.float64)
        self._row, self._masked = np.zeros(spaces.row_size, np.float32), bool(spaces.is_masked)
        self._controller: Callable[[], np.ndarray] | None = None

    @functools.cached_property
    def _env(self) -> Env:
        return make(self._template.options, self._template.renders)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        if seed is None:
            return self._row, {}
        try:
            self._row = self._env.begin(seed, self._masked)
            if self._template.is_controlled:
                self._controller = new_controller(self._env)
        except UserError as error:
            # Gymnasium would print a worker's traceback, and shut the worker down.
            return self._row, {"failure": str(error)}
        return self._row, self._report()

    def step(self, order: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Any]:
        if order[0] == _WAIT:
            return self._row, 0.0, False, False, {}
        try:
            row = self._controller() if self._controller else order[1:]
            action = actions.from_row(self._env.action_space, row)
            self._row, reward, terminated, truncated = self._env.advance(action, self._masked)
        except UserError as error:
            return self._row, 0.0, False, False, {"failure": str(error)}
        return self._row, reward, terminated, truncated, self._report()

    def render(self) -> Any:
        return self._env.picture()

    def close(self) -> None:
        if env := vars(self).pop("_env", None):
            env.close()

    def _report(self) -> dict[str, bool]:
        is_ignored = self._env.has_given_mask and not (self._masked or self._controller)
        return {"ignores_mask": True} if is_ignored else {}


class _WorkerCopy(_Copy):
    """A copy in a process of its own, which cannot outlive the one that started it."""

    _is_detached = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        if not self._is_detached:
            self._is_detached = True
            # In a group of its own, Ctrl-C does not reach it, and so training can stop in order.
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            sys.stderr = sys.__stderr__  # The progress bar has redirected it.
            threading.Thread(target=_end_with_parent, daemon=True).start()
        # Forked copies would otherwise all draw the same numbers from NumPy's global generator.
        np.random.seed(seed)
        return super().reset(seed=seed, options=options)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)
