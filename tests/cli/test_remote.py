import gc
import http.server
import threading
from functools import partial
from pathlib import Path

import pytest

import fastframe as ff

pytestmark = pytest.mark.one_backend

OPTIONS = {"headers": {"X-Token": "private-token"}}


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path):
    """The address of a server on loopback that has `t.csv`."""
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_credentials_are_never_printed(cli, site):
    uri = f"http://me:private-word@{site}/t.csv?signature=private-hash"
    shown = cli("inspect --storage-options", OPTIONS, uri)
    assert shown.out.startswith(f"http://{site}/t.csv\n")
    assert shown.dataset(source=uri, storage_options=OPTIONS)[:]["numbers"].tolist() == [[1, 2]]
    timed = cli("bench --seconds 0.001", f"--storage-options={OPTIONS}", uri)
    assert timed.status == 0
    failed = [
        cli("inspect", uri.replace("t.csv", "missing.csv")),
        cli("inspect --label z", uri),
        cli("inspect t.csv --storage-options", str(OPTIONS)[:-1]),
        cli("inspect t.csv --storage_options", OPTIONS),
        cli("inspect t.csv", f"--storage_options={OPTIONS}".replace(" ", "")),
        cli("inspect t.csv", f"--storage_options={OPTIONS}"),
        cli("inspect", f"--storage_options={OPTIONS}", "t.csv"),
        cli("", f"--storage-options={OPTIONS}", "inspect", "t.csv"),
        cli("--storage-options", OPTIONS, "inspect", "t.csv"),
        cli("", uri),
    ]
    assert "private" not in shown.out + shown.err + timed.out + "".join(run.error() for run in failed)


def test_a_remote_entry_is_cleared_by_its_uri_and_not_by_a_folder(cli, site):
    ff.Dataset(f"http://{site}/t.csv?signature=one", cache=True)
    gc.collect()
    assert f"http://{site}/t.csv\n" in cli("cache").out
    assert "Removed 0 entries" in cli("cache clear", Path.cwd()).out
    assert "Removed 1 entry" in cli("cache clear", f"http://{site}/t.csv?signature=two").out
