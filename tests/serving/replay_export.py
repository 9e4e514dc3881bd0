"""Runs exports' signatures in graph mode, with nothing but TensorFlow, and compares the replies.

Each line of input is a JSON list of a version's folder, and an .npz file of `signature/in/name` and
`signature/out/name`. Each line of output is TensorFlow's version, or else what went wrong.
"""

import importlib.util
import json
import sys

import numpy as np
import tensorflow as tf


def replay(folder, arrays):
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


assert importlib.util.find_spec("zoo") is None
for line in sys.stdin:
    folder, file = json.loads(line)
    try:
        replay(folder, np.load(file))
        print(tf.__version__, flush=True)
    except Exception as error:
        print(repr(str(error)), flush=True)
