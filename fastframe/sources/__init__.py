"""Files, frames and Python containers, all read as Arrow tables."""

from fastframe.sources.base import Source, Want
from fastframe.sources.cells import cells_to_arrow
from fastframe.sources.names import match_column
from fastframe.sources.opening import open_source

__all__ = ["Source", "Want", "cells_to_arrow", "match_column", "open_source"]
