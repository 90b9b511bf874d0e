"""A sandbox in which our own library stands in the system's place."""

import pytest


@pytest.fixture
def real(sandbox):
    sandbox.environment |= {
        "LD_LIBRARY_PATH": sandbox.libraries,
        "LD_PRELOAD": sandbox.build / "tests/real/conceal.so",
        "TMPDIR": sandbox.home,
        "VERBENA_REAL": 1,
    }
    return sandbox
