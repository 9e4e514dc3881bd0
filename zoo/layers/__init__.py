"""Keras layers that are not tied to one problem. Each can be used and saved in any Keras model."""

from zoo.layers.attention import RelationalAttention, RelationalBlock
from zoo.layers.hierarchy import Level, PolicyStack
from zoo.layers.mlp import MLP
from zoo.layers.rotation import RotationDense

__all__ = ["MLP", "Level", "PolicyStack", "RelationalAttention", "RelationalBlock", "RotationDense"]
