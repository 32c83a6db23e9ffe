"""From a failed run in Prefect's UI to our report, in a real browser."""

import pytest

from batchwright.flows.publishing import as_cell
from tests.pipeline.test_serve import Served
from tests.report.support import ODD_NAMES, assert_shown_as_text
from tests.support.commands import end_all, eventually, new_workspace
from tests.support.texts import write_texts


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = new_workspace(tmp_path_factory.mktemp("served") / "w")
    write_texts(root / "raw", dict.fromkeys(ODD_NAMES, ""))
    try:
        served = Served(root)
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

    def open_artifact(key, awaited):
        if version == "v2":
            page.goto(f"{served.ui}/v2/runs/flow-run/{served.run['id']}?tab=Artifacts")
            page.get_by_role("link").filter(has_text=key).click()
        else:
            ids = {one["key"]: one["id"] for one in served.of_run("artifacts", served.run)}
            page.goto(f"{served.ui}/artifacts/artifact/{ids[key]}")
        page.wait_for_url("**/artifacts/**")
        page.get_by_text(awaited).first.wait_for()

    open_artifact("t-rejections", "=1+1")
    assert_shown_as_text(page)
    open_artifact("t-summary", "Open the report")
    page.get_by_text("17 read, 12 accepted, 5 rejected").first.wait_for()
    assert_shown_as_text(page, [min(ODD_NAMES)])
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


@pytest.mark.parametrize("cell", ["bach/bwv_846 (2).mid", "It has 0 notes. Lower min_notes."])
def test_an_ordinary_cell_is_left_as_it_is(cell):
    assert as_cell(cell) == cell
