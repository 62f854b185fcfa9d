"""The type that all of a column's cells agree on, learnt a block at a time.

Each block gives facts about each spelling. Facts only accumulate, and the column's form follows from them,
so it does not depend on where the blocks end.
"""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from fastframe import compute as pc
from fastframe.errors import DataError, TextInNumbers
from fastframe.sources.base import Want
from fastframe.sources.csv.cells import MISSING_MARKS, Kind, kind_of
from fastframe.sources.csv.dates import Dates, date_spellings, fits_format
from fastframe.sources.csv.layout import Layout
from fastframe.sources.csv.numbers import is_zero_padded, number_spellings, parsed_numbers, plain_numbers
from fastframe.sources.csv.options import Options
from fastframe.sources.csv.spelling import (
    SOMEWHERE,
    Booleans,
    Cell,
    Fact,
    Facts,
    Reading,
    Spelling,
    first_cell,
    misfit,
)

_STRING, _INT64, _FLOAT64 = pa.string(), pa.int64(), pa.float64()
_INTEGERS = re.compile(r"[-\d]+")
_FLOATS = {mark: re.compile(rf"[-+\deE]*\{mark}[-+\deE{mark}]*") for mark in ".,"}
_ADDRESS = re.compile(r"\.".join([r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"] * 4))
_UNTRIED = Reading(None, {Fact.UNTRIED: SOMEWHERE})


class Form(NamedTuple):
    #: A position in `Column.spellings`; `None` for text, and for a column with no values.
    spelling: int | None
    type: pa.DataType


TEXT, EMPTY = Form(None, _STRING), Form(None, _INT64)


class Survey(NamedTuple):
    """A column's cells in one block."""

    #: As parsed: numbers, or text with nulls where cells are empty.
    cells: pa.Array
    #: By spelling. There are none for text, or if every cell is missing.
    readings: dict[int, Reading]
    #: The first cell that two spellings read differently.
    differences: dict[tuple[int, int], Cell]


class Column:
    """`survey` may run on any thread. `learn` takes the surveys in the file's order."""

    def __init__(self, name: str, want: Want, layout: Layout, options: Options, hurried: bool = True) -> None:
        """A `hurried` column stops at a block's likeliest spelling, which may leave a doubt at the end."""
        self.name, self.want, self.position = name, want, layout.positions[name]
        self._options, self._hurried, self._decimal = options, hurried, layout.decimal
        self._listed = options.na_values_of(name)
        own_format = isinstance(options.date_format, Mapping) and options.date_format_of(name)
        self._own_format = bool(own_format)
        self._may_be_text = want is Want.NATURAL and not own_format
        # Semicolons hint at a decimal comma, so with them 1.234 needs evidence. Elsewhere it does not.
        self._usual_decimal = layout.decimal or (None if layout.dialect.sep == ";" else ".")
        #: In order of likelihood. They follow from the first value, and are `None` until that is seen.
        self.spellings: list[Spelling] | None = None
        self._numeric = self._has_marks = False
        self._facts: list[dict[Fact, Cell]] = []
        self._differences: dict[tuple[int, int], Cell] = {}
        #: The spellings that fit every cell so far.
        self._fitting: list[int] = []
        #: `None` while there is a `problem`, or a doubt that only an unhurried pass can settle.
        self.form: Form | None = EMPTY
        self.problem: DataError | None = None
        sample = layout.first_cells(self.position)
        if self._listed:
            sample = [cell for cell in sample if cell not in self._listed]
        if want is Want.TEXT or sample:
            self._start(sample[0] if sample else "")
        #: What the parser should try. It gives text where that fails.
        self.parse_type = _STRING
        if self._numeric and hurried and not self._listed:
            joined, floats = "".join(sample), _FLOATS.get(self._usual_decimal or "")
            if _INTEGERS.fullmatch(joined):
                self.parse_type = _INT64
            elif floats and floats.fullmatch(joined):
                self.parse_type = _FLOAT64

    @property
    def hopeless(self) -> bool:
        """Whether the problem stands, whatever follows."""
        return self.problem is not None and not self._fitting

    def _start(self, first: str) -> None:
        options, kind = self._options, kind_of(first)
        form = options.date_format_of(self.name)
        marks = (options.thousands or "") + (options.decimal or "")
        is_word = kind is Kind.TEXT is kind_of(first.translate(str.maketrans("", "", marks)))
        is_address = self._decimal != "," and _ADDRESS.fullmatch(first)
        spellings: list[Spelling]
        if self.want is Want.TEXT:
            spellings = []
        # One format for the whole file applies only to the columns that look like it.
        elif form and (self._own_format or fits_format(first, form)):
            spellings = [Dates(form)]
        elif kind is Kind.DATE and not re.fullmatch(r"\d+(\.\d{3})+", first):
            spellings = date_spellings(first)
        elif kind is Kind.BOOL:
            spellings = [Booleans()]
        elif self._may_be_text and (is_word or is_address):
            spellings = []
        else:
            forced = bool(options.decimal) or options.thousands in (".", ",")
            spellings = list(
                number_spellings(self._decimal, forced, options.thousands, self.want is Want.NATURAL)
            )
            self._numeric = True
        self._facts = [{} for _ in spellings]
        self._fitting = list(range(len(spellings)))
        self.spellings = spellings
        self._decide()

    def survey(self, cells: pa.Array, in_order: bool = False, facts: Facts | None = None) -> Survey | None:
        """`None` if it needs the cells as text, or `in_order`: after all earlier blocks were learnt."""
        if cells.type != _STRING:
            reading = parsed_numbers(cells) if facts is None else Reading(cells, facts)
            return reading and Survey(cells, self._as_plain(reading), {})
        cells = _without(cells, ("", *self._listed))
        if self.spellings is not None and not self._fitting:
            return Survey(cells, {}, {})
        values = _without(pc.utf8_trim_whitespace(cells), MISSING_MARKS)
        if values.null_count == len(values):
            return Survey(cells, {}, {})
        if self.spellings is None:
            if not in_order:
                return None
            self._start(values.drop_null()[0].as_py())
        readings = self._read(values)
        return Survey(cells, readings, self._compare(values, readings))

    def _as_plain(self, reading: Reading) -> dict[int, Reading]:
        """Integers read alike in every spelling. Other plain numbers are in the first."""
        readings = dict.fromkeys(
            range(len(self._facts)), _UNTRIED if Fact.FLOAT in reading.facts else reading
        )
        readings[0] = reading
        return readings

    def _read(self, values: pa.Array) -> dict[int, Reading]:
        fitting = self._fitting
        if self._numeric and self.want is Want.NATURAL and is_zero_padded(values):
            return dict.fromkeys(fitting, misfit())
        hurried = self._hurried and self._numeric and self._usual_decimal == "." and 0 in fitting
        if hurried and (plain := plain_numbers(values)):
            return self._as_plain(plain)
        readings = dict.fromkeys(fitting, _UNTRIED)
        for at in fitting:
            spelling = (self.spellings or [])[at]
            readings[at] = spelling.read(values)
            if self._hurried and spelling.decisive and readings[at].values is not None:
                break
        return readings

    def _compare(self, values: pa.Array, readings: dict[int, Reading]) -> dict[tuple[int, int], Cell]:
        differences = {}
        fitting = [(at, reading.values) for at, reading in readings.items() if reading.values is not None]
        for (at, one), (later, other) in itertools.combinations(fitting, 2):
            if one is other or (self.spellings or [])[at].decisive:
                continue
            if self._numeric:
                one, other = one.cast(_FLOAT64, safe=False), other.cast(_FLOAT64, safe=False)
            if cell := first_cell(values, pc.not_equal(one, other)):
                differences[at, later] = cell
        return differences

    def tells_more(self, survey: Survey) -> bool:
        if self.spellings is None:
            return not self._has_marks and survey.cells.null_count < len(survey.cells)
        for at, reading in survey.readings.items():
            if not reading.facts.keys() <= self._facts[at].keys():
                return True
        return not survey.differences.keys() <= self._differences.keys()

    def learn(self, survey: Survey, first_row: int) -> None:
        self._has_marks = self.spellings is None
        for at, reading in survey.readings.items():
            for fact, cell in reading.facts.items():
                self._facts[at].setdefault(fact, Cell(first_row + cell.row, cell.value))
        for pair, cell in survey.differences.items():
            self._differences.setdefault(pair, Cell(first_row + cell.row, cell.value))
        self._fitting = [at for at in self._fitting if Fact.MISFIT not in self._facts[at]]
        self._decide()

    def is_contradicted_by(self, survey: Survey) -> bool:
        trial = copy.copy(self)
        trial._facts, trial._differences = [dict(facts) for facts in self._facts], dict(self._differences)
        trial.learn(survey, 0)
        return trial.form != self.form

    def _decide(self) -> None:
        self.problem = None
        try:
            self.form = self._best_form()
        except DataError as error:
            error.column = self.name
            if isinstance(error, TextInNumbers) and self._may_be_text:
                self.form = TEXT
            else:
                self.form, self.problem = None, error.with_traceback(None)
        self.parse_type = _STRING
        if self._numeric and self._hurried and not self._listed and self.form and self.form != TEXT:
            facts = self._facts[0]
            if self.form.type == _INT64 and not self._differences:
                self.parse_type = _INT64
            elif self.form.spelling == 0 and self._usual_decimal in (".", ",") and Fact.POINT in facts:
                self.parse_type = _STRING if Fact.LARGE in facts else _FLOAT64

    def _best_form(self) -> Form | None:
        if self.spellings is None:
            return TEXT if self._has_marks and self.want is Want.NATURAL else EMPTY
        if not self.spellings:
            return TEXT
        if not self._fitting:
            at = max(range(len(self._facts)), key=lambda at: (self._facts[at][Fact.MISFIT].row, -at))
            raise self.spellings[at].refusal(self._facts[at][Fact.MISFIT])
        best, *others = self._fitting
        rivals = [other for other in others if (best, other) in self._differences]
        if any(Fact.UNTRIED in self._facts[at] for at in (best, *rivals)):
            return None
        if rivals:
            raise self.spellings[best].ambiguity(
                self._differences[best, rivals[0]], self.spellings[rivals[0]]
            )
        return Form(best, self.spellings[best].settle(self._facts[best]))

    def convert(self, survey: Survey) -> pa.Array | None:
        """The cells in the present form. `None` if there is none, or if they must be surveyed again."""
        form = self.form
        if form is None:
            return None
        if form == TEXT:
            return survey.cells if survey.cells.type == _STRING else None
        if not survey.readings or form.spelling is None:
            return pa.nulls(len(survey.cells), form.type)
        values = survey.readings.get(form.spelling, _UNTRIED).values
        if values is not None and values.type != form.type:
            values = values.cast(form.type, safe=False)
        return _without_numbers(values, self._listed) if self._listed and values is not None else values

    def promote(self, values: pa.Array | None, form: Form | None) -> pa.Array | None:
        """What `convert` gave under an earlier form, in the present one; `None` if that needs the text."""
        if values is None or form is None or self.form is None or form == self.form:
            return values
        if form.spelling is None and values.null_count == len(values):
            return pa.nulls(len(values), self.form.type)
        same_spelling = form.spelling is not None and form.spelling == self.form.spelling
        return values.cast(self.form.type, safe=False) if same_spelling else None


def _without(cells: pa.Array, marks: tuple[str, ...]) -> pa.Array:
    """Nulls in place of these cells."""
    if marks == ("",) and pc.min(pc.binary_length(cells)).as_py():
        return cells
    marked = pc.is_in(cells, pa.array(marks, _STRING))
    return pc.if_else(marked, None, cells) if pc.any(marked).as_py() else cells


def _without_numbers(values: pa.Array, listed: list[str]) -> pa.Array:
    """`na_values=[-999]` covers -999.0 too."""
    numbers = [float(mark) for mark in listed if re.fullmatch(r"-?\d{1,15}(\.\d*)?", mark)]
    if not numbers or not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        return values
    return pc.if_else(pc.is_in(values.cast(_FLOAT64, safe=False), pa.array(numbers)), None, values)
