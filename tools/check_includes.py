#!/usr/bin/env python3
"""Checks that each folder of src/ includes only itself and the folders below it.

The layers must also work over any provider, so they may not reach the software device at all.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the top down. Folders on one level do not include each other.
LEVELS = [
    ["cli"],
    ["dat"],
    ["cm"],
    ["watch", "real"],
    ["shim"],
    ["verbs"],
    ["check", "fault", "hostile", "trace"],
    ["provider"],
    ["link"],
    ["link/local", "link/roce"],
    ["transport"],
    ["object"],
    ["memory"],
    ["fabric"],
    ["devtools"],
    ["base"],
]
DEPTH = {folder: depth for depth, folders in enumerate(LEVELS) for folder in folders}
LAYERS = {"check", "fault", "hostile", "trace", "devtools"}
SOFTWARE_DEVICE = {"provider", "link", "transport", "object", "memory"}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')


def folder_of(path: Path) -> str | None:
    """The innermost listed folder that holds a path relative to src/."""
    return next((str(parent) for parent in path.parents if str(parent) in DEPTH), None)


def objection(folder: str, header: Path, quoted: bool) -> str | None:
    target = None if ".." in header.parts else folder_of(header)
    if target is None:
        return f'write "{header}" as "folder/file.h"' if quoted else None
    if target != folder and DEPTH[target] <= DEPTH[folder]:
        return f"{folder}/ may not include {target}/, which is not below it"
    return None


def route_to_device(root: Path, header: Path, seen: set[Path]) -> list[Path]:
    """The headers that lead from this one to one of the software device. Empty if none do."""
    if header.parts[0] in SOFTWARE_DEVICE:
        return [header]
    if header in seen or not (root / header).is_file():
        return []
    seen.add(header)
    for line in (root / header).read_text().splitlines():
        match = INCLUDE.match(line)
        if match and (route := route_to_device(root, Path(match[2]), seen)):
            return [header, *route]
    return []


def layer_objection(root: Path, folder: str, header: Path) -> str | None:
    route = route_to_device(root, header, set()) if folder in LAYERS else []
    if not route:
        return None
    headers = " -> ".join(map(str, route))
    return f"{folder}/ is a layer, and may not reach the software device: {headers}"


def problems(root: Path) -> Iterator[str]:
    for source in sorted(root.rglob("*.[ch]")):
        folder = folder_of(source.relative_to(root))
        if folder is None:
            yield f"{source}: its folder is not in LEVELS of tools/check_includes.py"
            continue
        for number, line in enumerate(source.read_text().splitlines(), start=1):
            match = INCLUDE.match(line)
            if not match:
                continue
            header, quoted = Path(match[2]), match[1] == '"'
            if text := objection(folder, header, quoted) or layer_objection(root, folder, header):
                yield f"{source}:{number}: {text}"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]))) or None)
