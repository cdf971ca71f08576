import os

import pytest
from front_end.harness import CHROMIUM, running_lab


@pytest.fixture(scope="session")
def jupyter_lab():
    if CHROMIUM is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("The browser tests need chromium on PATH.")
    with running_lab() as lab:
        yield lab
