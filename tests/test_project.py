"""The docs and the project's own files."""

import ast
import re
import runpy
import tomllib

import pytest
from judges import ROOT, examples

import precisionlab as pl
from precisionlab.controls.settings import FIELDS
from precisionlab.launcher import FIRST_LESSON, prepare_lessons

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.slow
@pytest.mark.sweep(every=3)
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run_and_print_what_they_say(page, capsys):
    names = {}
    # tests/installed runs the example that needs PyTorch.
    for source in (text for text in examples(page) if "import torch" not in text):
        with pl.using():
            exec(compile(source, page.name, "exec"), names)
        printed = capsys.readouterr().out
        for claim in re.findall(r"# prints (.*)", source):
            assert claim in printed


def test_links_lead_somewhere():
    for page in [*PAGES, *ROOT.glob("notebooks/*.ipynb")]:
        for target in re.findall(
            r"\]\((?!https?:|#)([\w./-]+\.(?:md|ipynb|png|py))", page.read_text("utf-8")
        ):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_api_page_covers_every_public_name_and_setting():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    names = [*pl.__all__, *pl.spirv.__all__, *pl.testing.__all__, *pl.pytorch.__all__, *FIELDS]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", page)] == []


def test_binder_and_conda_get_what_the_package_needs():
    environment = (ROOT / "environment.yml").read_text()
    assert (ROOT / "binder/environment.yml").read_text() == environment
    for requirement in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        name, lowest = requirement.split(">=")
        assert re.search(rf"- (python-)?{name}(-base)?>?={lowest}\n", environment)


LAYERS = [
    {"jax_internals"},
    {"floats"},
    {"hardware"},
    {"controls"},
    {"compute"},
    {"analysis"},
    {"programs"},
    {"pytorch"},
    {"frameworks"},
    {"course", "spirv", "testing", "launcher"},
    {"experiments", "plots", "widgets", "pytest_plugin"},
    {"__init__"},
]


def imported_parts(path):
    """The part of precisionlab that each import in a file names."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for parts in (f"{prefix}{name.name}.__init__".split(".") for name in node.names):
                if parts[0] == "precisionlab":
                    yield parts[1]


def test_imports_go_one_way():
    depth = {part: number for number, layer in enumerate(LAYERS) for part in layer}
    for path in (ROOT / "precisionlab").rglob("*.py"):
        own = path.relative_to(ROOT).parts[1].removesuffix(".py")
        assert [part for part in imported_parts(path) if part != own and depth[part] >= depth[own]] == [], (
            path
        )


def test_the_typed_keywords_are_those_of_the_settings():
    written = runpy.run_path(str(ROOT / "scripts/write_keywords.py"))["keywords"]()
    assert (ROOT / "precisionlab/controls/keywords.py").read_text("utf-8") == written, "Run the script again"


def test_a_checkout_opens_its_own_notebooks_unless_given_a_folder(tmp_path):
    assert prepare_lessons(None) == ROOT / "notebooks"
    assert (prepare_lessons(tmp_path / "mine") / FIRST_LESSON).is_file()
