"""A short run of the fuzzer. `make fuzz` runs it for longer."""

import shutil

import pytest

from tools.launch import BUILD

RUNS = 3000


@pytest.mark.tree("fuzz")
def test_a_seeded_run_finds_nothing(sandbox):
    fuzzer = shutil.copy(BUILD / "fuzz/bin/fuzz", sandbox.home)
    result = sandbox.run([fuzzer, "-seed=1", f"-runs={RUNS}", "-len_control=0", "-max_len=512"])
    assert f"Done {RUNS} runs" in result.check().stderr
