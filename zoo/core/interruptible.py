"""Running a TensorFlow graph so that Ctrl-C need not wait for its end."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

# TensorFlow has no public way to stop a function that is running.
from tensorflow.python.eager.cancellation import CancellationManager


def call(function: Any, *arguments: Any) -> Any:
    """Calls a `tf.function` in another thread, while this one is free to receive signals."""
    manager = CancellationManager()
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(manager.get_cancelable_function(function), *arguments).result()
        except KeyboardInterrupt:
            manager.start_cancel()
            raise
