import pytest

import zoo
from zoo.errors import warn_once


@pytest.fixture
def solve(tmp_path):
    """Solves a file's text, or a Python object, by farthest insertion."""
    warn_once.cache_clear()

    def run(content, name="a.csv", **flags):
        if isinstance(content, str):
            (tmp_path / name).write_text(content, encoding="utf-8")
            content = tmp_path / name
        return zoo.load("routing").solve(content, **{"method": "farthest", **flags})

    return run
