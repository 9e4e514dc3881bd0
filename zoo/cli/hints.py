"""What `solve` and `train` end with on standard error, for the person who ran them."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zoo.core import registry
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.exporting import layout
from zoo.models import Model

_MOST_SUMMARIES = 10


def print_summaries(
    problem: Problem, instances: Sequence[Any], answers: Sequence[Json], output: Path | None
) -> None:
    """Prints a line for each of the first few answers, unless a script is reading the answers."""
    if output is None and not sys.stderr.isatty():
        return
    lines = [
        f"{answer['input']} ({answer['method']}): {problem.summarize(instance, answer)}"
        for instance, answer in zip(instances, answers[:_MOST_SUMMARIES], strict=False)
    ]
    if len(answers) > _MOST_SUMMARIES:
        lines.append(f"... and {len(answers) - _MOST_SUMMARIES:,} more.")
    _print_last(lines)


def print_next_commands(model: Model) -> None:
    """Prints how to use a model that has just been trained."""
    # A bare `packing` would mean the shipped model, and not the folder of that name.
    folder = f"./{model.name}" if model.name in registry.shipped_models() else model.name
    served, name = folder, model.served_name
    if not layout.is_name(name):
        served, name = f"mine={served}", "mine"
    version = layout.versions(Path(model.name, "export"))[-1]
    example = version / layout.EXTRA_FOLDER / layout.REQUEST_FILE
    request = shlex.join(["curl", "-d", f"@{example}", f"localhost:8501/v1/models/{name}:predict"])
    _print_last(
        [
            "\nTo solve an input of your own (add --help to see the flags):",
            f"  {_command('solve', f'--model={folder}', '--input=FILE')}",
            "To serve the model, and then send it an example request:",
            f"  {_command('serve', f'--model={served}')}",
            f"  {request}",
        ]
    )


def _command(name: str, *flags: str) -> str:
    # The launchers of a clone set ZOO_BIN. An installed package has the one program `zoo`.
    folder = os.environ.get("ZOO_BIN")
    return shlex.join([*([f"{folder}/{name}"] if folder else ["zoo", name]), *flags])


def _print_last(lines: Sequence[str]) -> None:
    sys.stdout.flush()  # So that the lines come last where both streams go to one place.
    print(*lines, sep="\n", file=sys.stderr)
