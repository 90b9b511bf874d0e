"""The rule of `make lint` that keeps the layers apart from the software device."""

import pytest

from tools import check_includes


def problems_in(root, includes):
    """`includes` maps each file to the one header that it includes."""
    for name, header in includes.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f'#include "{header}"\n')
    return [line for line in check_includes.problems(root) if "is a layer" in line]


@pytest.mark.parametrize("layer", ["check", "fault"])
@pytest.mark.parametrize("folder", ["provider", "link/roce", "transport", "object", "memory"])
def test_a_layer_may_not_include_the_software_device(tmp_path, layer, folder):
    assert len(problems_in(tmp_path, {f"{layer}/a.c": f"{folder}/b.h"})) == 1


def test_nor_through_other_headers(tmp_path):
    includes = {"check/a.c": "fabric/b.h", "fabric/b.h": "base/c.h", "base/c.h": "object/d.h"}
    [problem] = problems_in(tmp_path, includes)
    assert problem.endswith("fabric/b.h -> base/c.h -> object/d.h")


def test_other_includes_are_allowed_even_in_a_circle(tmp_path):
    includes = {"fault/a.c": "base/b.h", "base/b.h": "base/c.h", "base/c.h": "base/b.h"}
    assert problems_in(tmp_path, {**includes, "verbs/d.c": "provider/e.h"}) == []
