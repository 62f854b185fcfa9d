"""The manual: its examples run, its links lead somewhere, and the reference matches the code."""

import inspect
import os
import re
import textwrap
from unittest import mock
from urllib.parse import unquote

import pytest
from support import ROOT

import fastframe as ff

pytestmark = pytest.mark.one_backend

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
REFERENCE = ROOT / "docs" / "reference.md"


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def text_of(page):
    return page.read_text(encoding="utf-8")


def compiled(page, language):
    """The page's blocks, with its own line numbers for tracebacks."""
    text = text_of(page)
    for block in FENCE.finditer(text):
        if block[1] == language:
            above = "\n" * text.count("\n", 0, block.start(2))
            yield compile(above + textwrap.dedent(block[2]), str(page), "exec")


@each([page for page in PAGES if "```python" in text_of(page)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name == "README.md":
        (tmp_path / "wine.csv").write_text("acidity,sugar,quality\n" + "7.4,1.9,5\n7.8,2.6,6\n" * 10)
    blocks, names = list(compiled(page, "python")), {"__name__": "__main__"}
    assert len(blocks) == text_of(page).count("```python")
    with mock.patch.dict(os.environ):
        for block in blocks:
            exec(block, names)


def test_the_examples_that_need_a_gpu_or_a_cluster_compile():
    for page in PAGES:
        assert len(list(compiled(page, "py"))) == text_of(page).count("```py\n")


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each(PAGES)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "code", FENCE.sub("", text_of(page)))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def spelt(function):
    """The parameters without `self` and without annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


def members(owner):
    """The public names that our own classes give it."""
    ours = [base for base in owner.__mro__ if base.__module__.startswith("fastframe")]
    return {name for base in ours for name in vars(base) if not name.startswith("_")}


def test_the_reference_has_every_public_name_with_its_signature():
    text = text_of(REFERENCE)
    for name in ff.__all__:
        is_called = name not in ("__version__", "DataError", "Schema")
        assert f"`ff.{name}{spelt(getattr(ff, name)) if is_called else ''}`" in text


@pytest.mark.parametrize(
    ("prefix", "owners"),
    [
        ("dataset", [ff.Dataset]),
        ("stream", [ff.Stream]),
        ("schema", [ff.Schema]),
        ("ragged", [ff.Ragged]),
        ("loader", [ff.Loader]),
        ("sampler", [ff.BatchSampler, ff.LengthSampler]),
    ],
)
def test_the_reference_has_the_members_with_their_signatures(prefix, owners):
    pattern = rf"`(?:{prefix}|ff\.{owners[0].__name__})\.(\w+)(\(.*?\))?`"
    listed = dict(re.findall(pattern, text_of(REFERENCE)))
    # A loader drives its sampler through these.
    internal = (
        {"attach", "begin", "finish", "sampler", "sharded", "steps_left"} if prefix == "sampler" else set()
    )
    for owner in owners:
        found = {name: getattr(owner, name) for name in members(owner) - internal}
        assert listed == {name: spelt(member) if callable(member) else "" for name, member in found.items()}


def test_the_reference_has_every_environment_variable():
    sources = [ROOT / "setup.py", *(ROOT / "fastframe").rglob("*.py")]
    pattern = r'environ(?:\.get\(|\[)"(\w+)"|"(FASTFRAME_\w+)"'
    read = {one or other for path in sources for one, other in re.findall(pattern, text_of(path))}
    listed = set(re.findall(r"`([A-Z][A-Z_]+)`", text_of(REFERENCE)))
    assert "FASTFRAME_CACHE" in read and read <= listed
    assert {name for name in listed if name.startswith("FASTFRAME_")} <= read
