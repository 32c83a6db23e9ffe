import json

from tests.support.commands import call

SCRIPT = """
import json, pathlib
from prefect import flow, get_client, task
from batchwright.flows.pipeline import _relayed
from tests.support.commands import eventually

def bars():
    with get_client(sync_client=True) as client:
        return [(a.data, a.description) for a in client.read_artifacts() if a.type == "progress"]

@task
def stage(log):
    with _relayed(log):
        log.write_text("t: validating\\nt: measuring: 100 of 400, 50 a second, 6 s left\\n")
        during = eventually(bars, 60)
    print(json.dumps([during, bars()]))

flow(lambda: stage(pathlib.Path("log")), name="progress")()
"""


def test_a_stage_that_reports_progress_gets_a_bar(prefect_server, tmp_path):
    lasting = {**prefect_server, "BATCHWRIGHT_TEMPORARY_SERVER": ""}
    (during,), (after,) = json.loads(call(tmp_path, "python", "-c", SCRIPT, **lasting).stdout)
    assert during[0] == 25 and "50 a second" in during[1] and after == [100, "Done"]
