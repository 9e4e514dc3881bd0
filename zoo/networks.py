"""Importing this registers every network and layer of the zoo with Keras.

Example:
    >>> import keras
    >>> import zoo.networks
    >>> network = keras.saving.load_model("policy.keras")
"""

from zoo import layers  # noqa: F401
from zoo.core import registry
from zoo.storage.networks import RETIRED

for _name in registry.built_in_names():
    registry.find_problem(_name).load_task()
registry.import_modules(retired.module for retired in RETIRED.values())
