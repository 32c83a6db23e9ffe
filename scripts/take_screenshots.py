"""Takes the manual's pictures of the report and the explorer, on the demo: `make screenshots`."""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from batchwright.report.server import serving_reports
from batchwright.testing import build
from batchwright.workspace.scaffold import add_demo, create_workspace

# The address, width and height of each picture.
PICTURES = {
    "explorer.png": ("change.explore?layout=grid&sort=code", 1040, 484),
    "report.png": ("change.html", 1280, 900),
}
OFFLINE = ["--disable-background-networking", "--disable-component-update"]


def take_screenshots(address: str, folder: Path) -> None:
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-headless-shell")
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE)
        for name, (path, width, height) in PICTURES.items():
            page = browser.new_page(viewport={"width": width, "height": height})
            page.goto(f"{address}/{path}", wait_until="networkidle", timeout=120_000)
            page.screenshot(path=folder / name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        add_demo(workspace := create_workspace(Path(root)))
        build(root, "change")
        with serving_reports(workspace, "127.0.0.1", 0, None) as address:
            take_screenshots(address, Path(sys.argv[1]))
