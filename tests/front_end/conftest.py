import os

import pytest
from front_end.harness import CHROMIUM, running_lab


# Playwright holds this thread's asyncio loop while it runs, so it must end before other files' tests begin.
@pytest.fixture(scope="module")
def jupyter_lab():
    if CHROMIUM is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("The browser tests need chromium on PATH.")
    with running_lab() as lab:
        yield lab
