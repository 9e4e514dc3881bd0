"""Keeping TensorFlow's start-up chatter off the terminal. Set TF_CPP_MIN_LOG_LEVEL to see it."""

import logging
import os


def silence_tensorflow() -> None:
    """Call before TensorFlow is imported."""
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    for name in ("tensorflow", "absl", "matplotlib"):
        logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
