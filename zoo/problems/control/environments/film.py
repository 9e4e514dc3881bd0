"""Filming an episode, through the environment's own rendering."""

import dataclasses
import os
from pathlib import Path

import numpy as np
from PIL import Image

from zoo.core.methods import Budget, Method
from zoo.errors import require, warn_once
from zoo.files import atomic
from zoo.problems.control.environments.single import make
from zoo.problems.control.instances import Episodes

_MOST_STEPS, _MOST_PIXELS_ACROSS = 1_000, 640
# Browsers slow down a GIF whose frames are any shorter.
_SHORTEST_FRAME_MS = 20


def save_film(episodes: Episodes, method: Method, path: Path) -> None:
    """Saves a GIF of the first episode."""
    # Gymnasium draws with pygame, which would greet on standard output and look for a sound card.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    with make(episodes.options) as env:
        metadata = env.metadata
    require(
        "rgb_array" in metadata.get("render_modes", ()),
        f"{episodes.options.env} cannot be filmed. It needs 'rgb_array' among its render_modes, "
        "a render_mode argument, and a render method that returns an array of RGB pixels.",
    )
    frames: list[Image.Image] = []

    def watch(pixels: np.ndarray) -> bool:
        frame = Image.fromarray(pixels).convert("RGB")
        frame.thumbnail((_MOST_PIXELS_ACROSS, _MOST_PIXELS_ACROSS))
        frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
        if is_over := len(frames) > _MOST_STEPS + 1:
            frames.pop()
            warn_once(f"The film shows only the episode's first {_MOST_STEPS:,} steps.")
        return not is_over

    method(dataclasses.replace(episodes, seeds=episodes.seeds[:1], watch=watch), Budget())
    duration = max(1000 / (metadata.get("render_fps") or 30), _SHORTEST_FRAME_MS)
    with atomic.replacing(path) as scratch:
        frames[0].save(
            scratch, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0
        )
