"""The flags, which describe the device, the server and the links between them."""

import dataclasses
import functools
import os
from typing import Any

import numpy as np

from zoo.core.file_options import TableOptions
from zoo.core.options import NumberList, ignore_option, option
from zoo.errors import require, require_choice, require_number
from zoo.problems.offloading.graphs import MAX_BYTES, SIDES

RATE_RANGE = (1e-6, 1e15)
MAX_RTT_MS = 1e9
MAX_RATES = 100
RULE_SETS = ("strict", "published")
"""The papers' rule sets."""
DATAFLOW = "dataflow"
ALL_RULES = (DATAFLOW, *RULE_SETS)
RATES = ("uplink_mbps", "downlink_mbps", "device_speed", "server_speed")


@dataclasses.dataclass(frozen=True)
class Platform(TableOptions):
    """The speeds of the device, the server and the links between them, and the objective."""

    uplink_mbps: Any = option(
        7.0,
        "Upload rate, in 2^20 bits a second. With several, as in 5,20,100, solve plans for each.",
        kind=NumberList,
    )
    downlink_mbps: float = option(7.0, "Download rate, in 2^20 bits a second.")
    device_speed: float = option(1.0, "The device's speed, in MiB of task size per second.")
    server_speed: float = option(
        10.0,
        "The server's speed, in MiB of task size per second. If tasks give their seconds "
        "instead of a size, only the ratio to --device_speed counts.",
    )
    rules: str | None = option(
        None,
        "How a plan is timed. Under dataflow, the default if tasks give seconds, data crosses "
        "the link only when it must. Under strict, the default if they give a size, every "
        "offloaded task is uploaded and downloaded. published is strict with the shortcuts of "
        "the MRLCO paper's simulator.",
        kind=str,
        marked=True,
    )
    energy_weight: float = option(
        0.0, "How much energy counts, from 0 (only latency) to 1 (only energy)."
    )
    rtt_ms: float = option(0.0, "The round-trip delay in milliseconds, under the dataflow rules.")
    frame_rate: float | None = option(
        None,
        "For solve: the frames a second that the plan must sustain, when frames overlap.",
        kind=float,
        stored=False,
    )
    link_trace: str | None = option(
        None,
        "For evaluate: a table of measured rates to replay, with a column uplink_mbps.",
        kind=str,
        stored=False,
    )
    ignore: Any = ignore_option()
    device_gflops: float | None = option(
        None, "For a model: the device's speed, in 10^9 operations a second.", kind=float
    )
    server_gflops: float | None = option(
        None, "For a model: the server's speed, in 10^9 operations a second.", kind=float
    )
    input_bytes: float | None = option(
        None, "For a model: its input's size as it is sent, such as a JPEG's.", kind=float
    )
    layer_times: str | None = option(
        None,
        "For a model: a table of measured times, with layer, seconds and server_seconds.",
        kind=str,
        stored=False,
    )
    profile: str | None = option(
        None,
        "For solve: measure a model's layers on this machine, plan with those times, and save "
        "them in this table for --layer_times.",
        kind=str,
        stored=False,
    )
    profile_side: str | None = option(
        None,
        "The side that this machine is for --profile: device, the default, or server.",
        kind=str,
        stored=False,
    )
    split: str | None = option(
        None, "For solve: write a model's two halves into this new folder.", kind=str, stored=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < len(self.uplinks) <= MAX_RATES, f"Give from 1 to {MAX_RATES} uplink rates.")
        for rate in self.uplinks:
            require_number("uplink_mbps", rate, *RATE_RANGE)
        if len(self.uplinks) == 1:
            object.__setattr__(self, "uplink_mbps", self.uplinks[0])
        for name in RATES[1:]:
            require_number(name, getattr(self, name), *RATE_RANGE)
        for name in ("frame_rate", "device_gflops", "server_gflops"):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name), *RATE_RANGE)
        if self.input_bytes is not None:
            require_number("input_bytes", self.input_bytes, 0, MAX_BYTES)
        require_number("energy_weight", self.energy_weight, 0, 1)
        require_number("rtt_ms", self.rtt_ms, 0, MAX_RTT_MS)
        if self.rules is not None:
            require_choice("rules", self.rules, ALL_RULES)
        if self.profile_side is not None:
            require_choice("profile_side", self.profile_side, SIDES)
            require(self.profile is not None, "--profile_side needs --profile=FILE.csv.")
        for name in ("layer_times", "profile", "split"):
            path = getattr(self, name)
            is_path = isinstance(path, str | os.PathLike) and path != ""
            require(path is None or is_path, f"--{name} needs a path, not {path!r}.")

    @property
    def uplinks(self) -> list[float]:
        is_list = isinstance(self.uplink_mbps, list | tuple | range | np.ndarray)
        return np.array(self.uplink_mbps, object).tolist() if is_list else [self.uplink_mbps]

    def refuse_flags_of_solve(self) -> None:
        require(len(self.uplinks) == 1, "Only solve takes several uplink rates. Give one.")
        for flag in ("frame_rate", "profile", "split"):
            require(getattr(self, flag) is None, f"Only solve takes --{flag}.")

    def claim(self, flag: str) -> None:
        """Reserves the place that a flag names for one input. A command's inputs share `self`."""
        require(flag not in self._claimed, f"--{flag} takes one model at a time. Give one input.")
        self._claimed.add(flag)

    @functools.cached_property
    def _claimed(self) -> set[str]:
        return set()


PLATFORM_FLAGS = (*RATES, "rules", "energy_weight", "rtt_ms", "frame_rate")
MODEL_FLAGS = ("device_gflops", "server_gflops", "input_bytes", "layer_times")
