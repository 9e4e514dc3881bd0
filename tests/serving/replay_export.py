"""Runs an export's signatures in graph mode, with nothing but TensorFlow, and compares the replies.

Arguments: the version's folder, and an .npz file of `signature/in/name` and `signature/out/name`.
"""

import importlib.util
import sys

import numpy as np
import tensorflow as tf

assert importlib.util.find_spec("zoo") is None
folder, arrays = sys.argv[1], np.load(sys.argv[2])
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
    for name in {key.split("/")[0] for key in arrays}:
        inputs, outputs = signatures[name].inputs, signatures[name].outputs
        feed = {tensor.name: arrays[f"{name}/in/{key}"] for key, tensor in inputs.items()}
        for key, found in session.run({k: t.name for k, t in outputs.items()}, feed).items():
            expected = arrays[f"{name}/out/{key}"]
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
            else:
                np.testing.assert_array_equal(found.astype(expected.dtype), expected)
print(tf.__version__)
