"""Keeps a folder's pages true: writes what has changed, and removes what no longer holds."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from batchwright import terminal
from batchwright.errors import BatchwrightError
from batchwright.report.cards import Card, build_key, dataset_names
from batchwright.report.folder import (
    INDEX,
    ReportFolder,
    dataset_of,
    has_reports,
    page_name,
    report_folder,
)
from batchwright.report.rendering import render
from batchwright.report.status import DatasetStatus, status_of
from batchwright.report.versions import PreviousBuild, last_committed_build
from batchwright.store.hashing import digest_of
from batchwright.store.outcome import Outcome
from batchwright.version import __version__
from batchwright.workspace import Workspace
from batchwright.workspace.params import dataset_entries


def write_reports(workspace: Workspace, names: Sequence[str], out: Path) -> Path:
    """Writes these datasets' reports, renews the others that `out` has, and returns the index.

    Every page has its true verdict before any trouble with a report is raised.
    """
    with report_folder(workspace, out) as folder:
        site = Site(workspace, folder)
        site.write_index([site.renew(name) for name in site.names(names)])
    for name in folder.blocked:
        if not name.endswith(".html"):
            terminal.say(f"{out / name} has been edited, so it was not renewed. Move it away.")
    for trouble in site.troubles:
        raise trouble
    folder.require_pages()
    return out / INDEX


def withdraw_stale_pages(workspace: Workspace, out: Path) -> None:
    """Leaves only the verdict of each report that no longer holds. It reads no table."""
    if has_reports(out):
        with report_folder(workspace, out) as folder:
            site = Site(workspace, folder)
            site.write_index([site.withdraw_if_stale(name) for name in site.names(())])


class Site:
    """The reports of one folder. Making it removes those of datasets that are gone."""

    def __init__(self, workspace: Workspace, folder: ReportFolder) -> None:
        self._workspace, self._folder = workspace, folder
        self._known = dataset_names(workspace)
        self.troubles: list[Exception] = []
        for file in folder.files:
            if dataset_of(file) not in (None, *self._known):
                folder.remove(file)
        for part in [part for part in folder.written if dataset_of(part) not in self._known]:
            del folder.written[part]

    def names(self, wanted: Sequence[str]) -> list[str]:
        """`wanted`, and the datasets that have a page already."""
        present = self._folder.files
        for name in self._known:  # A dataset may have a preview and no report.
            if f"{name}.preview.html" in present:
                self._drop_stale_preview(Outcome.read(self._workspace, name))
        return [name for name in self._known if name in wanted or page_name(name) in present]

    def renew(self, name: str) -> Card:
        """Returns the card as the page shows it. Whatever goes wrong, the page has the verdict."""
        card = Card.read(self._workspace, name)
        self._drop_stale_preview(card.outcome)
        notes: list[str] = []
        for step in (self._renew_downloads, self._renew_page):
            try:
                step(card, notes)
            except Exception as error:
                self.troubles.append(error)
                notes.append(f"A part of this report could not be made: {error}")
                if step == self._renew_page:
                    self._write_verdict_alone(card, notes)
                else:
                    self._folder.renew(f"{name}.downloads", "", {})
        return card

    def withdraw_if_stale(self, name: str) -> Card:
        card = Card.read(self._workspace, name)
        written = self._folder.written.get(f"{name}.page")
        if not written or not written["key"].startswith(card.key):
            if not self._folder.is_current(f"{name}.downloads", _downloads_key(card)):
                self._folder.renew(f"{name}.downloads", "", {})
            self._write_verdict_alone(card, [])
        return card

    def write_index(self, cards: Sequence[Card]) -> None:
        if self._known and not cards and INDEX not in self._folder.files:
            return  # The folder holds only previews.
        try:
            mistake = None
            dataset_entries(self._workspace)
        except BatchwrightError as error:
            mistake = str(error)
        title = self._workspace.root.name
        index = render("index.html", cards=cards, workspace=title, mistake=mistake)
        self._folder.write({INDEX: index})

    def _renew_downloads(self, card: Card, notes: list[str]) -> None:
        # Apart, since the page changes with every commit, and Great Expectations is slow to import.
        part, key = f"{card.name}.downloads", _downloads_key(card)
        if not self._folder.is_current(part, key):
            from batchwright.report.downloads import downloads

            with tempfile.TemporaryDirectory(prefix="batchwright-") as scratch:
                files = downloads(card.outcome, Path(scratch))
                kept = {*files, card.page, f"{card.name}.preview.html"}
                for file in self._folder.files:  # The release's ledger lists no parts that we know.
                    if dataset_of(file) == card.name and file not in kept:
                        self._folder.remove(file)
                self._folder.renew(part, key, files)
        notes += (
            f"{file} has been edited, so it is left as it is, and is not of this build. Move it "
            "away to get a new one."
            for file in self._folder.written[part]["blocked"]
        )

    def _renew_page(self, card: Card, notes: list[str]) -> None:
        workspace, part, outcome = self._workspace, f"{card.name}.page", card.outcome
        commit = last_committed_build(workspace)
        previous = PreviousBuild.before(workspace, outcome)
        linked = self._folder.written[f"{card.name}.downloads"]
        key = card.key + digest_of(
            _own_digest(), commit, previous and previous.built_at, linked, notes
        )
        if self._folder.is_current(part, key) and not self._folder.written[part]["blocked"]:
            return
        from batchwright.report.page import dataset_page
        from batchwright.report.previews import refusal_to_open

        refusal = refusal_to_open(workspace, card.name) if outcome.complete else None
        if refusal:
            card.status = status_of(workspace, outcome, refusal)
        files = [file for file in linked["files"] if file not in linked["blocked"]]
        page = dataset_page(workspace, card, commit, files, notes)
        self._folder.renew(part, key * (page.is_whole and not refusal), {card.page: page.html})

    def _write_verdict_alone(self, card: Card, notes: list[str]) -> None:
        again = f"Run `batchwright report {card.name}` for the whole report."
        if card.status.tone == "good":  # Only a whole report has tried to open it.
            headline = "Built, but not reported on"
            card.status = DatasetStatus("idle", "No report", headline, [again], card.status.notes)
        elif card.outcome.verdict:
            card.status = replace(card.status, advice=[*card.status.advice, again])
        page = render("verdict_alone.html", card=card, notes=notes)
        self._folder.renew(f"{card.name}.page", "", {card.page: page})

    def _drop_stale_preview(self, outcome: Outcome) -> None:
        if not self._folder.is_current(f"{outcome.name}.preview", build_key(outcome)):
            self._folder.remove(f"{outcome.name}.preview.html")


def _downloads_key(card: Card) -> str:
    validated = card.outcome.records.get("validate")
    return digest_of(_own_digest(), validated and validated.fingerprint)


@cache
def _own_digest() -> str:
    """Changes with the code and templates that draw the pages."""
    files = sorted(Path(__file__).parent.rglob("*"))
    sources = (path for path in files if path.is_file() and path.suffix != ".pyc")
    return digest_of(__version__, *(path.read_bytes() for path in sources))
