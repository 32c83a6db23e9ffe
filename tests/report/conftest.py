import os
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from batchwright.report.server import serving_reports
from batchwright.report.site import write_reports
from batchwright.testing import build
from batchwright.workspace import Workspace
from batchwright.workspace.scaffold import add_demo, create_workspace
from tests.cli.conftest import cli  # noqa: F401
from tests.report.support import ODD_NAMES, Server, Visit
from tests.support.texts import TEXT, write_texts


@pytest.fixture(scope="package")
def odd(tmp_path_factory):
    """A workspace whose dataset `t` has markup in ids, text, metadata and settings."""
    root = tmp_path_factory.mktemp("odd")
    rejected = dict.fromkeys(ODD_NAMES, "") | {"latin.txt": b"\xe9"}
    copies = {f"copies/{n}.txt": "The same" for n in range(8)}
    texts = {f"{n}.txt": f"{' '.join(ODD_NAMES)} \x1b[31m{'!' * n}" for n in range(30)}
    write_texts(root / "raw", rejected | copies | texts)
    labels = ("<b>common</b>", "=rare")
    rows = [f"{name},{labels[n % 5 == 0]}" for n, name in enumerate([*texts, *copies])]
    (root / "labels.csv").write_text("\n".join(["id,<i>label</i>", *rows]))
    own = [
        {
            "type": "expect_column_values_to_be_in_set",
            "kwargs": {"column": "<i>label</i>", "value_set": ["=rare", ODD_NAMES[0]]},
            "severity": "warn",
            "code": ODD_NAMES[1],
        },
        {
            "type": "expect_column_mean_to_be_between",
            "kwargs": {"column": "characters", "min_value": 3},
        },
    ]
    settings = {
        "validate": {"max_rejected": 0.5, "expectations": own},
        "metadata": {"file": "labels.csv"},
        "weights": {"method": "balanced", "column": "<i>label</i>"},
        "split": {"valid": 0},
    }
    workspace = Workspace(build(root, "t", **TEXT, **settings))
    write_reports(workspace, ["t"], workspace.reports)
    return workspace


@pytest.fixture(scope="package")
def demo(tmp_path_factory):
    """A workspace with the demo of each kind, and their reports."""
    workspace = create_workspace(tmp_path_factory.mktemp("demo"))
    for name in (names := add_demo(workspace)):
        build(workspace.root, name)
    write_reports(workspace, names, workspace.reports)
    return workspace


@pytest.fixture(scope="package")
def plain(tmp_path_factory):
    """A workspace whose dataset `t` has 12 good texts, and its report."""
    root = tmp_path_factory.mktemp("plain")
    write_texts(root / "raw", 12)
    workspace = Workspace(build(root, "t", **TEXT))
    write_reports(workspace, ["t"], workspace.reports)
    return workspace


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """One server for all tests, since its workers take seconds to import their libraries."""
    # DuckDB takes paths for patterns and for Hive partitions, and SQL ends text at a quote.
    root = tmp_path_factory.mktemp("served") / "it's [a] id=1"
    root.mkdir()
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("BATCHWRIGHT_WORKERS", "1")
        url = stack.enter_context(serving_reports(Workspace(root), "127.0.0.1", 0, None))
        patch.undo()
        yield Server(root, url)


@pytest.fixture
def serve(server, visit):
    """Serves a copy of a workspace, and opens a tab that must meet no error."""
    tabs = []

    def serve_copy(workspace, **options):
        server.hold(workspace)
        tabs.append(visit(server.url, base_url=server.url, **options))
        return tabs[-1].page

    yield serve_copy
    faults = [fault for tab in tabs for fault in tab.faults]
    assert [fault for fault in faults if "responded with a status of 4" not in fault] == []


@pytest.fixture(scope="package")
def browser():
    if not (path := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("needs Chromium on PATH: scripts/install_chromium.sh installs it")
    with sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=path, args=offline)


@pytest.fixture
def visit(browser):
    """Opens a tab that may reach only the given addresses."""
    visits = []

    def open_tab(*allowed, **options):
        visits.append(Visit(browser.new_context(**options), allowed))
        return visits[-1]

    yield open_tab
    for one in visits:
        one.page.context.close()
