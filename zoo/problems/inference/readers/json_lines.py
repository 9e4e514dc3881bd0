"""Reading Mooncake's format, in which each line is a request as a JSON object."""

import array
import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import UserError, require
from zoo.files import plain
from zoo.files.decoding import Decoder
from zoo.files.tables.delimited import open_unpacked
from zoo.problems.inference.instances import MAX_REQUESTS, MAX_TOKENS, TIME_UNITS, Options
from zoo.problems.inference.readers.requests import REQUIRED, BlockIds, Requests, field_named

_EXAMPLE = '{"timestamp": 0, "input_length": 900, "output_length": 40, "hash_ids": [0, 1]}'
_TOO_MANY = f"the trace is over the limit of {MAX_REQUESTS:,} requests."
_BLOCK_BYTES, _LONGEST_LINE = 1 << 20, 1 << 25


def is_json(path: Path, encoding: str | None) -> bool:
    with open_unpacked(path) as file:
        start = file.read(1024)
    if start and path.name.lower().endswith((".jsonl", ".jsonl.gz")):
        return True
    try:
        return Decoder(path.name, encoding).decode(start).lstrip().startswith(("{", "["))
    except UserError:  # It may be a binary table.
        return False


def read_file(path: Path, options: Options) -> Requests:
    return read_objects(_objects(path, options.encoding), "line", options)


def read_objects(numbered: Iterable[tuple[int, Any]], unit: str, options: Options) -> Requests:
    """Reads requests that each come with the number of their line, or of another `unit`."""
    numbers, prompts, replies, conversations = (array.array("q") for _ in range(4))
    times, ids = array.array("d"), BlockIds(options.block_size)
    codes: dict[str, int] = {}
    models: dict[str, None] = {}
    for number, content in numbered:
        require(len(numbers) < MAX_REQUESTS, _TOO_MANY)
        try:
            request = _fields(content)
            times.append(plain.number(request["timestamp"], "timestamp", -1e19, 1e19))
            prompt = plain.whole(request["input_length"], "input_length", 0, MAX_TOKENS)
            replies.append(plain.whole(request["output_length"], "output_length", 0, MAX_TOKENS))
            ids.add(request.get("hash_ids") if prompt else None, prompt)
        except UserError as error:
            raise UserError(f"{unit} {number}: {error}") from None
        numbers.append(number)
        prompts.append(prompt)
        name = request.get("conversation")
        conversations.append(-1 if name in (None, "") else codes.setdefault(str(name), len(codes)))
        if request.get("model"):
            models[str(request["model"])] = None
    require(numbers, "the trace has no requests.")
    require(
        options.time_unit or not (1e9 <= min(times) < 1e10 or min(times) >= 1e14),
        f"the timestamp {min(times):.0f} looks like Unix time in another unit than milliseconds. "
        "Pass --time_unit=s, or else us, ns or ms.",
    )
    return Requests(
        np.array(times) * TIME_UNITS[options.time_unit or "ms"],
        np.maximum(prompts, 1),
        np.maximum(replies, 1),
        ids,
        np.array(conversations),
        list(models),
        lambda index: f"{unit} {numbers[index]}",
    )


def _fields(content: Any) -> dict[str, Any]:
    if not isinstance(content, Mapping):
        raise plain.mismatch(content, "a request", f"an object on a line of its own, as {_EXAMPLE}")
    return {field: content[key] for field, key in _keys(tuple(content)).items()}


@functools.lru_cache(maxsize=64)
def _keys(written: tuple[str, ...]) -> dict[str, str]:
    """Returns the key of each field. Other keys, such as a request's id, are harmless."""
    keys: dict[str, str] = {}
    for key in written:
        if field := field_named(key):
            require(field not in keys, f"'{keys.get(field)}' and '{key}' mean the same. Keep one.")
            keys[field] = key
    for field in REQUIRED:
        require(field in keys, f"the request has no '{field}'. Write it as in {_EXAMPLE}.")
    return keys


def _objects(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(_lines(path, encoding), 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError):
                raise UserError(
                    f"line {number}: not valid JSON, or cut short. Each line must be one request, "
                    f"such as {_EXAMPLE}."
                ) from None


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    decoder, rest = Decoder(path.name, encoding), ""
    with open_unpacked(path) as file:
        while block := file.read(_BLOCK_BYTES):
            *lines, rest = (rest + decoder.decode(block)).split("\n")
            require(len(rest) < _LONGEST_LINE, "a line is too long. Write one request a line.")
            yield from lines
    yield rest + decoder.decode(b"", final=True)
