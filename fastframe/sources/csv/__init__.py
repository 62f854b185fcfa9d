"""Delimited text: CSV, TSV and their kin."""

from fastframe.sources.csv.options import CSV_OPTIONS
from fastframe.sources.csv.source import CsvFile

__all__ = ["CSV_OPTIONS", "CsvFile"]
