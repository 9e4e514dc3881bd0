"""Tensors to and from the JSON of TF Serving's REST API, in its row form and its column form.

This parser refuses unknown keys, text after the JSON, `Inf` for `Infinity`, and a number too large
for an int16 input, which TF Serving accepts. It accepts `1e400` as infinity, which TF Serving
refuses. It reads float64 numbers exactly, where TF Serving may be off in the last digits. Its
errors have TF Serving's key phrases, but not the same text. Both accept a byte order mark and
base64 without padding.
"""

import base64
import itertools
import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from zoo.core.types import Arrays, Json
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.requests import to_lists
from zoo.exporting.statuses import ServingError

_MAX_RANK = 16
_PYTHON_TYPES: dict[str, set[type]] = {
    "f": {int, float},
    "i": {int},
    "u": {int},
    "b": {bool},
    "O": {str, dict},
}


class Request(NamedTuple):
    signature: str
    inputs: Arrays
    has_row_form: bool


def read_request(
    body: bytes | bytearray, signatures: Mapping[str, Mapping[str, np.dtype[Any]]]
) -> Request:
    content = parse_body(body)
    name = content.get("signature_name") or DEFAULT_SIGNATURE
    if name not in signatures:
        raise ServingError.invalid(f'Serving signature name: "{name}" not found in signature def')
    if not signatures[name]:
        raise ServingError.invalid(f"Failed to get input map for signature: {name}")
    return Request(name, read_inputs(content, signatures[name]), "instances" in content)


def write_reply(outputs: Arrays, as_rows: bool) -> str:
    return json.dumps(write_outputs(outputs, as_rows))


def parse_body(body: bytes | bytearray) -> Json:
    """Like TF Serving, it allows any bytes in strings, and takes a repeated key's first value."""
    try:
        text = body.decode("utf-8-sig", "surrogateescape")
        content = json.loads(text, object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    except (ValueError, RecursionError) as error:
        raise ServingError.invalid(f"JSON Parse error: {error}") from None
    if not isinstance(content, dict):
        raise ServingError.invalid(f"JSON Value: {_shown(content)} Is not object")
    if not isinstance(content.get("signature_name", ""), str):
        raise ServingError.invalid("'signature_name' key must be a string value.")
    if "instances" in content and "inputs" in content:
        raise ServingError.invalid("Not formatted correctly expecting only 'inputs' or 'instances'")
    if "instances" not in content and "inputs" not in content:
        raise ServingError.invalid("Missing 'inputs' or 'instances' key")
    _refuse_unknown(content, ("signature_name", "instances", "inputs"), "a request")
    return content


def read_inputs(content: Json, dtypes: Mapping[str, np.dtype[Any]]) -> Arrays:
    """Returns the signature's input arrays from a parsed request body."""
    if "instances" in content:
        columns = _stack(content["instances"], list(dtypes))
    elif _is_named(content["inputs"]):
        columns = content["inputs"]
    elif len(dtypes) == 1:
        columns = dict.fromkeys(dtypes, content["inputs"])
    else:
        raise ServingError.invalid(
            "inputs is a plain value/list, but expecting an object as multiple input tensors "
            "required as per tensorinfo_map"
        )
    for name in dtypes:
        if name not in columns:
            raise ServingError.invalid(f"Missing named input: {name} in 'inputs' object.")
    _refuse_unknown(columns, dtypes, "the signature")
    return {name: _to_array(name, columns[name], dtype) for name, dtype in dtypes.items()}


def write_outputs(outputs: Arrays, as_rows: bool) -> Json:
    """Returns the reply's body. As in TF Serving, a single output is given without its name."""
    columns = {name: to_lists(name, array) for name, array in outputs.items()}
    lone = next(iter(columns.values())) if len(columns) == 1 else None
    if not as_rows:
        return {"outputs": columns if lone is None else lone}
    batch_sizes = {np.shape(array)[:1] for array in outputs.values()}
    if len(batch_sizes) != 1 or () in batch_sizes:
        raise ServingError.invalid("The outputs have no batch size in common. Use 'inputs'.")
    return {"predictions": to_rows(columns) if lone is None else lone}


def to_rows(columns: Mapping[str, list[Any]]) -> list[Json]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _refuse_unknown(given: Json, known: Collection[str], owner: str) -> None:
    """TF Serving drops such keys, and so answers another question than the one that was asked."""
    if unknown := [key for key in given if key not in known]:
        raise ServingError.invalid(
            f"Unknown keys {_shown(sorted(unknown))}: {owner} has only {', '.join(sorted(known))}"
        )


def _stack(rows: Any, names: list[str]) -> Json:
    if not isinstance(rows, list):
        raise ServingError.invalid("Expecting 'instances' to be an list/array")
    if not rows:
        raise ServingError.invalid("No values in 'instances' array")
    if not _is_named(rows[0]) and len(names) == 1:
        return {names[0]: rows}
    expected = set(names)
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            raise ServingError.invalid(
                "instances is a plain list, but expecting list of objects as multiple input "
                "tensors required as per tensorinfo_map"
            )
        if row.keys() != expected:
            raise ServingError.invalid(
                f"Failed to process element: {index} of 'instances' list. JSON object: "
                f"{_shown(row)} keys must be equal to: {','.join(sorted(names))}"
            )
    return {name: [row[name] for row in rows] for name in names}


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() != {"b64"}


def _to_array(name: str, nested: Any, dtype: np.dtype[Any]) -> np.ndarray:
    shape: list[int] = []
    values = [nested]
    while values and isinstance(values[0], list) and len(shape) < _MAX_RANK:
        shape.append(len(values[0]))
        if any(not isinstance(each, list) or len(each) != shape[-1] for each in values):
            raise ServingError.invalid(
                f"Input {name}: Encountered list at unexpected size at level: {len(shape) - 1} "
                f"expected size: {shape[-1]}"
            )
        values = list(itertools.chain.from_iterable(values))
    if dtype.kind not in _PYTHON_TYPES or dtype == np.float16:
        raise ServingError("UNIMPLEMENTED", f"Conversion of JSON Value to type: {dtype.name}")
    allowed = _PYTHON_TYPES[dtype.kind]
    if not set(map(type, values)) <= allowed:
        odd = next(value for value in values if type(value) not in allowed)
        raise ServingError.invalid(
            f"Input {name}: JSON Value: {_shown(odd)} is not of expected type: {_kind(dtype)}"
        )
    try:
        with np.errstate(over="ignore"):
            array = np.array(list(map(_to_bytes, values)) if dtype.kind == "O" else values, dtype)
    except (OverflowError, ValueError, TypeError, KeyError):
        raise ServingError.invalid(
            f"Input {name}: a value is not of expected type: {_kind(dtype)}"
        ) from None
    return array.reshape(shape)


def _kind(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind == "O" else dtype.name


def _to_bytes(value: str | Json) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    _refuse_unknown(value, ["b64"], "an encoded string")
    return base64.b64decode(value["b64"] + "=" * (-len(value["b64"]) % 4), validate=True)


def _shown(value: Any) -> str:
    try:
        return json.dumps(value)[:200]
    except RecursionError:
        return "[...]"
