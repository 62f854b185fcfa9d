"""Files, frames and Python containers, all read as Arrow tables."""

from fastframe.sources.base import Retyped, Source, Want
from fastframe.sources.cells import cells_to_arrow
from fastframe.sources.names import match_column
from fastframe.sources.opening import open_source
from fastframe.sources.remote.address import public_name
from fastframe.sources.remote.listing import listing_once
from fastframe.sources.sections import Section
from fastframe.sources.stamps import Stamp, anchored, source_stamps

__all__ = [
    "Retyped",
    "Section",
    "Source",
    "Stamp",
    "Want",
    "anchored",
    "cells_to_arrow",
    "listing_once",
    "match_column",
    "open_source",
    "public_name",
    "source_stamps",
]
