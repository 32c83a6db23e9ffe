import base64
import socket
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from batchwright.errors import UsageError
from batchwright.report.server import is_own_host, serving_reports


def ask(url, path="/", method="GET", **headers):
    """Sends the path as it is written, which most clients would tidy."""
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request(method, path, headers=headers)
    answer = connection.getresponse()
    answer.text = answer.read().decode()
    connection.close()
    return answer


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    (folder := root / "reports").mkdir()
    (folder / "inner.html").mkdir()
    for name in ("../outside.html", ".hidden.html", "notes.txt", "inner.html/deep.html"):
        (folder / name).write_text("private")
    (folder / "link.html").symlink_to(root / "outside.html")
    (folder / "index.html").write_text("the index")
    with serving_reports(folder, "127.0.0.1", 0, None) as address:
        yield address


def test_it_serves_a_page_to_this_origin_alone(url):
    answer = ask(url, "/?from=prefect", Origin="http://other.test")
    assert (answer.status, answer.text) == (200, "the index")
    assert answer.getheader("Content-Type") == "text/html; charset=utf-8"
    assert answer.getheader("Access-Control-Allow-Origin") is None
    head = ask(url, "/index.html", "HEAD")
    assert (head.getheader("Content-Length"), head.text) == ("9", "")


@pytest.mark.parametrize(
    "path",
    [
        *("/../outside.html", "/%2e%2e/outside.html", "/..%2foutside.html", "/link.html"),
        *("/.hidden.html", "/notes.txt", "/inner.html", "/inner.html/deep.html"),
        *("/index.html%00", f"/{'a' * 300}.html"),
    ],
)
def test_it_serves_nothing_but_reports(url, path):
    assert ask(url, path).status == 404


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_it_is_read_only(url, method):
    assert ask(url, "/index.html", method).status == 405
    assert ask(url).text == "the index"


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((own, 200) for own in ("localhost:9", "LOCALHOST", "127.0.0.1:80", "[::1]:9")),
        *((foreign, 403) for foreign in ("other.test", "localhost.other.test", "a@localhost", "")),
    ],
)
def test_it_refuses_foreign_hosts_but_not_tunnels(url, host, status):
    assert ask(url, Host=host).status == status


def test_beyond_loopback_the_names_of_the_machine_are_its_own(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "Box")
    monkeypatch.setattr(socket, "getfqdn", lambda: "box.lab.test")
    for header in ("box:4300", "box.lab.test", "192.0.2.7:4300"):
        assert is_own_host(header, "0.0.0.0") and not is_own_host(header, "127.0.0.1")
    assert not is_own_host("box.other.test", "0.0.0.0")


def test_beyond_loopback_it_does_not_start_without_a_password(tmp_path):
    with pytest.raises(UsageError, match="need a password"):
        serving_reports(tmp_path, "0.0.0.0", 0, None).__enter__()


def test_a_password_is_required_once_set_and_the_folder_may_come_later(tmp_path):
    def basic(credentials):
        return {"Authorization": f"Basic {base64.b64encode(credentials).decode()}"}

    with serving_reports(tmp_path / "later", "127.0.0.1", 0, "me:secret") as url:
        assert ask(url, **basic(b"me:secret")).status == 404
        (tmp_path / "later").mkdir()
        (tmp_path / "later" / "index.html").write_text("the index")
        assert ask(url, **basic(b"me:secret")).text == "the index"
        for headers in ({}, basic(b"me:wrong"), {"Authorization": "Basic é"}):
            answer = ask(url, **headers)
            assert answer.status == 401 and "Basic" in answer.getheader("WWW-Authenticate")


def test_a_taken_port_is_explained_and_ours_is_freed(tmp_path):
    with serving_reports(tmp_path, "127.0.0.1", 0, None) as url:
        port = urlsplit(url).port
        with pytest.raises(UsageError, match="--report-port"):
            serving_reports(tmp_path, "127.0.0.1", port, None).__enter__()
    with serving_reports(tmp_path, "127.0.0.1", port, None) as again:
        assert again == url
