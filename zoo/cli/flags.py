"""Parsing a command line in two passes, because the model decides which flags there are."""

import dataclasses
import functools
import operator
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from absl import flags

from zoo.core.options import NumberList, NumberOrText
from zoo.core.problem import Problem
from zoo.errors import UserError, require, suggest


class _NumberListParser(flags.ArgumentParser[Any]):
    """Parses one number to a float, and several to a list."""

    def parse(self, argument: Any) -> float | list[float]:
        numbers = [float(word) for word in str(argument).split(",")]
        if len(numbers) == 2 and numbers[1] <= numbers[0]:
            raise ValueError("A pair that does not rise, such as 7,5, may have a decimal comma.")
        return numbers[0] if len(numbers) == 1 else numbers


class _NumberOrTextParser(flags.ArgumentParser[Any]):
    def parse(self, argument: Any) -> float | str:
        try:
            return float(argument)
        except ValueError:
            return str(argument)


_DEFINERS = {
    NumberOrText: functools.partial(flags.DEFINE, _NumberOrTextParser()),
    NumberList: functools.partial(flags.DEFINE, _NumberListParser()),
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    list: flags.DEFINE_multi_string,
}
_EXPECTED = {
    int: "a whole number",
    float: "a number, such as 2.5",
    NumberList: "a number, such as 2.5, or a rising list, such as 5,20,100",
    bool: "true or false",
}


class CommandLine:
    """A command's own flags first; then those of the problem that they point to."""

    def __init__(self, command: str, arguments: Sequence[str]):
        self._command, self._arguments = command, ["zoo", *arguments]
        self._values = flags.FlagValues()
        self._values.set_gnu_getopt()
        self._kinds: dict[str, type] = {}
        self._once: set[str] = set()
        self.options_of: Callable[[Problem], Any] = operator.attrgetter("options")
        """Returns the dataclass of the flags that a problem adds to this command."""

    def define_once(self, name: str, meaning: str) -> None:
        """A flag that other commands repeat. Here a second value is an error, not an override."""
        self.define(name, list, [], meaning)
        self._once.add(name)

    def define(self, name: str, kind: type, default: Any, meaning: str) -> None:
        """A flag of kind `list` may repeat."""
        define: Any = _DEFINERS[kind]
        define(name, default, meaning, flag_values=self._values, module_name=__name__)
        self._kinds[name] = kind

    def take_rest(self) -> list[str]:
        """Removes and returns the arguments after `--`, which are meant for another program."""
        end = [*self._arguments, "--"].index("--")
        self._arguments, rest = self._arguments[:end], self._arguments[end + 1 :]
        return rest

    def parse_own(self, *required: str) -> dict[str, Any]:
        """The command's flags. Unknown ones wait for `parse_options`."""
        self._parse(known_only=True)
        given: dict[str, Any] = {name: self._values[name].value for name in self._kinds}
        for name in required:
            if not given[name]:
                self._refuse_misspelling_of(name)
                raise UserError(f"--{name} is required. See `zoo {self._command} --help`.")
        for name in self._once:
            require(len(given[name]) < 2, f"{self._command} takes one --{name}.")
            given[name] = next(iter(given[name]), None)
        return given

    def parse_options(self, problem: Problem | None = None) -> dict[str, Any]:
        """Those of the problem's flags that were given. Anything left over is an error."""
        names = self._define_options(problem) if problem else []
        if stray := self._parse(known_only=False):
            raise UserError(f"'{stray[0]}' belongs to no flag. Write --flag=value for each value.")
        return {name: self._values[name].value for name in names if self._values[name].present}

    def help(self, summary: str, problems: Iterable[Problem]) -> str:
        sections = [f"zoo {self._command}: {summary}", self._describe(self._kinds)]
        for problem in problems:
            line = CommandLine(self._command, [])
            line.options_of = self.options_of
            options = line._define_options(problem)
            sections += [f"Flags of {problem.name} ({problem.summary}):", line._describe(options)]
        return "\n\n".join(section for section in sections if section)

    def _define_options(self, problem: Problem) -> list[str]:
        fields = dataclasses.fields(self.options_of(problem))
        for field in fields:
            require(field.name not in self._kinds, f"{problem.name} redefines --{field.name}.")
            self.define(field.name, field.metadata["kind"], field.default, field.metadata["help"])
        return [field.name for field in fields]

    def _parse(self, known_only: bool) -> list[str]:
        self._values.unparse_flags()
        try:
            return list(self._values(self._arguments, known_only=known_only)[1:])
        except flags.UnrecognizedFlagError as error:
            known = [f"--{name}" for name in self._kinds]
            name = f"--{error.flagname}"
            raise UserError(f"There is no flag {name}. {suggest(name, known)}") from None
        except flags.IllegalFlagValueError as error:
            given = str(error).removeprefix("flag ").partition(": ")[0]
            kind = self._kinds.get(given.lstrip("-").partition("=")[0], str)
            raise UserError(f"{given}: expected {_EXPECTED.get(kind, 'another value')}.") from None
        except flags.Error as error:
            raise UserError(f"{error}.") from None

    def _refuse_misspelling_of(self, name: str) -> None:
        for given in (argument.partition("=")[0] for argument in self._arguments):
            hint = suggest(given, [f"--{name}"])
            if given.startswith("-") and given != f"--{name}" and hint.endswith("?"):
                raise UserError(f"There is no flag {given}. {hint}")

    def _describe(self, names: Iterable[str]) -> str:
        lines = []
        for flag in (self._values[name] for name in names):
            meaning = flag.help.partition(";\n")[0]
            if self._kinds[flag.name] is list and flag.name not in self._once:
                meaning += " You can repeat this flag."
            elif flag.default not in (None, []) and flag.default is not False:
                meaning += f" Default: {flag.default}."
            indent = f"  --{flag.name:21}"
            lines.append(
                textwrap.fill(meaning, 100, initial_indent=indent, subsequent_indent=" " * 25)
            )
        return "\n".join(lines)
