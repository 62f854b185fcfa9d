"""moto's S3 server on loopback, behind a middleware that counts requests and spoils some."""

import io
import logging
import os
import threading
import uuid
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow.parquet as pq
import pytest

KEY, SECRET, TOKEN = "AKIAPRIVATEKEYID", "private/secret+key", "private-session-token"


@dataclass
class Request:
    method: str
    key: str
    query: str
    range: str
    authorization: str
    sent: int = 0

    @property
    def is_read(self):
        return self.method == "GET" and bool(self.key)


class Server:
    """`spoil(request)` may wait, write, or return a status to fail with or "cut" for half a response."""

    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto, self._turn = create_backend_app("s3"), threading.Lock()
        self._http = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.url = f"http://127.0.0.1:{self._http.port}"
        self.renew()
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()

    def renew(self):
        self.bucket, self.requests, self.spoil = uuid.uuid4().hex, [], lambda request: None
        self.root = f"s3://{self.bucket}"
        self.options = {"key": KEY, "secret": SECRET, "token": TOKEN, "endpoint_url": self.url}
        self.options["client_kwargs"] = {"region_name": "us-east-1"}
        self._call("PUT", "")

    def _call(self, method, key, content=b""):
        headers = {
            "x-amz-acl": "public-read",
            "Authorization": "AWS4-HMAC-SHA256 Credential=a/0/us-east-1/s3/b",
        }
        with self._turn:
            reply = self._moto.test_client().open(
                f"/{self.bucket}/{key}", method=method, data=content, headers=headers
            )
        assert reply.status_code < 300

    def put(self, key, content, **writing):
        if not isinstance(content, bytes):
            pq.write_table(content, sink := io.BytesIO(), **writing)
            content = sink.getvalue()
        self._call("PUT", key, content)
        return f"{self.root}/{key}"

    def delete(self, key):
        self._call("DELETE", key)

    def _serve(self, environ, start_response):
        from werkzeug.test import run_wsgi_app

        key = unquote(environ["PATH_INFO"]).lstrip("/").partition("/")[2]
        headers = environ.get("HTTP_RANGE", ""), environ.get("HTTP_AUTHORIZATION", "")
        request = Request(environ["REQUEST_METHOD"], key, environ["QUERY_STRING"], *headers)
        self.requests.append(request)
        fault = self.spoil(request)
        if isinstance(fault, int):
            # As S3 does, it repeats some of the request.
            code = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}[fault]
            start_response(f"{fault} {code}", [("Content-Type", "application/xml")])
            said = f"{request.authorization} {environ.get('HTTP_X_AMZ_SECURITY_TOKEN')}"
            return [f"<Error><Code>{code}</Code><Message>{said}</Message></Error>".encode()]
        if fault == "no ranges":
            environ.pop("HTTP_RANGE", None)
        with self._turn:
            parts, status, headers = run_wsgi_app(self._moto, environ, buffered=True)
        body = b"".join(parts)
        request.sent = len(body)
        # Every object seems written in the same second.
        headers.remove("Date")
        if "Last-Modified" in headers:
            headers["Last-Modified"] = "Wed, 01 Jan 2020 00:00:00 GMT"
        start_response(status, list(headers))
        return [body[: len(body) // 2] if fault == "cut" else body]

    def bytes_read(self):
        """Since it was last asked."""
        requests, self.requests = self.requests, []
        return sum(request.sent for request in requests if request.is_read)


@pytest.fixture(scope="session")
def _server():
    server = Server()
    yield server
    server._http.shutdown()


@pytest.fixture
def s3(_server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    # Should a test's own options be lost on the way, the request still goes here.
    monkeypatch.setenv("AWS_ENDPOINT_URL", _server.url)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setattr(
        "pyarrow.fs.resolve_s3_region", lambda bucket: pytest.fail("the region was looked up")
    )
    monkeypatch.setattr("fastframe.sources.remote.s3._RETRIES", 2)
    monkeypatch.setattr("fastframe.sources.remote.clients._PAUSES", (0, 0))
    _server.renew()
    return _server
