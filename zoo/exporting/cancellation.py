"""Stopping one run of a session, for which TensorFlow offers only a timeout that is set before."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from zoo.core.types import Tensor
from zoo.exporting.statuses import ServingError

ON_THIS_THREAD = tf.compat.v1.RunOptions(inter_op_thread_pool=-1)
"""All sessions share one pool of threads, in which a busy model would stall the others. Without
it, loops of small ops are also quicker."""


class Cancellation:
    """Lets one thread stop the request that another is working on."""

    def __init__(self) -> None:
        self.is_set, self._lock = False, threading.Lock()
        self._interrupt: Callable[[], None] | None = None

    def cancel(self) -> None:
        with self._lock:
            self.is_set = True
            if self._interrupt:
                self._interrupt()

    def check(self) -> None:
        if self.is_set:
            raise ServingError("CANCELLED", "The request was cancelled")

    @contextlib.contextmanager
    def interrupting(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """Within this block, and never after it, `cancel` calls `interrupt`."""
        with self._lock:
            self.check()
            self._interrupt = interrupt
        try:
            yield
        finally:
            with self._lock:
                self._interrupt = None


class Watchdog:
    """Adds ops to a session's graph that make a run fail on demand.

    Beside its outputs, a run waits for a message in a queue of its own. The outputs send True when
    they are ready. A False from outside fails an assertion, which ends every loop in the run.

    Args:
        session: The session, whose graph must be the default one.
        runs: How many runs there may be at a time.
    """

    def __init__(self, session: Any, runs: int):
        self._session, self.slot = session, tf.compat.v1.placeholder(tf.int32, [])
        queues = [tf.queue.FIFOQueue(-1, [tf.bool], shapes=[()]) for _ in range(runs)]
        self._queue = tf.queue.QueueBase.from_list(self.slot, queues)
        self._wait = tf.raw_ops.Assert(condition=self._queue.dequeue(), data=["cancelled"])
        self._stop = self._queue.enqueue(False)
        self._drain = self._queue.dequeue_many(self._queue.size())
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(runs):
            self._free.put(slot)

    def watching(self, outputs: list[Tensor]) -> Any:
        """Returns the op to run with these outputs."""
        # The graph optimiser drops a control dependency on an op without state, so such outputs
        # are read as well. Reading the others would make it take four times as long.
        stateless = [x for x in outputs if tf.is_tensor(x) and not x.op.op_def.is_stateful]
        read = tf.raw_ops.Assert(condition=True, data=["", *stateless])
        done = self._queue.enqueue(True)
        # tf.control_dependencies would also mark the loaded ops, which TensorFlow warns of.
        done._add_control_inputs([read, *dict.fromkeys(getattr(x, "op", x) for x in outputs)])
        return tf.group(done, self._wait)

    def warm_up(self) -> None:
        self._run(self._stop, 0)
        self._run(self._drain, 0)

    @contextlib.contextmanager
    def feed(self, cancellation: Cancellation) -> Iterator[np.ndarray]:
        """Yields what to feed to `slot` in one run, which `cancellation` can then stop."""
        slot, is_finished = self._free.get(), False
        try:
            with cancellation.interrupting(lambda: self._run(self._stop, slot)):
                yield np.array(slot, np.int32)
            is_finished = True
        finally:
            # A message that was left behind would end the slot's next run.
            if cancellation.is_set or not is_finished:
                self._run(self._drain, slot)
            self._free.put(slot)

    def _run(self, op: Any, slot: int) -> None:
        self._session.run(op, {self.slot: slot}, ON_THIS_THREAD)
