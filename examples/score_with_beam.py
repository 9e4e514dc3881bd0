"""Scores a table of any size with an uplift export, in Apache Beam. It needs no `zoo`.

    pip install apache-beam tensorflow
    python score_with_beam.py --export=served/shop/1 --input='customers/*.parquet' --output=scored

It writes `scored-*.jsonl`, in no particular order. Any other flag goes to Beam, so that
`--runner=DataflowRunner` or `FlinkRunner` spreads the work over a cluster.
"""

import argparse
import json

import apache_beam as beam
import tensorflow as tf
from apache_beam.ml.inference.base import ModelHandler, RunInference


class ExportHandler(ModelHandler):
    """Runs the default signature on batches of rows, each of which is a dict."""

    def __init__(self, export):
        self._export = export

    def load_model(self):
        return tf.saved_model.load(self._export)

    def batch_elements_kwargs(self):
        return {"min_batch_size": 1_000, "max_batch_size": 10_000}

    def run_inference(self, batch, model, inference_args=None):
        signature = model.signatures["serving_default"]
        request = {}
        for name, spec in signature.structured_input_signature[1].items():
            # A missing value is empty text or NaN, and a date is text such as 2024-01-31.
            kind, missing = (str, "") if spec.dtype == tf.string else (float, float("nan"))
            cells = [missing if row[name] is None else kind(row[name]) for row in batch]
            request[name] = tf.constant(cells, spec.dtype)
        reply = {
            name: [x.decode() if isinstance(x, bytes) else x for x in column.numpy().tolist()]
            for name, column in signature(**request).items()
        }
        return [row | {name: reply[name][n] for name in reply} for n, row in enumerate(batch)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--export", required=True, help="One numbered version of an export.")
    parser.add_argument(
        "--input", required=True, help="Parquet files with a column for each input."
    )
    parser.add_argument("--output", required=True, help="The start of the output files' names.")
    flags, beam_flags = parser.parse_known_args()
    with beam.Pipeline(argv=beam_flags) as pipeline:
        (
            pipeline
            | beam.io.ReadFromParquet(flags.input)
            | RunInference(ExportHandler(flags.export))
            | beam.Map(json.dumps, default=str)
            | beam.io.WriteToText(flags.output, ".jsonl")
        )


if __name__ == "__main__":
    main()
