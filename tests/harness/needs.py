"""Works out which programs of which build trees the selected tests need."""

import json
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from harness.sandbox import DEFAULT

TESTS = Path(__file__).parents[1]
MAIN_TREE = DEFAULT.tree
PROGRAM_SOURCES = (
    "tests/*/test_*.c",
    "tests/tools/*.c",
    "tests/middleware/*.c",
    "tests/real/*.c",
    "examples/*.c",
    "bench/*.c",
)


def parameter(item, name, default=None):
    return item.callspec.params.get(name, default) if hasattr(item, "callspec") else default


def trees_of(item):
    marker = item.get_closest_marker("tree")
    return set(marker.args) if marker else {parameter(item, "configuration", DEFAULT).tree}


@cache
def programs():
    """Maps each program's CMake target to the words that a test would name it by."""
    sources = (source for pattern in PROGRAM_SOURCES for source in TESTS.parent.glob(pattern))
    return {f"{path.parent.name}-{path.stem}": {path.parent.name, path.stem} for path in sources}


def imported_by(module):
    text = module.read_text()
    for package, names in re.findall(r"^from (?:tests\.)?([\w.]+) import (.*)", text, re.M):
        path = TESTS / package.replace(".", "/")
        yield path.with_suffix(".py")
        yield from (path / f"{name}.py" for name in re.findall(r"\w+", names))


@cache
def words_in(module):
    """Those of the module, of its folder's conftest.py, and of the test code that they import."""
    seen, waiting = set(), [module, module.with_name("conftest.py")]
    while waiting:
        path = waiting.pop()
        if path not in seen and path.is_file():
            seen.add(path)
            waiting += imported_by(path)
    # Nearly every test imports the sandbox, whose one program write_needs() takes care of.
    seen.discard(TESTS / "harness/sandbox.py")
    return {word for path in seen for word in re.findall(r"\w+", path.read_text())}


def programs_of(item):
    """A C suite needs itself. A Python test needs the programs that its code or its id names."""
    suite = parameter(item, "suite")
    if isinstance(suite, Path):
        return {f"{suite.parent.name}-{suite.name}"}
    words = words_in(item.path) | set(re.findall(r"\w+", item.name))
    return {target for target, names in programs().items() if names <= words}


def write_needs(items, path):
    needs = defaultdict(set)
    for item in items:
        for tree in trees_of(item):
            needs[tree] |= {"fuzz"} if tree == "fuzz" else {"product", *programs_of(item)}
        if parameter(item, "configuration", DEFAULT).denied:
            needs[MAIN_TREE].add("tools-deny")
    path.write_text(json.dumps({tree: sorted(targets) for tree, targets in needs.items()}))
