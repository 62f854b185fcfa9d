"""pyarrow's S3 client, from the options that pandas and s3fs take or from its own."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote

from fastframe.errors import DataError, Place
from fastframe.sources.remote.address import Address

SCHEMES = ("s3", "s3a")
_RENAMED = {
    **dict.fromkeys(["key", "username", "aws_access_key_id"], "access_key"),
    **dict.fromkeys(["secret", "password", "aws_secret_access_key"], "secret_key"),
    **dict.fromkeys(["token", "aws_session_token"], "session_token"),
    **dict.fromkeys(["endpoint_url", "aws_endpoint_url"], "endpoint_override"),
    **dict.fromkeys(["region_name", "aws_region"], "region"),
    "anon": "anonymous",
}
_IN_QUERY = {"region", "scheme", "endpoint_override"}
_OWN = {
    *_RENAMED.values(),
    *("scheme", "role_arn", "session_name", "external_id", "load_frequency", "proxy_options"),
    *("request_timeout", "connect_timeout", "retry_strategy", "force_virtual_addressing", "tls_ca_file_path"),
}
# The pauses double from 50 ms, and come to six seconds.
_RETRIES = 8


def arrow_options(address: Address, options: Mapping[str, Any]) -> dict[str, Any] | None:
    """Under pyarrow's names. `None` if one of them is known to s3fs alone, as `profile` is."""
    given = dict(parse_qsl(address.query))
    if given.keys() - _IN_QUERY:
        raise DataError(
            f"the query of an S3 URI may hold only {', '.join(sorted(_IN_QUERY))}",
            place=Place(address.public),
            remedy="Pass the rest in storage_options=. A signed URL starts with https://",
        )
    if address.login:
        given["access_key"], _, given["secret_key"] = map(unquote, address.login.partition(":"))
    flat = {**(options.get("client_kwargs") or {}), **options, "client_kwargs": None}
    given |= {_RENAMED.get(name, name): value for name, value in flat.items() if value is not None}
    if "use_ssl" in given:
        given["scheme"] = "https" if given.pop("use_ssl") else "http"
    if given.get("anonymous"):  # s3fs ignores the keys then, and pyarrow would refuse them.
        for name in ("access_key", "secret_key", "session_token"):
            given.pop(name, None)
    return given if given.keys() <= _OWN else None


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def endpoint(options: Mapping[str, Any]) -> str | None:
    return options.get("endpoint_override") or _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")


def connect(bucket: str, options: Mapping[str, Any]) -> Any:
    from pyarrow import fs

    server, region = endpoint(options), options.get("region")
    if server:
        region = region or _variable("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
    # Unlike boto, pyarrow does not follow a redirection to the bucket's region.
    settled = {"endpoint_override": server, "region": region or fs.resolve_s3_region(bucket)}
    patience = {
        "retry_strategy": fs.AwsDefaultS3RetryStrategy(_RETRIES),
        "connect_timeout": 5,
        "request_timeout": 30,
    }
    return fs.S3FileSystem(**{**patience, **options, **settled})
