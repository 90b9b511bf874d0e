"""Builds programs as a user would: against the system's libraries."""

import functools
import subprocess
import tempfile
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[1] / "tools"


@pytest.fixture(scope="session")
def compiled():
    with tempfile.TemporaryDirectory(prefix="verbena-programs-", dir="/tmp") as directory:
        Path(directory).chmod(0o755)

        @functools.cache
        def compile_once(name, compiler="gcc", *flags):
            program = Path(directory, "".join([name, "-", compiler, *flags]))
            command = [compiler, "-g", *flags, SOURCES / f"{name}.c", "-o", program]
            subprocess.run([*command, "-pthread", "-libverbs", "-lrdmacm"], check=True)
            program.chmod(0o755)
            return program

        yield compile_once
