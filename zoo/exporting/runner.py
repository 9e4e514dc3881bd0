"""Runs one signature of a loaded SavedModel, with as little Python around it as possible."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import node_def_pb2
from tensorflow.core.protobuf import config_pb2, meta_graph_pb2

from zoo.core.types import Arrays
from zoo.exporting.cancellation import ON_THIS_THREAD, Cancellation, Watchdog
from zoo.exporting.statuses import ServingError

_LOOP_OPS = {"While", "StatelessWhile", "For", "NextIteration"}
_QUICK_SECONDS = 0.005


class Runner:
    """Maps a signature's inputs to its outputs. It is thread-safe.

    Args:
        session: The session that holds the model. Its graph must be the default one.
        signature: The signature.
        watchdog: Stops a run on demand. A signature without loops needs none, as it soon ends.
    """

    def __init__(
        self,
        session: Any,
        signature: meta_graph_pb2.SignatureDef,
        watchdog: Watchdog | None,
    ):
        inputs, self._outputs = signature.inputs, list(signature.outputs)
        self.dtypes = {k: np.dtype(tf.as_dtype(x.dtype).as_numpy_dtype) for k, x in inputs.items()}
        self.is_quick = False
        """Whether it has no loop, and has answered a request in a few milliseconds."""
        self._shapes = {key: tf.TensorShape(x.tensor_shape) for key, x in inputs.items()}
        self._fitting: dict[str, tuple[int, ...]] = {}
        """Each input's last shape that was checked."""
        self._session, self._lock = session, threading.Lock()
        self._callable: Callable[..., list[np.ndarray]] | None = None
        self._options = config_pb2.CallableOptions(
            feed=[inputs[key].name for key in self._shapes],
            fetch=[signature.outputs[key].name for key in self._outputs],
            run_options=ON_THIS_THREAD,
        )
        self._watchdog = watchdog
        if watchdog:
            outputs = list(map(session.graph.as_graph_element, self._options.fetch))
            self._options.feed.append(watchdog.slot.name)
            self._options.target.append(watchdog.watching(outputs).name)

    def __call__(self, request: Arrays, cancellation: Cancellation) -> Arrays:
        feed = [self._checked(key, request[key]) for key in self._shapes]
        try:
            run = self._callable or self._compile()
            if self._watchdog:
                with self._watchdog.feed(cancellation) as slot:
                    fetched = run(*feed, slot)
            else:
                started = time.thread_time()
                fetched = run(*feed)
                self.is_quick |= time.thread_time() - started < _QUICK_SECONDS
        except tf.errors.OpError as error:
            cancellation.check()
            raise ServingError.from_tensorflow(error.error_code, error.message) from error
        return dict(zip(self._outputs, fetched, strict=True))

    def _checked(self, key: str, rows: np.ndarray) -> np.ndarray:
        rows, declared = np.asarray(rows, self.dtypes[key], order="C"), self._shapes[key]
        if rows.shape != self._fitting.get(key):
            if not declared.is_compatible_with(rows.shape):
                found = list(rows.shape)
                raise ServingError.invalid(f"Input {key} must have shape {declared}, not {found}")
            self._fitting[key] = rows.shape
        return rows

    def _compile(self) -> Callable[..., list[np.ndarray]]:
        # `Session.run` spends 0.3 ms in Python, and the public `make_callable` only calls that.
        with self._lock:
            if self._callable is None:
                if self._watchdog:
                    self._watchdog.warm_up()
                self._callable = self._session._make_callable_from_options(self._options)
            return self._callable


def looping_signatures(graph: tf.Graph, loaded: meta_graph_pb2.MetaGraphDef) -> set[str]:
    """Returns the names of the signatures that run a loop, perhaps in a function that they call."""
    bodies = {each.signature.name: each.node_def for each in loaded.graph_def.library.function}
    functions: set[str] = set()
    while found := {x for x in bodies.keys() - functions if _has_loop(bodies[x], functions)}:
        functions |= found

    def runs_a_loop(signature: meta_graph_pb2.SignatureDef) -> bool:
        outputs = (graph.as_graph_element(output.name) for output in signature.outputs.values())
        return _has_loop(_ancestors(outputs), functions)

    return {name for name, signature in loaded.signature_def.items() if runs_a_loop(signature)}


def _has_loop(nodes: Iterable[node_def_pb2.NodeDef], looping: Collection[str]) -> bool:
    return any(
        node.op in _LOOP_OPS or any(name in looping for name in _callees(node)) for node in nodes
    )


def _callees(node: node_def_pb2.NodeDef) -> Iterator[str]:
    yield node.op
    for key in ("f", "then_branch", "else_branch", "branches"):
        if key in node.attr:
            yield from (each.name for each in (node.attr[key].func, *node.attr[key].list.func))


def _ancestors(outputs: Iterable[Any]) -> Iterator[node_def_pb2.NodeDef]:
    waiting, seen = [getattr(output, "op", output) for output in outputs], set()
    while waiting:
        if (op := waiting.pop()) not in seen:
            seen.add(op)
            waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
            yield op.node_def
