"""The entry point: picks a command, and turns errors into one message and an exit status."""

import importlib
import os
import sys
from collections.abc import Sequence

from zoo import messages
from zoo.cli.common import problems_in_question
from zoo.cli.flags import CommandLine
from zoo.core import process
from zoo.core.problem import Problem
from zoo.errors import UserError, ZooError, suggest
from zoo.files import atomic

COMMANDS = {
    "train": "Train a model, compare it with classical solvers and export it.",
    "evaluate": "Compare models and classical solvers on the same instances.",
    "solve": "Solve each input, and write the answer as a line of JSON or as a table.",
    "export": "Export a model as the next version of a SavedModel, ready for serving.",
    "serve": "Serve models over TF Serving's REST and gRPC APIs. Flags after -- go to TF Serving.",
    "extender": "Advise a Kubernetes scheduler on where to put pods.",
    "proxy": "Route OpenAI requests among the replicas of a language model.",
    "list": "Show the shipped models and their results.",
}
"""Each command is a module of this package, with the functions `define_flags` and `run`."""
_HELP = ("-h", "--help", "help")


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0, 2 for a user's mistake, 130 when interrupted, 1 for any other failure."""
    messages.show()
    # So that a gin file can import a module from the working directory.
    sys.path.append(os.getcwd())
    try:
        status = _dispatch(*(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()  # At exit, a full disk would go unreported.
        return status
    except ZooError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except BrokenPipeError:
        _discard_standard_output()  # The reader has seen enough.
        return 0
    except OSError as error:
        name = error.filename or "a file"
        # Every other write is made by code that names its file.
        if error.filename is None and error.errno in atomic.FULL_DISK:
            name = "standard output"
            _discard_standard_output()
        print(f"error: {name}: {error.strerror or error}.", file=sys.stderr)
        return (
            2 if isinstance(error, PermissionError | NotADirectoryError | FileNotFoundError) else 1
        )
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Stopped.", file=sys.stderr)
        return 130


def _discard_standard_output() -> None:
    """Python would otherwise complain again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _dispatch(name: str = "help", *arguments: str) -> int:
    if name in _HELP:
        print("usage: zoo COMMAND [--flag=value ...]\n")
        for known, summary in COMMANDS.items():
            print(f"  {known:10}{summary}")
        print(
            "\n`zoo COMMAND --help` lists the flags. Add --model to see only those for that model."
        )
        return 0
    if name not in COMMANDS:
        raise UserError(f"There is no command '{name}'. {suggest(name, COMMANDS)}")
    command = importlib.import_module(f"zoo.cli.{name}")
    line = CommandLine(name, arguments)
    command.define_flags(line)
    if {"-h", "--help"} & set(arguments):
        print(line.help(COMMANDS[name], _problems_with_flags(name, line)))
        return 0
    if name not in ("serve", "extender", "proxy"):  # A server must give memory back.
        process.favour_speed()
    return command.run(line)


def _problems_with_flags(command: str, line: CommandLine) -> list[Problem]:
    """Returns the problems whose own flags the command's help lists."""
    if command == "extender":
        return [x for x in problems_in_question(line) if type(x).ranker != Problem.ranker]
    if command == "proxy":
        return [x for x in problems_in_question(line) if x.proxy_options]
    return problems_in_question(line) if command in ("train", "evaluate", "solve") else []
