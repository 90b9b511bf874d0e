"""What the device does of its own accord still works when packets are lost."""

import pytest

from harness.cmocka import cases_in
from harness.sandbox import WIRE


@pytest.mark.parametrize("configuration", [WIRE], ids=str)
@pytest.mark.parametrize("seed", range(1, 5))
def test_a_rendezvous_keeps_its_fin_until_the_data_has_come(sandbox, seed):
    suite = sandbox.build / "tests/extended/test_rendezvous"
    flags = ["--fault", "drop:rate=0.2", "--seed", seed]
    result = sandbox.run(sandbox.verbena_run(suite, "*receiver_sleeps*", flags=flags)).check()
    assert len(cases_in(result.stdout)["passed"]) == 3
