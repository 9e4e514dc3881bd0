import signal
import threading

import pytest
import tensorflow as tf

from zoo.core import interruptible


def test_ctrl_c_stops_a_running_graph():
    def press_ctrl_c():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return 0.0

    steps, most = tf.Variable(0.0), 1e6

    def step(done):
        late = lambda: tf.py_function(press_ctrl_c, [], tf.float32)  # noqa: E731
        return steps.assign_add(1 + tf.reshape(tf.cond(done == 5000, late, lambda: 0.0), []))

    @tf.function(autograph=False)
    def count():
        return tf.while_loop(lambda done: done < most, lambda done: [step(done)], [0.0])

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            interruptible.call(count)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert steps.numpy() < most
