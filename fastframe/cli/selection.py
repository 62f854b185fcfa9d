"""The source, the columns and the label that a command was given."""

from __future__ import annotations

import argparse
import functools
import operator
from collections.abc import Callable
from typing import TypeVar

from fastframe.cli.flags import add_reading_flags, comma_separated, given_options
from fastframe.errors import DataError
from fastframe.sources import Retyped, Want, match_column, open_source, public_name

Result = TypeVar("Result")


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="+", metavar="SOURCE", help="a file, glob, folder or URI, or several")
    parser.add_argument("--columns", type=comma_separated, metavar="A,B", help="read these columns alone")
    parser.add_argument("--label", metavar="COLUMN", help="the column to predict")
    add_reading_flags(parser)


class Selection:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.paths: list[str] = arguments.source
        self.options, self.conditions = given_options(arguments), arguments.filter
        reading = dict(self.options)
        if self.conditions:
            reading["filter"] = functools.reduce(operator.and_, (one.expression for one in self.conditions))
        self.source = source = open_source(self.paths, **reading)
        self.label = None if arguments.label is None else match_column(source, arguments.label)
        self.is_narrowed = arguments.columns is not None
        names = [match_column(source, name) for name in arguments.columns or ()] or source.names
        self.names = list(dict.fromkeys(names if self.label is None else [*names, self.label]))
        #: The columns that `read` had to do without.
        self.unreadable: dict[str, DataError] = {}

    @property
    def title(self) -> str:
        first, more = public_name(self.paths[0]), len(self.paths) - 1
        return f"{first} and {more:,} more" if more else first

    def read(self, consume: Callable[[dict[str, Want]], Result]) -> Result:
        """`consume` of the columns, and again if their types change or one of them cannot be read.

        A column of a CSV is never passed over, since a flag can settle what is wrong with it.
        """
        while True:
            try:
                return consume(dict.fromkeys(self.names, Want.NATURAL))
            except Retyped:
                continue
            except DataError as error:
                is_needed = self.is_narrowed or len(self.names) == 1 or error.column == self.label
                if is_needed or not self.source.typed or error.column not in self.names:
                    raise
                self.names.remove(error.column)
                self.unreadable[error.column] = error
