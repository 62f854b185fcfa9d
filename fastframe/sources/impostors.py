"""Files that often stand where a table should be, and that would otherwise be misread or misreported."""

from __future__ import annotations

from fastframe.errors import DataError, Place

_KNOWN = {
    b"version https://git-lfs": ("a Git LFS pointer, not the data", "Run `git lfs pull`"),
    b"<!doctype html": ("a web page", "Download the raw file, not the page that shows it"),
    b"\xd0\xcf\x11\xe0": ("an Excel workbook or another Office file", "Save it as CSV"),
    b"\x93numpy": ("a NumPy file", "Pass the array from numpy.load()"),
    b"\x89hdf": ("an HDF5 file", "Load it with h5py or pandas, and pass the arrays or the frame"),
    b"sqlite format 3\0": ("an SQLite database", "Query it, and pass the frame or the rows"),
}


def refuse_impostor(head: bytes, name: str) -> None:
    head = head.lstrip().lower()
    for start, (what, remedy) in _KNOWN.items():
        if head.startswith(start):
            raise DataError(f"this is {what}", place=Place(name), remedy=remedy)
