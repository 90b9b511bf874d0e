"""Keeps files from calling one another in circles, going by their objects' symbols."""

import subprocess
from pathlib import Path

import pytest

from tools.launch import BUILD

SOURCES = Path(__file__).resolve().parents[1] / "src"


def symbols(object_file, which):
    listing = subprocess.check_output(["nm", "-gP", which, object_file], text=True)
    return {line.split()[0] for line in listing.splitlines()}


def callees(objects):
    """For each file, the other files whose symbols it uses."""
    defined = {name: symbols(path, "--defined-only") for name, path in objects.items()}
    needed = {name: symbols(path, "--undefined-only") for name, path in objects.items()}
    return {name: {other for other in objects if needed[name] & defined[other]} for name in objects}


def circles_in(graph):
    """Each group of files in which every one reaches every other."""
    reach = {name: set(called) for name, called in graph.items()}
    for middle in graph:
        for reached in reach.values():
            if middle in reached:
                reached |= reach[middle]
    groups = {
        tuple(sorted(other for other in reached if name in reach[other]))
        for name, reached in reach.items()
    }
    return sorted(groups - {()})


def test_a_circle_is_found_without_the_files_around_it():
    graph = {"top": {"a"}, "a": {"b"}, "b": {"c"}, "c": {"a", "bottom"}, "bottom": set()}
    assert circles_in(graph) == [("a", "b", "c")]


@pytest.mark.parametrize(
    ("folder", "built_in", "state_machines"),
    [
        ("dat", "src/dat/CMakeFiles/dat_objects.dir", [("completion.c", "ep_state.c")]),
        ("cm/rsocket", "src/CMakeFiles/rdmacm.dir/cm/rsocket", []),
    ],
    ids=["dat", "rsocket"],
)
def test_only_a_state_machine_is_a_circle(folder, built_in, state_machines):
    sources = (SOURCES / folder).glob("*.c")
    graph = callees({path.name: BUILD / built_in / f"{path.name}.o" for path in sources})
    assert any(graph.values()), "nm found no calls at all"
    assert circles_in(graph) == state_machines
