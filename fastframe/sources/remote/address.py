"""URIs, and keeping their credentials out of everything that is shown or saved."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)(?:::.*?)?://")
# A password may hold an unescaped `/` or `@`, but `host:80/a@b` has none, and Azure puts a container there.
_LOGIN = re.compile(
    r"(?<=://)(?:[^/:\[?]*:(?!\d+/|:)[^@]*(?:@[^/@]*)*|(?![^/@]*@[^/]*\.windows\.net)[^/?]*)@"
)
# Anywhere else, a `?` is a wildcard.
_QUERY = re.compile(r"\?(?=[\w.%-]+=).*", re.DOTALL)
_WEB_QUERY = re.compile(r"\?.*", re.DOTALL)
_QUERY_IN_TEXT = re.compile(r"\?[\w.%-]+=[^\s'\"]*")
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
#: Options that say where a store is, and not who is asking.
PLACE_OPTIONS = ("endpoint_url", "endpoint_override", "host", "port", "account_name", "repo", "org")
_OPEN_OPTIONS = (*PLACE_OPTIONS, "region", "region_name", "scheme")
# A shorter text cannot be told from the words of a message.
_SHORTEST_SECRET = 4


class Address(NamedTuple):
    scheme: str
    #: The URI without the two parts below.
    public: str
    #: `user:password`, or empty.
    login: str
    query: str

    def __repr__(self) -> str:
        return f"Address({self.public!r})"

    @property
    def is_web(self) -> bool:
        return self.scheme in ("http", "https")


def is_remote(source: object) -> bool:
    scheme = _SCHEME.match(source) if isinstance(source, str) else None
    return scheme is not None and scheme[1].lower() != "file"


def parse(uri: str) -> Address:
    scheme = _SCHEME.match(uri)
    logins = [login[:-1] for login in _LOGIN.findall(uri)]
    public, *_ = (_WEB_QUERY if re.search("https?://", uri, re.I) else _QUERY).split(
        rest := _LOGIN.sub("", uri)
    )
    return Address(scheme[1].lower() if scheme else "", public, ":".join(logins), rest[len(public) + 1 :])


def public_name(source: str) -> str:
    """A path as it is, and a URI without its login and its query."""
    return parse(source).public if is_remote(source) else source


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts(parse(str(item)).login if name in _OPEN_OPTIONS else item)
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, (str, bytes)):
        text = os.fsdecode(value)
        # A header is `Bearer token`, and a login `user:password`.
        yield from (text, *re.split(r"[\s:&=]", text))


def scrubbed(message: str, *holders: Any) -> str:
    """A library's message, less any text that is in `holders`, and any URI's login or query."""
    message = _QUERY_IN_TEXT.sub("", " ".join(_LOGIN.sub("", word) for word in message.split(" ")))
    texts = _texts([holders, [os.environ.get(name) for name in _SECRET_VARIABLES]])
    forms = {form for text in texts for form in (text, unquote(text), quote(text, ""), repr(text)[1:-1])}
    for secret in sorted(forms, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, "***")
    return message
