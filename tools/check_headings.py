#!/usr/bin/env python3
"""Checks that each C file under a folder opens with a comment, which should say the file's job."""

import sys
from collections.abc import Iterator
from pathlib import Path


def problems(root: Path) -> Iterator[str]:
    for source in sorted(root.rglob("*.[ch]")):
        if not source.read_text().startswith("/*"):
            yield f"{source}:1: open the file with a comment that says its job"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]))) or None)
