"""The export's signatures."""

from collections.abc import Sequence

import numpy as np

from zoo.core.types import Json
from zoo.errors import require
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.schema import Axes, Input, Output, Signature
from zoo.problems.balancing.instances import (
    IN_FLIGHT_STATE_SIZE,
    MAX_FINISHED,
    MAX_SERVERS,
    MAX_VALUE,
    STATE_SIZE,
)

IN_FLIGHT = "in_flight"
"""The signature for a proxy, which knows only what it has sent and what has finished."""
BACKLOGS = DEFAULT_SIGNATURE
"""The signature for a client that knows each job's size and each server's backlog."""


def _amount(shape: Axes = (), too_short: str = "") -> Input:
    return Input(np.float64, shape, (0, MAX_VALUE), rule="0 or more", too_short=too_short)


def _positive(shape: Axes = (), too_short: str = "") -> Input:
    return Input(np.float64, shape, (1 / MAX_VALUE, MAX_VALUE), rule="above 0", too_short=too_short)


def _with_state(size: int, inputs: dict[str, Input]) -> Signature:
    """Adds the state that goes from each reply to the next request, and declares the outputs."""
    state, next_state = Input(np.float64, (size,)), Output(np.float64, (size,), echoes="state")
    outputs = {"server": Output(np.int32, blank=-1), "next_state": next_state}
    return Signature(inputs | {"state": state}, outputs)


_BY_SERVER, _BY_FINISHED = ("server_count",), ("finished_count",)
_FEW_BACKLOGS = "backlog or rates has fewer than server_count entries"
_FEW_SERVERS = (
    "rates or in_flight or running_estimate or running_age or waiting_estimate has fewer than "
    "server_count entries"
)
_FEW_FINISHED = "finished_estimate or finished_size has fewer than finished_count entries"

_BACKLOGS_INPUTS = {
    "server_count": Input(np.int32, within=(1, MAX_SERVERS)),
    "backlog": _amount(_BY_SERVER, _FEW_BACKLOGS),
    "rates": _positive(_BY_SERVER, _FEW_BACKLOGS),
    "size": _amount(),
}
_IN_FLIGHT_INPUTS = {
    "server_count": Input(np.int32, within=(1, MAX_SERVERS)),
    "rates": _positive(_BY_SERVER, _FEW_SERVERS),
    "in_flight": Input(
        np.int32, _BY_SERVER, (0, 2**31 - 1), rule="0 or more", too_short=_FEW_SERVERS
    ),
    "running_estimate": _amount(_BY_SERVER, _FEW_SERVERS),
    "running_age": _amount(_BY_SERVER, _FEW_SERVERS),
    "waiting_estimate": _amount(_BY_SERVER, _FEW_SERVERS),
    # A proxy that sent 0 for "unknown" would make its busy servers look idle.
    "estimate": _positive(),
    "finished_count": Input(np.int32, within=(0, MAX_FINISHED)),
    "finished_estimate": _amount(_BY_FINISHED, _FEW_FINISHED),
    "finished_size": _amount(_BY_FINISHED, _FEW_FINISHED),
}
SIGNATURES = {
    BACKLOGS: _with_state(STATE_SIZE, _BACKLOGS_INPUTS),
    IN_FLIGHT: _with_state(IN_FLIGHT_STATE_SIZE, _IN_FLIGHT_INPUTS),
}


def signatures_of(arguments: Json) -> Sequence[str]:
    """Returns the signatures that a network answers. It is trained and replayed on the first.

    A network of a user's own class may not list any, and is then shown backlogs.
    """
    names: Sequence[str] = arguments.get("signatures", [BACKLOGS])
    return names


def require_in_flight(arguments: Json, complaint: str) -> None:
    require(
        IN_FLIGHT in signatures_of(arguments),
        f"This model {complaint}. Use the shipped model, or train one with "
        "gin/balancing/default.gin.",
    )
