"""Photos that are listed by their addresses, from a server on loopback."""

import email.utils
import http.server
import threading
import time
from collections import defaultdict

import pytest
from own_data import configured, learnt_from, names, write_folders, write_photos

from chrf_jax import UserError
from chrf_jax.data import downloads, splits


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        kind, asked = self.path.split("/")[1], self.server.asked[self.path]
        asked.append(time.time())
        status, headers, body = 200, {}, self.server.photo
        if kind == "busy" and len(asked) == 1:
            status, headers = 429, {"Retry-After": "1"}
        elif kind == "closed":
            later = email.utils.formatdate(time.time() + 3600, usegmt=True)
            status, headers = 503, {"Retry-After": later}
        elif kind == "gone" and not self.server.mended:
            status = 404
        elif kind in ("moved", "local"):
            target = "/ok/medium.jpg" if kind == "moved" else self.server.file.as_uri()
            status, headers = 302, {"Location": target}
        elif kind == "cut":
            headers = {"Content-Length": len(body) + 1}
        body = {"page": b"<html>", "large": bytes(5000)}.get(kind, body)
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        time.sleep(0.3 * (kind == "slow"))
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("CHRF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(downloads, "PAUSES", (0.01, 0.01))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.file = write_photos(tmp_path / "served", ["0.png"]) / "0.png"
        server.photo, server.asked, server.mended = server.file.read_bytes(), defaultdict(list), 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def export(server, tmp_path):
    """Writes a table as iNaturalist exports it."""

    def write(*kinds):
        site = f"http://127.0.0.1:{server.server_port}"
        rows = [
            f"{n},user{n % 3},{site}/seen/{n},{site}/{kind}/é {n}/medium.jpg?1,Rubra {'ab'[n % 2]}"
            for n, kind in enumerate(kinds)
        ]
        lines = ["id,user_login,url,image_url,scientific_name", *rows, f"99,user0,{site},,Rubra a"]
        (tmp_path / "export.csv").write_text("\n".join(lines), "utf-8")
        return tmp_path / "export.csv"

    return write


def read(table, **data):
    return splits.for_preparing(configured(table, **data))


def test_photos_are_fetched_on_request_and_once(server, export):
    table = export("moved", "busy", *["ok"] * 8)
    with pytest.raises(UserError, match="line 2: .* web address.\n.*data.download=true"):
        read(table)
    assert not server.asked
    dataset = read(table, download=True)
    assert {r.group: names(dataset)[r.id] for r in dataset.records()} == {
        str(n): f"Rubra {'ab'[n % 2]}" for n in range(10)
    }
    first, second = next(times for path, times in server.asked.items() if "busy" in path)
    assert second - first >= 1
    server.asked.clear()
    assert read(table) == dataset and not server.asked


def test_a_second_run_tries_only_the_failures(server, export):
    table = export("ok", "ok", "gone")
    assert len(names(read(table, download=True, skip_unreadable=True))) == 2
    server.asked.clear()
    server.mended = True
    assert len(names(read(table, download=True))) == 3 and len(server.asked) == 1


@pytest.mark.parametrize(
    "kind, cause",
    [
        ("gone", "HTTP 404"),
        ("page", "not an image"),
        ("large", "over the limit of 0.001 MB"),
        ("slow", "over the limit of 0.2 s"),
        ("cut", "the connection ended early"),
        ("local", "HTTP 302"),
        ("closed", "the server asks for a pause"),
    ],
)
def test_failures_are_listed_and_not_kept(export, tmp_path, monkeypatch, kind, cause):
    monkeypatch.setattr(downloads, "MAX_BYTES", 1000)
    monkeypatch.setattr(downloads, "MAX_SECONDS", 0.2 if kind == "slow" else 60)
    with pytest.raises(UserError, match=f"Failed downloads .1., {cause}.*/{kind}/"):
        read(export(kind), download=True, level_columns="scientific_name")
    [listing] = [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]
    assert cause in listing.read_text("utf-8")


def test_a_finished_run_is_told_how_to_get_them(export, tmp_path):
    run, _ = learnt_from(write_folders(tmp_path / "old", {"Rubra a": 2, "Rubra b": 2}))
    with pytest.raises(UserError, match="download=true.*chrf prepare"):
        splits.for_run(run, str(export(*["ok"] * 10)))
