"""What a command says on standard error. Set TF_CPP_MIN_LOG_LEVEL to hear TensorFlow too."""

import logging
import os
import sys


class _Messages(logging.Handler):
    """Writes to whatever standard error is now, which the progress bar redirects."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


def show(level: int = logging.INFO) -> None:
    """Call before TensorFlow is imported."""
    log = logging.getLogger("zoo")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(level)
    # A worker inherits the 3 from its parent.
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
        for name in ("tensorflow", "absl", "matplotlib"):
            logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
