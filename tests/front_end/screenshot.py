"""Run a notebook in JupyterLab and photograph all of it.

python tests/front_end/screenshot.py 00 /tmp/shots --dark
"""

import argparse
import sys
from pathlib import Path

from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from front_end.harness import NOTEBOOKS, running_lab

PAGE_HEIGHT = 1400  # a whole lesson in one picture is too small to read


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", help="the start of a notebook's name")
    parser.add_argument("folder", type=Path, help="where to put the whole page, its slices and each panel")
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--width", type=int, default=1280)
    arguments = parser.parse_args()
    path = next((path for path in NOTEBOOKS if path.name.startswith(arguments.name)), None)
    if path is None:
        sys.exit(f"No notebook's name starts with {arguments.name!r}.")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    stem = arguments.folder / f"{path.stem}-{'dark' if arguments.dark else 'light'}"

    with running_lab() as lab, lab.open(path, (arguments.width, 768), arguments.dark) as notebook:
        for error in notebook.run_all():
            print(f"A cell raised {error}")
        cells = notebook.page.locator(".jp-Notebook .jp-Cell")
        top, last = cells.first.bounding_box()["y"], cells.last.bounding_box()
        height = round(last["y"] + last["height"] - top) + 200
        notebook.page.set_viewport_size({"width": arguments.width, "height": height})
        cells.first.scroll_into_view_if_needed()
        notebook.page.locator(".jp-Notebook").screenshot(path=f"{stem}.png")
        for number, panel in enumerate(notebook.panels, 1):
            panel.element.screenshot(path=f"{stem}-panel-{number}.png")

    whole = Image.open(f"{stem}.png")
    for number, start in enumerate(range(0, whole.height, PAGE_HEIGHT), 1):
        page = whole.crop((0, start, whole.width, min(start + PAGE_HEIGHT, whole.height)))
        page.save(f"{stem}-page-{number}.png")
    print(*sorted(arguments.folder.glob(f"{stem.name}*.png")), sep="\n")


if __name__ == "__main__":
    main()
