"""Decoding a file's bytes to text. A file is Unicode unless the user names its encoding."""

import codecs
from pathlib import Path

import webencodings

from zoo.errors import UserError

_BINARY_FORMATS = {
    ".onnx": "an ONNX model",
    ".tflite": "a TensorFlow Lite model",
    ".h5": "an HDF5 file, such as a model in Keras's old format",
    ".pb": "a TensorFlow graph",
    ".keras": "a Keras model",
    ".safetensors": "a safetensors file",
    ".xlsx": "an Excel workbook",
    ".parquet": "a Parquet table",
    ".pdf": "a PDF document",
    ".gz": "a gzip archive",
    ".zip": "a zip archive",
    **dict.fromkeys((".pt", ".pth"), "a PyTorch model"),
    **dict.fromkeys((".npy", ".npz"), "a NumPy array"),
    **dict.fromkeys((".pkl", ".pickle"), "a Python pickle"),
    **dict.fromkeys((".arrow", ".feather"), "an Arrow table"),
    **dict.fromkeys((".png", ".jpg", ".jpeg"), "a picture"),
}


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise UserError(
            f"--encoding={encoding} is not known. Give a name such as cp1251, shift_jis or gbk."
        ) from None


def refuse_binary_format(name: str) -> None:
    """Raises `UserError` if the ending of a file that cannot be read says what it is instead."""
    if kind := _BINARY_FORMATS.get(Path(name).suffix.lower()):
        raise UserError(
            f"this is {kind}, which cannot be read here. The model's page lists its formats."
        )


class Decoder:
    """Decodes one file block by block. A byte order mark overrides `encoding`.

    Args:
        name: The file's name, whose ending may explain why it is not text.
        encoding: The value of `--encoding`.
    """

    def __init__(self, name: str, encoding: str | None):
        self._name, self._encoding = name, encoding or "utf-8"
        stated = webencodings.Encoding(self._encoding, codecs.lookup(self._encoding))
        self._decoder = webencodings.IncrementalDecoder(stated, errors="strict")

    def decode(self, block: bytes, final: bool = False) -> str:
        try:
            text: str = self._decoder.decode(block, final)
        except UnicodeError:
            raise self._refusal() from None
        if "\0" in text:
            raise self._refusal()
        return text.replace("\ufeff", "")  # Concatenated files have byte order marks inside.

    def _refusal(self) -> UserError:
        refuse_binary_format(self._name)
        return UserError(
            f"the file is not {self._encoding} text. Name its encoding, as in --encoding=cp1252 "
            "(Western European), cp1251 (Cyrillic) or utf-16-le, or save it as UTF-8."
        )
