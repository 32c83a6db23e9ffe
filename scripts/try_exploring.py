"""Serves the demo's explorer, and opens a rejected sample and the pictures of each dataset."""

import html
import re
import subprocess
import sys
from urllib.parse import urlencode, urljoin
from urllib.request import ProxyHandler, build_opener

REJECTIONS = {"midi": "unreadable", "change": "mask_values", "conversations": "unreadable_media"}


def fetched(address: str) -> bytes:
    return build_opener(ProxyHandler({})).open(address).read()


def first_link(address: str, pattern: str) -> str:
    return urljoin(address, html.unescape(re.search(pattern, fetched(address).decode())[1]))


command = [sys.argv[1], "report", "--serve", "--port", "0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        home = re.search(r"http://\S+", server.stdout.readline())[0]
        for name, code in REJECTIONS.items():
            rejected = urljoin(home, f"{name}.explore?{urlencode({'code': code})}")
            sample = first_link(rejected, rf'href="({name}\.sample\?[^"]*)"')
            assert code in fetched(sample).decode(), sample
            grid = urljoin(home, f"{name}.explore?layout=grid&status=accepted")
            assert fetched(first_link(grid, r'<img [^>]*src="([^"]*)"')).startswith(b"\x89PNG")
    finally:
        server.terminate()
