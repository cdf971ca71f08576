"""The `precisionlab` command."""

import argparse
import shutil
from pathlib import Path

_PACKAGE = Path(__file__).parent
FIRST_LESSON = "00-start-here.ipynb"


def prepare_lessons(folder: Path | None) -> Path:
    """The folder to open, with any lesson that it lacks copied in. Existing files are never touched."""
    is_installed = (_PACKAGE / "notebooks").is_dir()
    source = (_PACKAGE if is_installed else _PACKAGE.parent) / "notebooks"
    if folder is None and not is_installed:
        return source
    folder = (folder or Path("precisionlab-lessons")).expanduser().resolve()
    for lesson in source.rglob("*"):
        copy = folder / lesson.relative_to(source)
        if lesson.is_file() and not (copy.exists() or copy.is_symlink()):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(lesson, copy)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="precisionlab",
        description="Open the course in JupyterLab. Other arguments, such as --port=9000, are passed on.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--folder",
        type=Path,
        help="your copy of the lessons (default: ./precisionlab-lessons, or a checkout's notebooks)",
    )
    options, lab_arguments = parser.parse_known_args()
    try:
        folder = prepare_lessons(options.folder)
    except OSError as error:
        parser.error(f"cannot copy the lessons ({error}). Name a folder that you can write to with --folder.")
    print(f"Your lessons are in {folder}", flush=True)

    from jupyterlab.labapp import LabApp  # slow to load, and not needed for --help

    start = [f"--ServerApp.root_dir={folder}", f"--LabApp.default_url=/lab/tree/{FIRST_LESSON}"]
    LabApp.launch_instance(argv=[*start, *lab_arguments])
