"""From what the user gave as `--input` to a problem's instances."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zoo.core.problem import Problem
from zoo.files import outputs, text


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def read_instance(problem: Problem, source: Any, options: Any) -> Any:
    """Returns the instance in a file or in a plain Python object."""
    if not is_path(source):
        return problem.parse(source, options)
    outputs.protect(Path(source))
    with text.naming(source):
        return problem.read(Path(source), options)


def list_sources(problem: Problem, inputs: Any) -> list[Any]:
    """Returns one input or several as a list, with each folder replaced by the files in it."""
    sources: list[Any] = []
    for source in as_list(inputs):
        suffixes = problem.format.suffixes
        sources += text.list_inputs(Path(source), suffixes) if is_path(source) else [source]
    return sources


def as_list(one_or_many: Any) -> Sequence[Any]:
    """Lets the Python API take `x` wherever it takes `[x]`."""
    return one_or_many if isinstance(one_or_many, list | tuple) else [one_or_many]
