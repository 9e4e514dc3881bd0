"""The entry point: picks a command, and turns errors into one message and an exit status."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from zoo import messages
from zoo.cli.commands import COMMANDS
from zoo.cli.flags import CommandLine
from zoo.errors import UserError, ZooError, suggest

_HELP = ("-h", "--help", "help")


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0, 2 for a user's mistake, 130 when interrupted, 1 for any other failure."""
    messages.show()
    # So that a gin file can import a module from the working directory.
    sys.path.append(os.getcwd())
    try:
        return _dispatch(*(sys.argv[1:] if argv is None else argv))
    except ZooError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except BrokenPipeError:
        # The reader has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        print(f"error: {error.filename or 'a file'}: {error.strerror or error}.", file=sys.stderr)
        return (
            2 if isinstance(error, PermissionError | NotADirectoryError | FileNotFoundError) else 1
        )
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Stopped.", file=sys.stderr)
        return 130


def _dispatch(name: str = "help", *arguments: str) -> int:
    if name in _HELP:
        print("usage: zoo COMMAND [--flag=value ...]\n")
        for known, command in COMMANDS.items():
            print(f"  {known:10}{command.summary}")
        print("\n`zoo COMMAND --help` lists its flags; with --model, only those that apply.")
        return 0
    if name not in COMMANDS:
        raise UserError(f"There is no command '{name}'. {suggest(name, COMMANDS)}")
    command = COMMANDS[name]
    line = CommandLine(name, arguments)
    command.define_flags(line)
    if {"-h", "--help"} & set(arguments):
        print(line.help(command.summary, command.problems(line)))
        return 0
    # Tracing makes millions of lasting objects. Only a server lives long enough to need collecting.
    if name != "serve":
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    return command.run(line)
