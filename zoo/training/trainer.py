"""The training loop. It knows stages, checkpoints and validation, and no algorithm or problem."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence

import keras
import numpy as np

from zoo.core.learner import mean_metrics
from zoo.core.learning import Validation
from zoo.core.network import get_values, named_variables, set_values
from zoo.errors import ZooError
from zoo.storage import format_1, networks
from zoo.training.checkpoints import Checkpoints, Position, flatten, unflatten
from zoo.training.cluster import Cluster
from zoo.training.monitor import Silent
from zoo.training.signals import deferred_stop
from zoo.training.stages import BuiltStage


class Trainer:
    """Runs the stages in turn, from wherever the newest checkpoint left off.

    All workers run it in step. Only the chief has checkpoints and a monitor; it alone validates and
    reads the clock, and tells the others.
    """

    def __init__(
        self,
        model: keras.Model,
        stages: Sequence[BuiltStage],
        seed: int,
        checkpoints: Checkpoints | None = None,
        monitor: Silent | None = None,
        save_model: Callable[[], None] = lambda: None,
        cluster: Cluster | None = None,
    ):
        self._model, self._stages, self._seed = model, stages, seed
        self._variables = named_variables(model)
        self._checkpoints, self._monitor = checkpoints, monitor or Silent()
        self._save_model, self._cluster = save_model, cluster or Cluster()
        self._position = Position()
        self._best: dict[str, np.ndarray] = {}

    def run(self) -> None:
        """Leaves the model, and its stored copy, at the last stage's best weights."""
        self._resume()
        with deferred_stop() as stop, self._monitor.watching(self._position):
            while self._position.stage < len(self._stages):
                with contextlib.closing(self._stages[self._position.stage]) as stage:
                    self._run_stage(stage, stop)
                set_values(self._variables, self._best)
                self._position = Position(self._position.stage + 1, history=self._position.history)
                self._checkpoint()

    def _run_stage(self, stage: BuiltStage, stop: threading.Event) -> None:
        position, spec = self._position, stage.spec
        started, stops = time.monotonic() - position.seconds, False
        # The starting weights compete too, so that on fixed cases a stage never ends worse.
        if not position.has_begun_stage:
            self._validate(stage)
        while not (reason := self._reason_to_end(stage)):
            if stops:
                self._checkpoint()
                raise KeyboardInterrupt("Stopped and saved. The same command resumes the run.")
            position.unlogged.append(stage.step((self._seed, position.stage), position.step))
            position.step += 1
            position.seconds, stops = self._cluster.agree(time.monotonic() - started, stop.is_set())
            self._monitor.stepped(position)
            if position.step % spec.validate_every == 0 or self._reason_to_end(stage):
                self._validate(stage)
        self._monitor.ended(position, reason)

    def _reason_to_end(self, stage: BuiltStage) -> str:
        position, spec = self._position, stage.spec
        if position.step >= spec.steps:
            return "all steps taken"
        if spec.patience is not None and position.validations_since_best >= spec.patience:
            return f"no better in {spec.patience} validations"
        if spec.max_seconds is not None and position.seconds >= spec.max_seconds:
            return f"time budget of {spec.max_seconds:g} s spent"
        return ""

    def _validate(self, stage: BuiltStage) -> None:
        position = self._position
        with stage.averaged():
            own = np.asarray(stage.validation.measure(), float) if self._cluster.is_chief else None
            scores = self._cluster.from_chief({} if own is None else {"scores": own})["scores"]
            if not np.isfinite(scores).all():
                raise ZooError("A validation score is not finite. The last checkpoint is intact.")
            if is_kept := self._judge(scores, stage.validation):
                self._best = get_values(self._variables)
        played = stage.environment_steps * position.step
        position.history.append(
            {
                "stage": position.stage,
                "step": position.step,
                **({"environment_steps": played} if stage.environment_steps else {}),
                "seconds": round(position.seconds, 2),
                **_summarize(scores),
                **({} if stage.validation.is_fixed else {"kept": int(is_kept)}),
                **mean_metrics(position.unlogged),
            }
        )
        position.unlogged = []
        self._checkpoint()
        if is_kept:
            with stage.averaged():
                self._save_model()
        if self._cluster.size > 1:  # Validating and saving may have set some of its variables.
            chiefs = self._cluster.from_chief(get_values(self._variables))
            set_values(self._variables, chiefs)
        self._monitor.validated(position)

    def _judge(self, scores: np.ndarray, validation: Validation) -> bool:
        """Notes a validation's scores, and returns whether its weights are to be kept."""
        position, sign = self._position, 1 if validation.higher_is_better else -1
        if not len(scores):
            return not position.validations_since_best
        score, luck = float(scores.mean()), 0.0 if validation.is_fixed else _luck(scores)
        # With luck in play, the score to beat is the one that was reached for sure.
        lead = math.inf if position.best_score is None else sign * (score - position.best_score)
        if lead > luck:
            position.best_score = score - sign * luck
        is_kept = lead > 0 if validation.is_fixed else lead >= -luck
        position.validations_since_best = 0 if is_kept else position.validations_since_best + 1
        return is_kept

    def _checkpoint(self) -> None:
        arrays = {"model": get_values(self._variables), "best": self._best}
        if self._position.has_begun_stage:
            arrays |= self._stages[self._position.stage].get_state()
            sources = self._cluster.exchange(arrays["source"])
            arrays["source"] = {name: value for state in sources for name, value in state.items()}
        if self._checkpoints:
            self._checkpoints.save(self._position, arrays)

    def _resume(self) -> None:
        found = self._checkpoints.load() if self._checkpoints else None
        flat = self._cluster.from_chief(flatten(*found) if found else {})
        if not flat:
            return
        self._position, arrays = unflatten(flat)
        stage = self._stages[self._position.stage] if "optimizer" in arrays else None
        arrays = format_1.name_checkpoint(arrays, self._model, self._variables, stage)
        initial = dict.fromkeys(("model", "best"), get_values(self._variables))
        if stage is not None:
            initial["optimizer"] = get_values(stage.optimizer_variables())
        for group, values in initial.items():
            arrays[group] = networks.with_new_layers(arrays[group], values, self._model)
        self._best = arrays["best"]
        # A crash may have come between the checkpoint and the stored model.
        set_values(self._variables, self._best)
        self._save_model()
        set_values(self._variables, arrays["model"])
        if stage is not None:
            stage.set_state(arrays)


def _summarize(scores: np.ndarray) -> dict[str, float]:
    if not len(scores):
        return {}
    low, high = np.percentile(scores, [25, 75]).tolist()
    return {"validation": float(scores.mean()), "validation_q25": low, "validation_q75": high}


def _luck(scores: np.ndarray) -> float:
    """Returns how far chance may have moved the mean of these scores."""
    return 3 * float(scores.std(ddof=1)) / math.sqrt(len(scores)) if len(scores) > 1 else math.inf
