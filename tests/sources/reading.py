"""Shorthands for the tests of sources."""

from fastframe.sources import Want, open_source


def read_table(source, columns=None, **reading):
    opened = open_source(source, **reading)
    table = opened.read(dict.fromkeys(columns or opened.names, Want.NATURAL))
    table.validate(full=True)
    return table


def read_cells(source, columns=None, **reading):
    return read_table(source, columns, **reading).to_pydict()


def values_address(column):
    """Where the first number of a column lies, through any lists."""
    (array,) = column.chunks
    while hasattr(array, "values"):
        array = array.flatten()
    return array.buffers()[1].address + array.offset * array.type.byte_width
