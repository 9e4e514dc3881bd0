"""The formats of a problem's inputs and answers: JSON lines, or a table."""

import abc
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.core.types import Json
from zoo.errors import require
from zoo.files import atomic, datasets, outputs, text

if TYPE_CHECKING:
    import pyarrow as pa

_TABLE_ENDINGS = ".csv, .tsv, .csv.gz, .parquet or .xlsx"


class Format(abc.ABC):
    """Says which files a problem reads from a folder, and how its answers reach the user."""

    suffixes: Sequence[str]
    """The endings of the files to read when `--input` is a folder."""

    def check_output(self, output: Path) -> None:  # noqa: B027 - a format may take any name
        """Raises `UserError` if the file's name promises a format that `write` would not give."""

    @abc.abstractmethod
    def write(self, answers: Iterable[Json], output: Path | None) -> None:
        """Writes the answers to a file, or to standard output if `output` is None."""

    @abc.abstractmethod
    def to_python(self, answer: Json, given: Any) -> Any:
        """Returns what `Model.solve` gives back for the path or object that it was `given`."""

    @abc.abstractmethod
    def digest(self, content: Any) -> bytes:
        """Returns bytes that change whenever a Python object that was given to `train` does."""


class JsonLines(Format):
    """Writes each answer as one line of JSON, and returns it to Python as a dict.

    Args:
        suffixes: The endings of the input files.
        is_table: Returns True for a Python input that is a table rather than JSON.
        to_table: Turns the answers into one table, for an output file with a table's ending.
    """

    def __init__(
        self,
        suffixes: Sequence[str] = (".json",),
        is_table: Callable[[Any], bool] = lambda content: False,
        to_table: Callable[[Iterable[Json]], "pa.Table"] | None = None,
    ):
        self.suffixes, self._is_table, self._to_table = suffixes, is_table, to_table

    def check_output(self, output: Path) -> None:
        named = outputs.format_named_by(output)
        require(
            named in (None, "JSON") or (named == "a table" and self._to_table),
            f"--output={output} names {named}, but this model's answer is JSON. Use a name that "
            f"ends in .json{f', or for a table, {_TABLE_ENDINGS}' if self._to_table else ''}.",
        )

    def write(self, answers: Iterable[Json], output: Path | None) -> None:
        if output and self._to_table and outputs.format_named_by(output) == "a table":
            from zoo.files.tables.writer import write_table

            write_table(iter([self._to_table(answers)]), output)
            return
        # Every input is answered before anything is written, since a late one may be refused.
        lines = [json.dumps(answer, allow_nan=False) + "\n" for answer in answers]
        if output is None:
            sys.stdout.writelines(lines)
            return
        atomic.write_text(output, "".join(lines))

    def to_python(self, answer: Json, given: Any) -> Any:
        return answer

    def digest(self, content: Any) -> bytes:
        return _table_digest(content) if self._is_table(content) else text.to_json(content).encode()


class TableFormat(Format):
    """Answers a table with the same rows and some more columns."""

    suffixes = datasets.SUFFIXES

    @abc.abstractmethod
    def chunks(self, answers: Iterable[Json]) -> Iterator["pa.Table"]:
        """Yields the rows of all the answers as consecutive parts of one table."""

    @abc.abstractmethod
    def to_frame(self, answer: Json, given: Any) -> Any:
        """Returns the answer as a pandas DataFrame with the index of the `given` one."""

    def check_output(self, output: Path) -> None:
        named = outputs.format_named_by(output)
        require(
            named in (None, "a table"),
            f"--output={output} names {named}, but this model's answer is a table. Use a name that "
            f"ends in {_TABLE_ENDINGS}.",
        )

    def write(self, answers: Iterable[Json], output: Path | None) -> None:
        from zoo.files.tables.writer import write_table

        write_table(self.chunks(answers), output)

    def to_python(self, answer: Json, given: Any) -> Any:
        """Returns a pandas DataFrame if it was given one, and otherwise an Arrow table."""
        import pyarrow as pa

        if hasattr(given, "iloc"):
            return self.to_frame(answer, given)
        return pa.concat_tables(self.chunks([answer]), promote_options="permissive")

    def digest(self, content: Any) -> bytes:
        return _table_digest(content)


def _table_digest(content: Any) -> bytes:
    from zoo.files import tables  # Importing Arrow would slow down `zoo --help`.

    return tables.digest(content)
