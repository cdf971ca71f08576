"""The boundaries inside the package. docs/architecture.md draws them."""

import ast
import graphlib
import re

import pytest
from judges import ROOT

import precisionlab as pl

PACKAGE = ROOT / "precisionlab"
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
}
FRONT_DOOR = "precisionlab"

CORE = ["locations", "messages", "floats", "hardware", "controls", "compute", "analysis"]
SHARED = ["programs.device", "programs.request", "programs.report"]
TOOLS = [*SHARED, "programs.jax", "pytorch", "frameworks", "diagnosis", "spirv", "testing"]
LESSONS = sorted(f"course.{path.name}" for path in PACKAGE.glob("course/lesson*"))
COURSE = ["course.kit", "course.figures", *LESSONS, "course.lab", "course.explorer", "course.rehearsal"]
# Each part may import those before it.
PARTS = [*CORE, *TOOLS, *COURSE, "plots", "widgets", "experiments", "launcher", "pytest_plugin"]


def part_of(module):
    """None for the packages that only hold parts."""
    return next((part for part in PARTS if f"{module}.".startswith(f"precisionlab.{part}.")), None)


def imports_in(source):
    """The modules of ours that it names: in a statement at any depth, or in a string, as for `importlib`."""
    tree, names = ast.parse(source), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import"
            members = (f"{node.module}.{each.name}" for each in node.names)
            names += [name if name in FILES else node.module for name in members]
        elif isinstance(node, ast.Constant) and re.fullmatch(r"precisionlab(\.\w+)+", str(node.value)):
            names.append(node.value)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "pl":
            names.append(f"precisionlab.{node.attr}")
    return {name for name in names if name in FILES}


def source_of(module):
    return FILES[module].read_text("utf-8")


IMPORTS = {module: imports_in(source_of(module)) - {module} for module in FILES}


def modules_in(*parts):
    return [module for module in FILES if part_of(module) in parts]


@pytest.mark.parametrize(
    "source",
    [
        "def draw():\n    from precisionlab import plots",
        "import precisionlab.plots",
        "importlib.import_module('precisionlab.plots')",
        "pl.plots.OrderPlot()",
    ],
)
def test_an_import_is_seen_however_it_is_made(source):
    assert "precisionlab.plots" in imports_in(source)


def test_every_file_belongs_to_a_part():
    assert {module for module in FILES if not part_of(module)} == {
        FRONT_DOOR,
        "precisionlab.programs",
        "precisionlab.course",
    }


def test_imports_go_one_way():
    upward = [
        (module, imported)
        for module in modules_in(*PARTS)
        for imported in IMPORTS[module] - {FRONT_DOOR}
        if PARTS.index(part_of(imported)) > PARTS.index(part_of(module))
    ]
    # The kit starts the rehearsal as a process of its own, and imports nothing of it.
    assert upward == [("precisionlab.course.kit.compilations", "precisionlab.course.rehearsal")]


def test_only_the_front_doors_load_a_module_by_a_computed_name():
    loaders = {
        module for module in FILES if re.search(r"import_module|__import__|sys\.modules\[", source_of(module))
    }
    assert loaders == {FRONT_DOOR, "precisionlab.pytorch"}
    assert [module for module in modules_in(*CORE, *TOOLS) if FRONT_DOOR in IMPORTS[module]] == []


def test_the_core_has_no_circle_of_imports():
    core = modules_in(*CORE)
    assert sorted(graphlib.TopologicalSorter({x: IMPORTS[x] for x in core}).static_order()) == sorted(core)


def test_the_core_is_small():
    assert sum(len(source_of(module).splitlines()) for module in modules_in(*CORE)) < 8500


def test_pytorch_imports_only_what_both_frameworks_share():
    imported = {part_of(each) for module in modules_in("pytorch") for each in IMPORTS[module]}
    assert imported - {*CORE, "pytorch"} == set(SHARED)


def test_one_module_holds_pytorchs_private_names():
    def private_names(source):
        tree = ast.parse(source)
        ours = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
        ours |= {"_replace", "_scaled_mm"}  # a named tuple's method, and an operator
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in (
                "self",
                "sys",
                "contextlib",
            ):
                yield from {node.attr} - ours if re.match(r"_[^_]", node.attr) else ()
            elif isinstance(node, ast.Import | ast.ImportFrom):
                yield from re.findall(r"\btorch\b.*?\b(_\w+)", ast.unparse(node))

    users = [module for module in modules_in("pytorch") if any(private_names(source_of(module)))]
    assert users == ["precisionlab.pytorch.torch_internals"]


def test_the_course_takes_public_names_from_the_front_door():
    by_the_back = [
        (module, each.name)
        for module in modules_in(*COURSE)
        for node in ast.walk(ast.parse(source_of(module)))
        if isinstance(node, ast.ImportFrom) and part_of(node.module) in (*CORE, *TOOLS)
        for each in node.names
        if each.name in pl.__all__
    ]
    assert by_the_back == []


def test_each_notebook_names_the_folder_of_its_code():
    notebooks = sorted(ROOT.glob("notebooks/*.ipynb"))[1:]
    for notebook, lesson in zip(notebooks, LESSONS, strict=True):
        assert lesson.startswith(f"course.lesson{notebook.name[:2]}_")
        assert f"precisionlab/{lesson.replace('.', '/')}" in notebook.read_text("utf-8")
