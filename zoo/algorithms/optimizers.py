"""Registers Keras optimisers with gin. `gin.tf` would do the same, but it needs Keras 2."""

import gin
import keras

Adam, AdamW, RMSprop, SGD = (
    gin.external_configurable(getattr(keras.optimizers, name), module="keras.optimizers")
    for name in ("Adam", "AdamW", "RMSprop", "SGD")
)
