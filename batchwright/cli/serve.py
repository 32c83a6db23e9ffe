from contextlib import suppress

from batchwright.cli.run import Workers, pass_on_options
from batchwright.workspace import Workspace


def serve(
    *,
    cron: str | None = None,
    timezone: str | None = None,
    every: str | None = None,
    port: int = 4200,
    report_port: int = 4201,
    host: str = "127.0.0.1",
    workers: Workers = None,
    scheduler: str | None = None,
    verbose: bool = False,
) -> None:
    """Run the flow on a schedule, with Prefect's UI and the reports, until Ctrl-C.

    Example: `batchwright serve --cron "0 2 * * *" --timezone Europe/Paris`

    Parameters
    ----------
    cron
        When to run. Without this or --every, `schedule` in params.yaml decides.
    timezone
        The zone of --cron. Default: UTC.
    every
        An interval between runs: 90s, 15m, 6h or 1d.
    port
        For Prefect's UI and API. Unused when PREFECT_API_URL names a server.
    report_port
        For the reports.
    host
        The address to listen on. Beyond loopback, the reports ask for the password too.
    workers
        As for `run`.
    scheduler
        As for `run`.
    verbose
        As for `run`.
    """
    from batchwright.flows import serving
    from batchwright.flows.schedule import When

    workspace = Workspace.find()
    when = When.chosen(workspace, cron, every, timezone)
    pass_on_options(workers, scheduler, verbose)
    with suppress(KeyboardInterrupt):
        serving.serve(workspace, when, host, port, report_port)
