"""Where the public data is."""

import os
from pathlib import Path


def public_data() -> Path:
    if "ZOO_DATA" not in os.environ:
        raise SystemExit("Set ZOO_DATA to the folder of public data; see docs/development.md.")
    return Path(os.environ["ZOO_DATA"])
