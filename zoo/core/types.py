"""Type names that the contracts share.

Shapes in docstrings use B for instances, R for rollouts of one instance and T for time.
"""

import os
from typing import Any, TypeAlias

Tensor: TypeAlias = Any
Nest: TypeAlias = Any
"""Tensors or arrays in any structure that `tf.nest` understands."""
Metrics: TypeAlias = dict[str, Tensor]
Json: TypeAlias = dict[str, Any]
PathLike: TypeAlias = str | os.PathLike[str]
