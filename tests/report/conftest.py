import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from batchwright.report.site import write_reports
from batchwright.testing import build
from batchwright.workspace import Workspace
from tests.cli.conftest import cli  # noqa: F401
from tests.report.support import ODD_NAMES, Visit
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
def browser():
    if not (path := shutil.which("chromium")):
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("needs Chromium on PATH: scripts/install_chromium.sh installs it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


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
