from pathlib import Path

import pytest


@pytest.fixture(autouse=True, scope="module")
def own_environments():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent)
        yield
