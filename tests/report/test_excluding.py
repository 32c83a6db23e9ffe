"""The explorer's one write."""

import re
import zipfile
from urllib.parse import urlencode

import pytest

import batchwright as bw
from batchwright.errors import BatchwrightError, UsageError
from batchwright.report.explorer.excluding import exclude, include, undo
from batchwright.report.links import sample_url, samples_url
from batchwright.settings import Exclude
from batchwright.testing import build, configure
from batchwright.validation.exclusion import Exclusions
from batchwright.workspace import Workspace
from batchwright.workspace.params import dataset_entries
from tests.report.support import ODD_NAMES, ask, follow, said, shown_ids
from tests.support.texts import TEXT, write_texts

PARAMS = "# Ours\ndatasets:\n  t:\n    kind: text  # Plain\n    source: raw\n"


def excluded(root):
    table = bw.sample_table("t", build(root, "t", "validate"))
    return table["id"][table["code"] == "excluded"].tolist()


def test_a_sample_is_excluded_and_undoing_it_leaves_no_trace(serve, plain, server):
    (page := serve(plain)).goto(sample_url("t", "003.txt"))
    params, file = (server.root / "params.yaml").read_bytes(), server.root / "t.exclude.txt"
    follow(page.get_by_role("button", name="Exclude"))
    assert page.text_content("h1") == "003.txt" and "to be excluded" in said(page, "#badges")
    assert "A run is due" in said(page, "#status") and file.read_text() == "003.txt\n"
    assert dataset_entries(Workspace(server.root))["t"]["exclude"] == {"file": "t.exclude.txt"}
    assert "A run is due" in ask(server.url, "/t.html").text

    follow(page.get_by_role("button", name="Undo"))
    assert not page.locator("#status, #edit").count() and not file.exists()
    assert (server.root / "params.yaml").read_bytes() == params


def test_all_that_a_filter_shows_is_excluded_by_the_next_run_and_can_come_back(serve, odd, server):
    (page := serve(odd)).goto("t.explore")
    assert not page.get_by_role("button", name="Exclude").count()
    page.goto(samples_url("t", code="too_short"))
    follow(page.get_by_role("button", name="Exclude these 5"))
    assert "5 ids were written to t.exclude.txt" in said(page, "#edit")
    assert excluded(server.root) == sorted(ODD_NAMES)

    page.goto(sample_url("t", ODD_NAMES[0]))
    assert "A run is due" not in said(page)
    follow(page.get_by_role("button", name="Include again"))
    assert "A run is due" in said(page, "#status")
    assert excluded(server.root) == sorted(ODD_NAMES[1:])
    page.goto(samples_url("t", code="excluded"))
    assert shown_ids(page) == sorted(ODD_NAMES[1:])
    follow(page.get_by_role("button", name="Include these 4 again"))
    assert excluded(server.root) == []


def test_a_page_from_before_a_rebuild_excludes_nothing(serve, plain, server):
    (page := serve(plain)).goto(sample_url("t", "003.txt"))
    write_texts(server.root / "raw", {"0.txt": "It shifts every row."})
    build(server.root, "t", "validate")
    follow(page.get_by_role("button", name="Exclude"))
    assert "nothing was changed" in said(page) and not (server.root / "t.exclude.txt").exists()


def test_only_our_own_form_may_write(server, plain):
    server.hold(plain)
    page = ask(server.url, "/t.sample?id=003.txt").text
    form = dict(re.findall(r'name="(token|build|row)" value="([^"]*)"', page))

    def post(fields, **headers):
        return ask(server.url, "/t.exclude", "POST", urlencode(fields), **headers)

    assert post({**form, "token": ""}).status == post({**form, "token": "é"}).status == 403
    assert post(form, **{"Sec-Fetch-Site": "same-site"}).status == 403
    assert ask(server.url, f"/t.exclude?{urlencode(form)}").status in (404, 405)
    assert post({key: form[key] for key in ("token", "build")}).status == 400
    assert not (server.root / "t.exclude.txt").exists()
    answer = post({**form, "back": "//other.test/"}, **{"Sec-Fetch-Site": "same-origin"})
    assert answer.getheader("Location") == "t.explore" and (server.root / "t.exclude.txt").exists()


def test_a_copy_of_our_form_on_another_page_is_refused(serve, plain, server, tmp_path):
    (page := serve(plain)).goto(sample_url("t", "003.txt"))
    form = page.locator(".toolbar form").evaluate("f => (f.action = f.action, f.outerHTML)")
    (tmp_path / "other.html").write_text(form)
    page.goto((tmp_path / "other.html").as_uri())
    follow(page.get_by_role("button"))
    assert "Only the explorer's own pages" in said(page)
    assert not (server.root / "t.exclude.txt").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_the_user_keeps_its_lines_and_its_encoding(tmp_path, encoding):
    workspace = Workspace(configure(tmp_path, "t", **TEXT, exclude={"file": "mine.txt"}))
    (file := tmp_path / "mine.txt").write_bytes(before := '"a,b"\r\né'.encode(encoding))
    awkward = ['"quoted"', "x", "a,b", "e\u0301"]
    edit = exclude(workspace, "t", awkward)
    assert edit.ids == awkward[:2] and file.read_bytes().startswith(before)
    assert all(map(Exclusions(Exclude(), file.read_bytes()).why, awkward))
    undo(workspace, "t", edit)
    assert file.read_bytes() == before

    edit = exclude(workspace, "t", ["x"])
    include(workspace, "t", ["a,b"])
    undo(workspace, "t", edit)  # The later edit stays.
    assert file.read_bytes() == "é\r\n".encode(encoding)


def test_params_keep_their_comments_and_no_file_of_the_user_is_taken(tmp_path):
    write_texts(tmp_path, {"params.yaml": PARAMS, "t.exclude.txt": "mine"})
    exclude(Workspace(tmp_path), "t", ["a"])
    named = "    exclude:\n      file: t.exclude-2.txt\n"
    assert (tmp_path / "params.yaml").read_text() == PARAMS + named
    assert (tmp_path / "t.exclude.txt").read_text() == "mine"


def test_what_cannot_be_written_safely_changes_nothing(tmp_path):
    shared = PARAMS.replace("t:", "t: &both") + "  u: *both\n"
    workspace = Workspace(write_texts(tmp_path, {"params.yaml": shared}))
    with pytest.raises(UsageError, match="YAML anchor"):
        exclude(workspace, "t", ["a"])
    assert workspace.params.read_text() == shared
    workspace.params.write_text(PARAMS)
    with pytest.raises(UsageError, match="line break"):
        exclude(workspace, "t", ["a", "b\nc"])
    with workspace.exclusive(), pytest.raises(BatchwrightError, match="run is under way"):
        exclude(workspace, "t", ["a"])
    with pytest.raises(UsageError, match="lists none"):
        include(workspace, "t", ["a"])
    assert workspace.params.read_text() == PARAMS and not list(tmp_path.glob("*.txt"))


def test_a_list_in_an_archive_is_refused_with_a_remedy(tmp_path):
    with zipfile.ZipFile(tmp_path / "lists.zip", "w") as archive:
        archive.writestr("out.txt", "a.txt\n")
    workspace = Workspace(configure(tmp_path, "t", **TEXT, exclude={"file": "lists.zip/out.txt"}))
    for change in (exclude, include):
        with pytest.raises(UsageError, match="name a file in the workspace"):
            change(workspace, "t", ["a.txt"])
