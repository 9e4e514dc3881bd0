"""The lengths and prefixes of OpenAI requests and replies, estimated without a tokenizer."""

import array
import contextlib
import hashlib
import json
import re
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from zoo.errors import UserError, require
from zoo.problems.inference.solvers import cache

PROMPT_FIELDS = {
    "/v1/chat/completions": "messages",
    "/v1/completions": "prompt",
    "/v1/embeddings": "input",
    "/v1/responses": "input",
}
_BYTES_PER_TOKEN, _MEDIA_TOKENS = 4, 1000
_MEDIA = {"image_url", "video_url", "audio_url", "input_audio", "file", "file_data"}
_USAGE = re.compile(rb'"(?:completion|output)_tokens":\s*(\d{1,7})')
_TAIL_BYTES = 2048
# With a secret key, nobody can test a guess at the text against the hashes in a log.
_SECRET = secrets.token_bytes(32)


class Prompt(NamedTuple):
    tokens: int
    keys: np.ndarray
    """One for each block, as from `cache.chain`."""
    is_streamed: bool
    is_batch: bool
    """Whether it is several prompts, which need not fit into memory together."""


def read_prompt(route: str, body: bytes, block_size: int) -> Prompt:
    """Describes the body of a request to one of `PROMPT_FIELDS`, or raises `UserError`."""
    field = PROMPT_FIELDS[route]
    try:
        request = json.loads(body)
        require(isinstance(request, dict), "The request must be a JSON object.")
        # Chat templates put the tools and the instructions first.
        text = b"".join(_pieces([request.get(x) for x in ("tools", "instructions", field)])) or b" "
    except json.JSONDecodeError as error:
        raise UserError(f"The request is not valid JSON: {error}.") from None
    except UserError:
        raise
    except (ValueError, RecursionError):
        raise UserError(
            "The request is not valid JSON in UTF-8, or is nested too deeply."
        ) from None
    kinds = list if field == "messages" else list | str
    require(isinstance(request.get(field), kinds), f"The request has no valid '{field}'.")
    require(
        not request.get("previous_response_id"),
        "previous_response_id is not supported, because only one backend knows that response. "
        "Send the whole conversation in 'input'.",
    )
    # Engines keep the caches of different adapters and tenants apart.
    text_of_scope = repr([request.get("model"), request.get("cache_salt")]).encode()
    scope = hashlib.blake2b(text_of_scope, key=_SECRET).digest()
    step = block_size * _BYTES_PER_TOKEN
    blocks = (text[start : start + step] for start in range(0, len(text), step))
    digests = (hashlib.blake2b(block, digest_size=8, key=scope).digest() for block in blocks)
    keys = np.frombuffer(bytearray().join(digests), np.int64)
    cache.chain(keys, np.array([len(keys)]))
    given = request[field]
    is_batch = isinstance(given, list) and len(given) > 1 and isinstance(given[0], str | list)
    return Prompt(-(-len(text) // _BYTES_PER_TOKEN), keys, request.get("stream") is True, is_batch)


def _pieces(part: Any) -> Iterator[bytes]:
    """Yields what a part of a request adds to the prompt, at four bytes for each token."""
    if isinstance(part, str):
        yield part.encode(errors="replace")
    elif isinstance(part, dict):
        for key, value in part.items():
            if key in _MEDIA:
                digest = hashlib.blake2b(repr(value).encode(), digest_size=_BYTES_PER_TOKEN)
                yield digest.digest() * _MEDIA_TOKENS
            else:
                yield from _pieces(value)
    elif isinstance(part, list):
        with contextlib.suppress(TypeError, OverflowError):
            yield array.array("I", part).tobytes()  # A prompt may be given as token ids.
            return
        for item in part:
            yield from _pieces(item)


class ReplyLength:
    """Counts a reply's tokens as it passes: by its `usage`, else its events, else its size."""

    def __init__(self) -> None:
        self._events, self._bytes, self._tail = 0, 0, b""

    def add(self, chunk: bytes) -> None:
        self._events += chunk.count(b'data: {"')
        self._bytes += len(chunk)
        self._tail = (self._tail + chunk)[-_TAIL_BYTES:]

    def tokens(self) -> int:
        stated = _USAGE.findall(self._tail)
        if not stated and b'"prompt_tokens"' in self._tail:
            return 1  # An embedding has no tokens of its own.
        return max(
            int(stated[-1]) if stated else self._events or self._bytes // _BYTES_PER_TOKEN, 1
        )

    def has_last_event(self) -> bool:
        return self._tail.rstrip().endswith(b"data: [DONE]")
