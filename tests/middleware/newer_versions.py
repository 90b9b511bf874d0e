"""conda-forge's MPICH, UCX and rdma-core tools. Only `make test-newer` collects this file."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.cm import run_cm_pair
from tests.cluster.jobs import check_all_to_all
from tests.middleware.traffic import Traffic
from tests.middleware.ucx import RUNS, check_perftest
from tools.launch import LOOPBACK

INSTALLED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "verbena/newer")


@pytest.fixture(scope="session")
def newer():
    """The programs, in a copy that the sandbox's user can reach."""
    assert INSTALLED.is_dir(), "run `tools/setup newer`"
    with tempfile.TemporaryDirectory(prefix="verbena-newer-", dir="/tmp") as directory:
        Path(directory).chmod(0o755)
        for part in "bin", "lib":
            shutil.copytree(INSTALLED / part, Path(directory, part), symlinks=True)
        yield Path(directory, "bin")


@pytest.mark.parametrize("run", RUNS)
def test_ucx_perftest(sandbox, newer, run):
    if run == "rc-ucp_put_bw":
        # UCX 1.22's default fence reads with a key that it never had; see docs/programs.md.
        sandbox.environment["UCX_FENCE_MODE"] = "weak"
    check_perftest(sandbox, newer / "ucx_perftest", run)


def test_devinfo(sandbox, newer):
    report = sandbox.output(sandbox.verbena_run(newer / "ibv_devinfo", "-v"))
    assert re.search(r"hca_id:\s+verbena0", report)
    assert "PORT_ACTIVE" in report


@pytest.mark.parametrize("kind", ["rc", "uc", "ud", "srq", "xsrq"])
def test_pingpong(sandbox, newer, kind):
    traffic = Traffic(sandbox)
    sandbox.run_pair(newer / f"ibv_{kind}_pingpong", "-g", 0, "-n", 20)
    assert traffic.total("requests") >= 2 * 20


CM_PAIRS = {
    "rping": (f"-s -a {LOOPBACK} -C 10 -V", f"-c -a {LOOPBACK} -C 10 -V"),
    "ucmatose": (f"-b {LOOPBACK}", f"-s {LOOPBACK}"),
    "udaddy": (f"-b {LOOPBACK}", f"-s {LOOPBACK}"),
    "rstream": (f"-b {LOOPBACK} -S 4096 -C 10 -I 1", f"-s {LOOPBACK} -S 4096 -C 10 -I 1"),
}


@pytest.mark.parametrize("program", CM_PAIRS)
def test_connection_manager(sandbox, newer, program):
    traffic = Traffic(sandbox)
    server, client = ([newer / program, *arguments.split()] for arguments in CM_PAIRS[program])
    run_cm_pair(sandbox, server, client)
    assert traffic.total("requests") >= 10


@pytest.mark.parametrize("isolation", ["namespaces", "loopback"])
def test_mpich_on_eight_nodes(sandbox, newer, isolation):
    # conda's mpicc wants conda's compiler.
    source, program = Path(__file__).parents[2] / "bench/all_to_all.c", sandbox.home / "all_to_all"
    libraries = newer.parent / "lib"
    flags = ["-D_GNU_SOURCE", f"-I{INSTALLED}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    subprocess.run(["cc", source, *flags, "-lmpi", "-o", program], check=True)
    sandbox.environment["PATH"] = f"{newer}:{sandbox.environment['PATH']}"
    assert "HYDRA" in sandbox.output(["mpirun", "--version"])
    check_all_to_all(sandbox, sandbox.give(program), ["--isolation", isolation])
