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
    """Build on a schedule, and serve Prefect's UI and the reports, until you press Ctrl-C.

    Example: `batchwright serve --cron "0 2 * * *" --timezone Europe/Paris`

    Parameters
    ----------
    cron
        When to build, as a cron expression. Without this or --every, `schedule` in params.yaml
        decides.
    timezone
        The time zone of --cron. The default is UTC.
    every
        The time between builds, such as 90s, 15m, 6h or 1d.
    port
        The port for Prefect's UI and API. It is not used if PREFECT_API_URL names a server of your
        own.
    report_port
        The port for the reports and the explorer.
    host
        The address to listen on. If other machines can reach it, the reports ask for the same
        password as Prefect's UI.
    workers
        The number of processes that decode and encode samples. By default, there is one for each
        core.
    scheduler
        The address of a Dask scheduler to do that work instead. Its workers must see the same files
        as this machine.
    verbose
        Also show the logs of Prefect, DVC and Great Expectations.
    """
    from batchwright.flows import serving
    from batchwright.flows.schedule import When

    workspace = Workspace.find()
    when = When.chosen(workspace, cron, every, timezone)
    pass_on_options(workers, scheduler, verbose)
    with suppress(KeyboardInterrupt):
        serving.serve(workspace, when, host, port, report_port)
