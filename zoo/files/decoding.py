"""Decoding a file's bytes to text.

A file is read as Unicode unless the user names its encoding. The one fallback is Windows-1252,
which Excel writes in Western locales, alone or mixed with UTF-8. No codec or detection library
reads that mixture.
"""

import codecs
from typing import cast

from zoo.errors import UserError, require, warn_once

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = (
    "this is not a text file. Save it as UTF-8, or if it is UTF-16 without a byte order mark, "
    "pass --encoding=utf-16-le."
)


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    fault = cast(UnicodeDecodeError, error)
    return fault.object[fault.start : fault.end].decode("cp1252", "replace"), fault.end


codecs.register_error("zoo.cp1252", _as_windows_text)


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise UserError(
            f"--encoding={encoding} is not known. Give a name such as cp1251, shift_jis or gbk."
        ) from None


def marked_encoding(start: bytes) -> str | None:
    """Returns the encoding that a file's byte order mark names, if it has one."""
    return next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)


class Decoder:
    """An incremental decoder for one file.

    Args:
        source: The file's name, for the warning about the fallback.
        start: The file's first bytes. A byte order mark in them overrides `encoding`.
        encoding: The value of `--encoding`.
    """

    def __init__(self, source: object, start: bytes, encoding: str | None):
        self._source, self._name = source, marked_encoding(start) or encoding or "utf-8"
        self._may_be_windows = encoding is None and self._name == "utf-8"
        self._decoder = codecs.getincrementaldecoder(self._name)()

    def decode(self, block: bytes, final: bool = False) -> str:
        try:
            text = self._decoder.decode(block, final)
        except UnicodeError:
            require(
                self._may_be_windows,
                f"the file is not valid {self._name}. Check --encoding, or save it as UTF-8.",
            )
            require(b"\0" not in block, _NOT_TEXT)
            warn_once(
                f"{self._source} is not Unicode, so it is read as Windows-1252 (Western European). "
                "Name its encoding, as in --encoding=cp1252 or cp1251, or save it as UTF-8."
            )
            self._decoder.errors = "zoo.cp1252"
            text = self._decoder.decode(block, final)
        require("\0" not in text, _NOT_TEXT)
        return text.replace("\ufeff", "")  # Concatenated files have byte order marks inside.
