"""From a failed run in Prefect's UI to our report, in a real browser."""

import json
from contextlib import contextmanager

import pytest

import batchwright as bw
from batchwright.flows.publishing import as_cell
from batchwright.store.rejections import read_rejections
from tests.pipeline.test_serve import Served
from tests.report.support import ODD_NAMES, assert_shown_as_text, said, text_of
from tests.support.commands import end_all, eventually, new_workspace
from tests.support.texts import FRAGILE, write_texts

SWAP_FOR_COPY = """awaited => {
    const live = document.body;
    if (!awaited.every(text => live.innerText.includes(text))) return false;
    live.replaceWith(live.cloneNode(true));
    return live;
}"""


@contextmanager
def held_still(page, *awaited):
    """Shows a copy of the page, taken at a moment when it shows all the awaited texts.

    Prefect blanks an artifact and draws it anew whenever more of its details arrive.
    """
    live = page.wait_for_function(SWAP_FOR_COPY, arg=list(awaited))
    yield
    live.evaluate("live => document.body.replaceWith(live)")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = new_workspace(tmp_path_factory.mktemp("served") / "w", **FRAGILE)
    write_texts(root / "raw", dict.fromkeys(ODD_NAMES, ""))
    try:
        served = Served(root)
        served.root = root
        served.run = served.start_run()
        eventually(lambda: served.runs("FAILED"))
        yield served
    finally:
        end_all(root)


@pytest.mark.parametrize(("version", "prefix"), [("v2", "/v2"), ("v1", "")])
def test_a_failed_run_leads_to_its_report_with_odd_names_as_text(visit, served, version, prefix):
    page = (tab := visit(served.ui, served.reports)).page
    page.context.add_cookies([{"name": "prefect_ui_version", "value": version, "url": served.ui}])
    page.goto(served.ui + prefix)
    page.locator("input").first.fill(":".join(served.password))
    page.keyboard.press("Enter")
    page.wait_for_url("**/dashboard*")

    def open_artifact(key):
        if version == "v2":
            page.goto(f"{served.ui}/v2/runs/flow-run/{served.run['id']}?tab=Artifacts")
            page.get_by_role("link").filter(has_text=key).click()
        else:
            ids = {one["key"]: one["id"] for one in served.of_run("artifacts", served.run)}
            page.goto(f"{served.ui}/artifacts/artifact/{ids[key]}")
        page.wait_for_url("**/artifacts/**")

    # A cell does not wrap, so the remedy stands above the table too.
    remedy = "too_short: Remove it, or lower min_characters (1)."
    open_artifact("t-rejections")
    with held_still(page, "=1+1", remedy):
        assert_shown_as_text(page, [name.replace("`", "'") for name in ODD_NAMES])
        assert "`" not in page.locator("table").first.inner_text()
        box = page.get_by_text(remedy).first.bounding_box()
        assert box["x"] + box["width"] <= page.viewport_size["width"]
    open_artifact("t-summary")
    # The run's name comes with the last details, so no redrawing swallows the click below.
    with held_still(
        page, served.run["name"], "Open the report", "17 read, 12 accepted, 5 rejected"
    ):
        assert_shown_as_text(page)
        message = read_rejections(served.root / "data/built/t")[0]["message"]
        whole = page.get_by_role("listitem").filter(has_text=message).first
        assert whole.evaluate("item => item.scrollWidth <= item.clientWidth")
        listed = page.get_by_role("listitem").filter(has_text=ODD_NAMES[3])
        sample = listed.get_by_role("link", name="Open it").get_attribute("href")
    assert message in page.request.get(sample).text()
    assert not [fault for fault in tab.faults if fault.startswith("dialog")]

    link = page.get_by_role("link", name="Open the report")
    if link.get_attribute("target") == "_blank":
        with page.context.expect_page() as opened:
            link.click()
        page.close()
        page = opened.value
    else:
        link.click()
    page.wait_for_url(f"{served.reports}/t.html")
    tab.faults.clear()  # What came before was Prefect's.
    page.reload()
    assert "Validation failed" in page.text_content("#verdict")
    page.fill("#search", "javascript")
    assert page.locator("#findings li:visible .id").all_text_contents() == [ODD_NAMES[2]]
    assert_shown_as_text(page)
    page.get_by_role("link", name="Data Docs").click()
    page.wait_for_url("**/t.data-docs.html")
    assert_shown_as_text(page)
    assert tab.faults == []


def test_the_next_run_says_what_changed_and_renews_the_table(served):
    for name in ODD_NAMES:
        (served.root / "raw" / name).write_text(f"Mended {name}")
    run = served.start_run()
    eventually(lambda: served.runs("COMPLETED"))
    artifacts = {one["key"]: one for one in served.of_run("artifacts", run)}
    assert json.loads(artifacts["t-rejections"]["data"]) == []
    assert artifacts["t-rejections"]["description"] == "No sample of t is rejected"
    summary = artifacts["t-summary"]["data"].replace("\\", "")
    assert "Since the previous build:** 5 changed, 5 newly accepted." in summary
    log = "\n".join(one["message"] for one in served.of_run("logs", served.run))
    assert "17 read, 12 accepted, 5 rejected" in log and f"{served.reports}/t.html" in log
    assert "Traceback" not in log


def test_a_run_that_is_cancelled_during_validation_leaves_no_page_that_passes(visit, served):
    root, (user, password) = served.root, served.password
    page = visit(served.reports, http_credentials={"username": user, "password": password}).page
    page.goto(f"{served.reports}/t.html")
    assert "Ready to train" in said(page, "#verdict")
    write_texts(root / "raw", {"blocked.txt": "Blocked"})
    (root / "raw.block").touch()
    run = served.start_run()
    eventually(lambda: "blocked" in (root / "raw.log").read_text())
    served.post(f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})  # As Cancel does.
    eventually(lambda: served.runs("CANCELLED"))
    with pytest.raises(bw.BatchwrightError, match="not fully built"):
        bw.open_dataset("t", "train", root)
    as_file = text_of(root / ".batchwright/reports/t.html", "verdict")
    page.reload()
    for verdict in (as_file, said(page, "#verdict")):
        assert verdict.startswith("Not validated") and "does not open for training" in verdict
    page.goto(served.reports)
    assert "0 of 1 dataset ready" in said(page)


@pytest.mark.parametrize(
    "cell", ["bach/bwv_846 (2).mid", "It has 0 notes. Lower min_notes.", "a [live].mid"]
)
def test_an_ordinary_cell_is_left_as_it_is(cell):
    assert as_cell(cell) == cell
