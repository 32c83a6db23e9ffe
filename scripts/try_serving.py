"""Starts `batchwright serve` in the current workspace, fetches both of its pages, and stops it."""

import re
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

command = [sys.argv[1], "serve", "--port", "0", "--report-port", "0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
    try:
        for title in ("Prefect", "Batchwright"):
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            assert title in build_opener(ProxyHandler({})).open(address).read().decode()
    finally:
        server.terminate()
        print(complaints := server.communicate()[1], end="", file=sys.stderr)
assert "Traceback" not in complaints
