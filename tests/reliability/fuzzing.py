"""Seeded cases, and the ways in which they are damaged."""

import copy
import random
import traceback

import pytest
from support import SCALE

_ODD_VALUES = (
    *(None, True, False, "", "text", [], {}, [[]], [None], [0]),
    *(-1, 0, 1, 2, 3, 1.5, 2**62, 2**63, 2**64, -(2**63) - 1, 10**400, 1e308, float("inf"), float("nan")),
)


def campaign(cases, check):
    """`check(generator)` says how a case ended. Gives those endings, or fails with each distinct fault."""
    endings, faults = {}, {}
    for seed in range(int(cases * SCALE)):
        try:
            ending = check(random.Random(seed))
            endings[ending] = endings.get(ending, 0) + 1
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            report = f"seed {seed}\n{traceback.format_exc(-4)}"
            faults.setdefault((type(error), frame.filename, frame.lineno), report)
    print(endings)
    if faults:
        pytest.fail("\n".join(faults.values()), pytrace=False)
    return set(endings)


def mutated(content, generator, words):
    """Text or bytes with a few edits, some of which put in one of `words`."""
    for _ in range(generator.choice([1, 1, 2, 4])):
        start, other = (generator.randint(0, len(content)) for _ in range(2))
        span = generator.choice([1, 1, 2, 8])
        before, rest = content[:start], content[start:]
        match generator.choice(["insert", "insert", "replace", "replace", "delete", "copy", "cut"]):
            case "insert":
                content = before + generator.choice(words) + rest
            case "replace":
                content = before + generator.choice(words) + rest[span:]
            case "delete":
                content = before + rest[span:]
            case "copy":
                content = before + content[other : other + span] + rest
            case "cut":
                content = before
    return content


def _slots(node):
    if isinstance(node, (dict, list)):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _slots(node[key])


def mutated_tree(document, generator):
    """A copy of nested dicts and lists, with one entry removed, repeated, nudged or replaced."""
    document = copy.deepcopy(document)
    slots = list(_slots(document))
    parent, key = generator.choice(slots)
    value, edit = parent[key], generator.choice(["remove", "repeat", "nudge", "swap", "swap", "odd", "odd"])
    if edit == "remove":
        del parent[key]
    elif edit == "repeat" and isinstance(parent, list):
        parent.append(value)
    elif edit == "nudge" and isinstance(value, (int, float)):
        parent[key] = not value if isinstance(value, bool) else value + generator.choice([-2, -1, 1, 7])
    elif edit == "odd":
        parent[key] = generator.choice(_ODD_VALUES)
    else:
        # An entry of the same name from elsewhere is the likeliest to pass for valid.
        alike = [other[name] for other, name in slots if name == key and other[name] != value]
        parent[key] = copy.deepcopy(generator.choice(alike or _ODD_VALUES))
    return document
