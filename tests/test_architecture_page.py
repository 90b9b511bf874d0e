"""docs/architecture.md agrees with the code that it describes."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text()


def test_it_lists_every_lock_rank_in_order():
    ranks = re.findall(r"\bX\(([A-Z_]+)\)", (ROOT / "src/base/lock_rank.h").read_text())
    table = PAGE.split("| Ranks, in order |")[1].split("\n\n")[0]
    assert ranks and re.findall(r"`([A-Z_]+)`", table) == ranks


def test_the_source_files_that_it_names_exist():
    named = re.findall(r"`(\w+/[\w/]+\.[ch])`", PAGE)
    assert named and [name for name in named if not (ROOT / "src" / name).exists()] == []
