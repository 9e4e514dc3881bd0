"""The likeliest action of a stored network, in NumPy. It is a copy of what the export does."""

import contextlib

import numpy as np

from zoo.core import host
from zoo.core.methods import Method
from zoo.core.model import TrainedModel
from zoo.core.types import Arrays
from zoo.problems.control import signature
from zoo.problems.control.spaces import Spaces

_SOFT, _ON_POLICY = "zoo>SoftActor", "zoo>ControlPolicy"


def on_host(model: TrainedModel) -> Method | None:
    """Returns None for a network that has a memory, or that only TensorFlow can run."""
    kind, arguments = model.record.network, model.record.arguments
    weights = host.weights_of(model, kind) if kind in (_SOFT, _ON_POLICY) else None
    if not weights or arguments.get("memory"):
        return None
    spaces = Spaces.of(arguments)
    # If the weights are damaged, loading the network will say how.
    with contextlib.suppress(KeyError):
        actor = _Actor(spaces, weights, is_soft=kind == _SOFT)
        if actor.is_whole(arguments["width"]):
            return signature.by_export(signature.with_statuses(spaces, actor.answer), spaces)
    return None


class _Actor:
    def __init__(self, spaces: Spaces, weights: Arrays, is_soft: bool):
        self._spaces, self._is_soft = spaces, is_soft
        self._centre, self._spread = weights["centre"], weights["spread"]
        self._mlp = host.HostMLP.of(weights, "actor")
        self._scale = [np.float32(x) for x in spaces.action_scale()]
        self._limits = spaces.squashing_limits()

    def is_whole(self, width: int) -> bool:
        spaces, size = self._spaces, self._spaces.observation_size
        inputs = spaces.states[1] if spaces.states else size
        outputs = sum(spaces.option_counts) + len(spaces.low) * (2 if self._is_soft else 1)
        is_scaled = self._centre.shape == self._spread.shape == (size,)
        return is_scaled and self._mlp.has_sizes(inputs, width, width, outputs)

    def answer(self, request: Arrays) -> Arrays:
        spaces, outputs = self._spaces, self._mlp(self._features(request), normalizes=self._is_soft)
        options, whole = sum(spaces.option_counts), None
        if options:
            by_choice = np.split(outputs[:, :options], np.cumsum(spaces.option_counts)[:-1], axis=1)
            choices = zip(spaces.action_ranges, spaces.legal(request), by_choice, strict=True)
            whole = np.column_stack(
                [first + np.where(legal, x, -np.inf).argmax(1) for (first, _), legal, x in choices]
            )
        real = outputs[:, options : options + len(spaces.low)]
        if self._is_soft:
            real = self._limits * np.tanh(real / self._limits)
        middle, half_width, least, most = self._scale
        return spaces.name_outputs(whole, np.clip(middle + real * half_width, least, most))

    def _features(self, request: Arrays) -> np.ndarray:
        flat = np.hstack([part.flatten(request[part.name]) for part in self._spaces.observed])
        if states := self._spaces.states:
            return np.asarray(flat == states[0] + np.arange(states[1]))
        with np.errstate(over="ignore"):
            normal = np.clip((flat - self._centre) / self._spread, -1e6, 1e6)
        return np.asarray(normal / np.sqrt(1 + np.abs(normal) / 4))
