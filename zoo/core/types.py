"""Type aliases that the interfaces in `zoo.core` share.

Shapes in docstrings use B for instances, R for rollouts of one instance and T for time steps.
"""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

Tensor: TypeAlias = Any
Nest: TypeAlias = Any
"""Tensors or arrays in any structure that `tf.nest` understands."""
Shape: TypeAlias = tuple[int | None, ...]
Metrics: TypeAlias = dict[str, Tensor]
Json: TypeAlias = dict[str, Any]
PathLike: TypeAlias = str | os.PathLike[str]
Arrays: TypeAlias = Mapping[str, np.ndarray]
"""A request or a reply: named arrays with one row per case."""
