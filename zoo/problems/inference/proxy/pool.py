"""The proxy's backends: which of them are up, and which one takes the next request."""

import asyncio
import dataclasses
import logging
import time
import urllib.parse
from collections.abc import Collection

import numpy as np

from zoo.core.types import Json
from zoo.errors import UserError, require, warn_once
from zoo.problems.inference.instances import MAX_REPLICAS, block_counts
from zoo.problems.inference.proxy.options import ProxyOptions
from zoo.problems.inference.proxy.tokens import Prompt
from zoo.problems.inference.solvers import policies
from zoo.problems.inference.solvers import router as routing
from zoo.problems.inference.solvers.policies import Policy

_log = logging.getLogger(__name__)

_FALLBACK = "product"
_FIRST_REST, _LONGEST_REST, _LONGEST_SILENCE = 1.0, 30.0, 30.0  # seconds
# A prompt's length is an estimate, which may be this many times too high.
_MOST_OVERESTIMATE = 2


@dataclasses.dataclass(eq=False)
class Backend:
    url: str
    index: int
    state: np.void
    """The router's record of this backend."""
    is_draining: bool = False
    is_frozen: bool = False
    """Whether the last probe got no answer."""
    rest: float = 0.0
    """How long it was last taken out for, or 0 if it has answered since."""
    out_until: float = 0.0
    answered: float = 0.0
    """When its last successful reply began."""
    spoke: float = 0.0
    """When it last sent anything."""
    owes_since: float = 0.0
    """When it was last sent a request while it owed no first token."""

    def is_silent(self) -> bool:
        silence = time.monotonic() - max(self.spoke, self.owes_since)
        return self.is_frozen or (bool(self.state["waiting"]) and silence > _LONGEST_SILENCE)

    def is_up(self) -> bool:
        """After a failure and a rest, it gets one request at a time until it answers."""
        is_on_trial = self.rest and self.state["waiting"]
        return time.monotonic() >= self.out_until and not (is_on_trial or self.is_silent())

    def take_out(self, cause: str) -> None:
        if time.monotonic() >= self.out_until:
            self.rest = min(2 * self.rest or _FIRST_REST, _LONGEST_REST)
            self.out_until = time.monotonic() + self.rest
            _log.warning("%s is taken out for %g s: %s.", self.url, self.rest, cause)

    def describe(self) -> Json:
        is_down = self.rest or self.is_silent()
        state = "draining" if self.is_draining else "down" if is_down else "up"
        factors = {name: float(self.state[name]) for name in ("prefill_factor", "decode_factor")}
        return {
            "url": self.url,
            "state": state,
            "in_flight": int(self.state["in_flight"]),
            **factors,
        }


@dataclasses.dataclass
class Attempt:
    """A request on its way through one backend. It must end in `Pool.finish`."""

    backend: Backend
    prompt: Prompt
    slot: int
    guessed_start: asyncio.TimerHandle | None = None


