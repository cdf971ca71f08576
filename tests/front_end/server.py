"""Wait for a Jupyter server whose runtime folder and log are in `folder`."""

import contextlib
import json
import subprocess
import time
import urllib.request
from pathlib import Path


def wait_for_server(process: subprocess.Popen, folder: Path) -> dict:
    """What the server wrote down about itself, its address included, once it answers there."""
    deadline = time.monotonic() + 300
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError, json.JSONDecodeError):
            server = json.loads((folder / "runtime" / f"jpserver-{process.pid}.json").read_text())
            urllib.request.urlopen(f"{server['url']}api", timeout=60).close()
            return server
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{(folder / 'server.log').read_text()}")
