"""The Keras optimisers that gin files may name. `gin.tf` would do this, but needs Keras 2."""

import gin
import keras

Adam, AdamW, RMSprop, SGD = (
    gin.external_configurable(getattr(keras.optimizers, name), module="keras.optimizers")
    for name in ("Adam", "AdamW", "RMSprop", "SGD")
)
