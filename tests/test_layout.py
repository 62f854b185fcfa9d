"""Imports point one way, in the order that the architecture page gives."""

import ast
import graphlib
import re
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.one_backend

PACKAGE = ROOT / "fastframe"


def imports():
    """For each file, as a path without its suffix, those that it imports, deferred imports included."""
    found = {}
    for path in PACKAGE.rglob("*.py"):
        used = found[path.relative_to(PACKAGE).with_suffix("")] = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "fastframe":
                module = Path(*node.module.split(".")[1:])
                used.update(file_of(module, alias.name) for alias in node.names)
    return found


def file_of(module, name):
    choices = (module / name, module / name / "__init__", module / "__init__")
    return next((file for file in choices if (PACKAGE / f"{file}.py").exists()), module)


def test_no_part_imports_from_one_below_it():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    rows = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    level = {name: at for at, row in enumerate(rows) for name in re.findall(r"`(\w+)(?:/|\.py)`", row)}
    level |= dict.fromkeys(["__init__", "__main__"], len(rows))
    graph = imports()
    assert {file.parts[0] for file in graph} == set(level) - {"csrc"}
    pairs = ((file, other) for file, used in graph.items() for other in used)
    assert [(file, other) for file, other in pairs if level[other.parts[0]] > level[file.parts[0]]] == []


def test_no_files_import_in_a_circle():
    graph = imports()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)
