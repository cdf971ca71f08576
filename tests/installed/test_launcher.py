"""The package as a user gets it: installed outside the checkout. Run with `pytest tests/installed`."""

import contextlib
import json
import os
import subprocess
import sys
import urllib.request

import pytest
from front_end.server import wait_for_server
from judges import ROOT, require_tool


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([require_tool("uv"), "venv", "--python", sys.executable, folder], check=True)
    return folder


@pytest.fixture(params=["wheel", "git"])
def environment(request, venv, tmp_path):
    uv, source = require_tool("uv"), f"git+{ROOT.as_uri()}"
    if request.param == "wheel":
        subprocess.run([uv, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
        (source,) = tmp_path.glob("*.whl")
    subprocess.run([uv, "pip", "install", "--python", venv, source], check=True)
    yield venv / "bin"
    subprocess.run([uv, "pip", "uninstall", "--python", venv, "precisionlab"], check=True)


@contextlib.contextmanager
def launched(environment, home):
    """Run the command, and yield a function that fetches a page from its JupyterLab."""
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--IdentityProvider.token=test"]
    variables = os.environ | {"HOME": str(home), "JUPYTER_RUNTIME_DIR": str(home / "runtime")}
    command = [environment / "precisionlab", *options]
    with (
        (home / "server.log").open("w") as log,
        subprocess.Popen(command, cwd=home, env=variables, stderr=log) as server,
    ):
        try:
            url = wait_for_server(server, home)["url"]
            yield lambda page: urllib.request.urlopen(f"{url}{page}?token=test", timeout=60)
        finally:
            server.terminate()


def test_the_command_copies_the_lessons_and_keeps_edits(environment, tmp_path):
    lessons, shipped = tmp_path / "precisionlab-lessons", sorted(ROOT.glob("notebooks/*.ipynb"))
    lessons.mkdir()
    edited = lessons / shipped[1].name
    edited.write_text("my own work")

    with launched(environment, tmp_path) as fetch:
        assert "/lab/tree/00-start-here.ipynb" in fetch("").url
        served = [entry["name"] for entry in json.load(fetch("api/contents"))["content"]]
    assert sorted(served) == [path.name for path in shipped]
    assert edited.read_text() == "my own work"

    # The first needs the recorded reciprocals, and the second the recorded product.
    uses_data = "import precisionlab as pl; assert pl.div(33, 33, fmt='fp32', division='full') != 1; "
    uses_data += "assert pl.widgets.detective().outcome == 'ok'"
    subprocess.run([environment / "python", "-c", uses_data], cwd=tmp_path, check=True)
