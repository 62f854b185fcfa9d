"""Imports point one way, in the order that the architecture page gives."""

import ast
import graphlib
import re

import pytest
from support import ROOT

pytestmark = pytest.mark.one_backend

PACKAGE = ROOT / "fastframe"


def imports():
    """For each top-level part, the others that it imports, deferred imports included."""
    found = {}
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "fastframe":
                names = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                found.setdefault(part, set()).update(set(names) - {part})
    return found


def test_each_part_imports_only_those_above_it():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    rows = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    level = {name: at for at, row in enumerate(rows) for name in re.findall(r"`(\w+)(?:/|\.py)`", row)}
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= set(level)
    graph = imports()
    upwards = [
        (part, used) for part in level for used in graph.get(part, ()) if level.get(used, 0) > level[part]
    ]
    assert upwards == []
    graphlib.TopologicalSorter(graph).prepare()
