"""A sandbox in which our own library stands in the system's place."""

import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def concealer(build, worker_id):
    library = build / f"conceal-{worker_id}.so"
    source = Path(__file__).with_name("conceal.c")
    subprocess.run(["gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    library.chmod(0o755)
    return library


@pytest.fixture
def real(sandbox, concealer):
    sandbox.environment |= {"LD_LIBRARY_PATH": sandbox.libraries, "LD_PRELOAD": concealer}
    sandbox.environment |= {"VERBENA_REAL": 1, "TMPDIR": sandbox.home}
    return sandbox