class Pool:
    def __init__(self, policy: Policy, options: ProxyOptions):
        engines = options.engines(len(options.backend))
        self._policy, self._most_memory = policy, int(engines["memory"].max())
        sizes = MAX_REPLICAS, options.max_requests, self._most_memory, options.block_size
        self._router = routing.allocate(*sizes)
        self._free_slots = list(range(options.max_requests))
        self.backends: dict[str, Backend] = {}
        self.fallbacks = 0
        for url, engine in zip(options.backend, engines, strict=True):
            self.add(url, engine)

    def add(self, address: str, engine: np.void) -> None:
        url = _base_url(address)
        if (known := self.backends.get(url)) and known.is_draining:
            known.is_draining = False
            return
        require(not known, f"{url} is a backend already.")
        free = set(range(MAX_REPLICAS)) - {backend.index for backend in self.backends.values()}
        require(free, f"There can be at most {MAX_REPLICAS} backends.")
        require(
            engine["memory"] <= self._most_memory,
            f"memory can be at most {self._most_memory:,}, the largest --memory at the start.",
        )
        routing.reset(self._router, index := min(free), engine)
        self.backends[url] = Backend(url, index, self._router.replicas[index])

    def drain(self, address: str) -> None:
        """Gives a backend no more requests, and removes it once those that it has are done."""
        require((url := _base_url(address)) in self.backends, f"{url} is not a backend.")
        self.backends[url].is_draining = True
        self._tidy(self.backends[url])

    def serving(self) -> list[Backend]:
        return [backend for backend in self.backends.values() if not backend.is_draining]

    def send(self, prompt: Prompt, tried: Collection[Backend], is_last: bool) -> Attempt | None:
        """Chooses a backend that has not been tried, if there is one.

        The last attempt goes to a backend that is known to work, since those that refuse everything
        at once look idle and would otherwise get every attempt.
        """
        router, serving, now = self._router, self.serving(), time.monotonic()
        memory = router.stated["memory"].tolist()
        largest = max((memory[x.index] for x in serving), default=self._most_memory)
        if prompt.tokens > _MOST_OVERESTIMATE * largest and not prompt.is_batch:
            raise UserError(
                f"The prompt of about {prompt.tokens:,} tokens is larger than any backend's "
                f"memory, which is at most {largest:,} tokens."
            )
        tokens = min(prompt.tokens, largest)
        keys = prompt.keys[: block_counts(tokens, router.block_size)]
        prompt = prompt._replace(tokens=tokens, keys=keys)
        untried = [x for x in serving if x not in tried and tokens <= memory[x.index]]
        # If none is up, a request has nothing to lose by trying one that is down.
        if not (allowed := [x for x in untried if x.is_up()] or untried):
            return None
        if is_last:
            allowed = [max(allowed, key=lambda backend: backend.answered)]
        elif not tried:  # A backend that has rested gets its trial, whatever the scores.
            allowed = [x for x in allowed if x.rest] or allowed
        by_index = {backend.index: backend for backend in allowed}
        router.is_allowed[:] = False
        router.is_allowed[list(by_index)] = True
        routing.observe(router, tokens, prompt.keys, now)
        attempt = Attempt(by_index[self._choose()], prompt, self._free_slots.pop())
        if not attempt.backend.state["waiting"]:
            attempt.backend.owes_since = now
        routing.send(router, attempt.slot, attempt.backend.index, prompt.keys, now)
        if not prompt.is_streamed:
            delay = routing.seconds_to_first_token(router, attempt.backend.index, now)
            loop = asyncio.get_running_loop()
            attempt.guessed_start = loop.call_later(delay, self._start, attempt, False)
        return attempt

    def begin(self, attempt: Attempt) -> None:
        """Notes that a successful reply has begun."""
        backend = attempt.backend
        if backend.rest:
            _log.info("%s is back.", backend.url)
        backend.rest = backend.out_until = 0.0
        backend.answered = backend.spoke = time.monotonic()
        if attempt.prompt.is_streamed:
            self._start(attempt, True)

    def finish(self, attempt: Attempt, reply_tokens: int = 0) -> None:
        """Ends an attempt. Without `reply_tokens`, it has failed or was cancelled."""
        if attempt.guessed_start:
            attempt.guessed_start.cancel()
        if attempt.backend.is_silent():
            attempt.backend.take_out("it has gone silent")
        keys = attempt.prompt.keys
        routing.finish(self._router, attempt.slot, keys, reply_tokens, time.monotonic())
        self._free_slots.append(attempt.slot)
        self._tidy(attempt.backend)

    def _choose(self) -> int:
        index = policies.choose(self._policy, self._router)
        if index != policies.FAILED:
            return index
        warn_once(f"The model's scores are not numbers, so the rule {_FALLBACK} takes over.")
        self.fallbacks += 1
        return policies.choose(policies.RULES[_FALLBACK], self._router)

    def _start(self, attempt: Attempt, is_seen: bool) -> None:
        routing.first_token(self._router, attempt.slot, time.monotonic(), is_seen)

    def _tidy(self, backend: Backend) -> None:
        if backend.state["in_flight"]:
            return
        if backend.is_draining:
            del self.backends[backend.url]
            _log.info("%s is drained, and can be stopped.", backend.url)
        elif backend.rest:  # It has probably restarted, with an empty cache.
            routing.reset(self._router, backend.index, self._router.stated[backend.index])


def _base_url(address: str) -> str:
    """Returns a backend's address without the `/v1` that clients are usually given."""
    require("@" not in address, "A backend's address must not hold a password. Clients send keys.")
    try:
        parts = urllib.parse.urlsplit(address)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    require(
        is_valid and not set(address) & set("?#, "),
        f"'{address}' is not one backend's address, such as http://127.0.0.1:8000.",
    )
    return address.rstrip("/").removesuffix("/v1")
