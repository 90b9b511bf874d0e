"""Divides the tests between `make test`, which runs each case once, and `make test-all`."""

import pytest

from harness.needs import MAIN_TREE, trees_of


def case_of(item):
    """What the runs of one case have in common: everything but the configuration."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    others = {name: value for name, value in parameters.items() if name != "configuration"}
    return item.nodeid.partition("[")[0], repr(others)


def is_quick(item):
    return trees_of(item) == {MAIN_TREE} and not item.get_closest_marker("slow")


def first_runs(items):
    """One run of each case: the first that is quick, or else the first."""
    chosen = {}
    for item in sorted(items, key=lambda item: not is_quick(item)):
        chosen.setdefault(case_of(item), item)
    return set(chosen.values())


class Selection:
    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, config, items):
        quick = set(filter(is_quick, first_runs(items)))
        # pytest applies -k and -m here.
        yield
        option = config.option
        if option.part == "rest":
            kept = set(items) - quick
        elif option.file_or_dir or option.keyword or option.markexpr:
            kept = first_runs(items)
        else:
            kept = quick
        items[:] = [item for item in items if item in kept or item.nodeid in option.file_or_dir]
