from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from batchwright import terminal
from batchwright.errors import UsageError
from batchwright.workspace import Workspace, expanded

InBrowser = Annotated[bool, Parameter(name="--open")]


def report(
    *names: str,
    out: Path | None = None,
    in_browser: InBrowser = False,
    serve: bool = False,
    port: int = 4201,
    host: str = "127.0.0.1",
    stream: bool = False,
    remote: str | None = None,
    rev: str | None = None,
) -> None:
    """Write validation reports as web pages, or serve them with an explorer of the samples.

    Example: `batchwright report songs --serve --open`

    Parameters
    ----------
    names
        The datasets to report on. By default, it reports on them all.
    out
        The folder to write the pages to. The default is `.batchwright/reports`.
    in_browser
        Open the report in a browser.
    serve
        Serve the reports and the explorer until you press Ctrl-C. This does not start Prefect.
    port
        The port that --serve listens on. With 0, a free one is chosen.
    host
        The address that --serve listens on. If other machines can reach it, the pages ask for a
        password.
    stream
        Read the datasets from the DVC remote, without pulling them.
    remote
        The DVC remote that --stream reads, if it is not the default one.
    rev
        The git revision whose version of the datasets --stream reads.
    """
    from batchwright.report.folder import INDEX, page_name
    from batchwright.report.site import withdraw_stale_pages, write_reports
    from batchwright.workspace.params import chosen_names

    workspace = Workspace.find()
    page = page_name(names[0]) if len(names) == 1 else INDEX
    if (remote or rev) and not stream:
        raise UsageError("--remote and --rev choose what --stream reads. Add --stream.")
    if serve:
        if out or stream:
            raise UsageError(
                "--serve serves the workspace's own reports. Leave out --out and --stream."
            )
        if names:
            chosen_names(workspace, names)
        _serve(workspace, host, port, page, in_browser)
        return
    folder = expanded(out).absolute() if out else workspace.reports
    if stream:
        from batchwright.streaming.workspace import small_artifacts, streamed

        version = streamed(workspace, remote or True, rev)
        chosen = list(dict.fromkeys(names or version.datasets))
        with small_artifacts(version, chosen) as fetched:
            write_reports(fetched, chosen, folder)
    else:
        try:
            chosen = chosen_names(workspace, names)
        except UsageError:  # Pages that were written earlier must not hide a broken params.yaml.
            withdraw_stale_pages(workspace, folder)
            raise
        write_reports(workspace, chosen, folder)
    offer(folder / page, in_browser)


def _serve(workspace: Workspace, host: str, port: int, page: str, in_browser: bool) -> None:
    import threading
    import webbrowser

    from batchwright.flows.connection import password_file
    from batchwright.network import is_loopback
    from batchwright.report.server import serving_reports

    secret = None if is_loopback(host) else password_file(workspace)
    password = secret.read_text().strip() if secret else None
    with (
        suppress(KeyboardInterrupt),
        serving_reports(workspace, host, port, password, "--port") as address,
    ):
        terminal.show(f"{address}/{page}")
        terminal.say(f"The password is in {secret}. " * bool(secret) + "Ctrl-C stops it.")
        if in_browser and not webbrowser.open(f"{address}/{page}"):
            terminal.say("Found no browser. Open that address yourself.")
        threading.Event().wait()


def offer(page: Path, in_browser: bool) -> None:
    import webbrowser

    terminal.show(str(page))
    if in_browser and not webbrowser.open(page.as_uri()):
        terminal.say(
            "Found no browser. Open that file yourself, or add --serve to `batchwright report`."
        )
