"""One bucket or server: the choice of a client for it, and the wording of its failures."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from fastframe.errors import DataError, Place
from fastframe.sources.remote import s3
from fastframe.sources.remote.address import PLACE_OPTIONS, parse, public_name, scrubbed
from fastframe.sources.remote.clients import ArrowClient, Client, FsspecClient, WebClient

Item = TypeVar("Item")
Result = TypeVar("Result")

#: With no options, these need nothing but pyarrow.
_ARROW_SCHEMES = ("gs", "gcs", "abfs", "abfss", "hdfs", "viewfs")
# Requests wait for the network and not for a core.
_MOST_REQUESTS = 32
_BYTES_AT_ONCE = 16 << 20


def objects_at_once(largest: int) -> int:
    """How many objects of up to this size to read together, in little memory."""
    return min(_BYTES_AT_ONCE // max(largest, 1), _MOST_REQUESTS)


def concurrently(request: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The earliest item's error is the one raised. No thread outlives the call, so a later fork is safe."""
    if len(items) < 2:
        return [request(item) for item in items]
    # Warnings are recorded for the cache through the caller's context.
    context = copy_context()
    with ThreadPoolExecutor(_MOST_REQUESTS, thread_name_prefix="fastframe-request") as pool:
        return list(pool.map(lambda item: context.copy().run(request, item), items))


class Service:
    """It pickles with its credentials, which a worker needs, and without its connections."""

    def __init__(self, uri: str, options: Mapping[str, Any]) -> None:
        self._uri, self._options = uri, dict(options)
        self._address = address = parse(uri)
        self._s3_options = s3.arrow_options(address, options) if address.scheme in s3.SCHEMES else None
        #: By process. A forked one must neither use its parent's connections nor close them.
        self._clients: dict[int, Client] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_clients": {}}

    @property
    def place(self) -> str:
        """What tells it from another store with the same names in it."""
        if self._s3_options is not None:
            return public_name(s3.endpoint(self._s3_options) or "")
        options = {**(self._options.get("client_kwargs") or {}), **self._options}
        return " ".join(public_name(str(options[name])) for name in PLACE_OPTIONS if name in options)

    def _connect(self) -> Client:
        if self._s3_options is not None:
            return ArrowClient(s3.connect(self._address.public.split("/")[2], self._s3_options))
        if self._address.scheme in _ARROW_SCHEMES and not self._options:
            from pyarrow.fs import FileSystem

            return ArrowClient(FileSystem.from_uri(self._uri)[0])
        from fsspec.core import url_to_fs

        options = {"skip_instance_cache": True, **self._options}
        if self._address.is_web:  # Or a range would count compressed bytes.
            options["headers"] = {"Accept-Encoding": "identity", **(self._options.get("headers") or {})}
        filesystem, _ = url_to_fs(self._uri, **options)
        return WebClient(filesystem) if self._address.is_web else FsspecClient(filesystem)

    def _client(self) -> Client:
        process = os.getpid()
        return self._clients.get(process) or self._clients.setdefault(process, self._connect())

    def ask(self, name: str, request: Callable[[Client], Result]) -> Result:
        """A library's error may hold credentials, so it is neither the cause nor the context of ours."""
        try:
            return request(self._client())
        except FileNotFoundError:
            failure: Exception = FileNotFoundError(errno.ENOENT, "No such object or folder", name)
        except MemoryError:
            raise
        except Exception as error:
            holders = (self._options, self._address.login, self._address.query)
            said = scrubbed(f"{type(error).__name__}: {error}", *holders).strip()
            remedy = "Check storage_options= and your access to it, and try again if the store was failing"
            if isinstance(error, ImportError):
                remedy = "Install fsspec, and the package that it needs for this kind of URI"
            failure = DataError(f"it cannot be fetched ({said[:400]!r})", place=Place(name), remedy=remedy)
        raise failure
