"""conda-forge's MPIs, UCX, libfabric and rdma-core. Only `make test-newer` collects this file."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.cm import run_cm_pair
from tests.cluster.jobs import check_all_to_all
from tests.middleware import test_libfabric as libfabric
from tests.middleware import test_mpi as mpi
from tests.middleware.cards import CARDS, use_card
from tests.middleware.hosts import NETWORKS, move_to_new_host
from tests.middleware.traffic import Traffic
from tests.middleware.ucx import RUNS, check_perftest
from tools.launch import LOOPBACK
from tools.mpi import TRANSPORTS, UCX_TRANSPORTS, mca

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "verbena")
REPOSITORY = Path(__file__).parents[2]
PROFILES = ["default", *CARDS]
# Version 5 has no one-sided component over messages, so over libfabric that part takes UCX.
OPEN_MPI_5 = TRANSPORTS | {
    "libfabric": [
        *mca(pml="cm", mtl="ofi", osc="ucx", btl="self", mtl_ofi_provider_include="verbs;ofi_rxm"),
        *("-x", f"UCX_TLS={UCX_TRANSPORTS}"),
    ]
}


def reachable_copy(name):
    """The programs of a prefix, in a copy that the sandbox's user can reach."""
    assert (CACHE / name).is_dir(), "run `tools/setup newer`"
    with tempfile.TemporaryDirectory(prefix="verbena-newer-", dir="/tmp") as directory:
        Path(directory).chmod(0o755)
        for part in "bin", "etc", "include", "lib", "share":
            shutil.copytree(CACHE / name / part, Path(directory, part), symlinks=True)
        yield Path(directory, "bin")


@pytest.fixture(scope="session")
def newer():
    yield from reachable_copy("newer")


@pytest.fixture(scope="session")
def open_mpi():
    yield from reachable_copy("newer-open-mpi")


def compile_for_mpi(sandbox, programs, source):
    """By hand, since conda's mpicc wants conda's compiler."""
    program, libraries = sandbox.home / Path(source).stem, programs.parent / "lib"
    flags = [f"-I{programs.parent}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    command = ["cc", "-D_GNU_SOURCE", REPOSITORY / source, *flags, "-lmpi", "-o", program]
    subprocess.run(command, check=True)
    sandbox.environment["PATH"] = f"{programs}:{sandbox.environment['PATH']}"
    return sandbox.give(program)


@pytest.mark.parametrize("run", RUNS)
def test_ucx_perftest(sandbox, newer, run):
    if run == "rc-ucp_put_bw":
        # UCX 1.22's default fence reads with a key that it never had; see docs/programs.md.
        sandbox.environment["UCX_FENCE_MODE"] = "weak"
    check_perftest(sandbox, newer / "ucx_perftest", run)


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("run", ["rc-tag_bw", "rc-ucp_fadd", "ud-tag_lat"])
def test_ucx_on_cards(sandbox, newer, run, card):
    use_card(sandbox, card)
    check_perftest(sandbox, newer / "ucx_perftest", run)


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("endpoint", libfabric.SIZES)
def test_libfabric(sandbox, open_mpi, endpoint, profile):
    """conda-forge has no fi_pingpong, so the distribution's gets the newer library."""
    use_card(sandbox, profile)
    sandbox.environment["LD_LIBRARY_PATH"] = str(open_mpi.parent / "lib")
    assert f"{open_mpi.parent}/lib/libfabric" in sandbox.output(
        ["ldd", shutil.which("fi_pingpong")]
    )
    libfabric.test_pingpong(sandbox, endpoint, "ethernet")


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_open_mpi(sandbox, open_mpi, transport, profile):
    program = compile_for_mpi(sandbox, open_mpi, "tests/middleware/mpi_check.c")
    use_card(sandbox, profile)
    move_to_new_host(sandbox, NETWORKS["ethernet"])
    for part in "OPAL", "PRTE", "PMIX":
        sandbox.environment[f"{part}_PREFIX"] = str(open_mpi.parent)
    assert "(Open MPI) 5." in sandbox.output(["mpirun", "--version"])
    launcher = ["mpirun", "-n", mpi.RANKS, "--oversubscribe", "--bind-to", "none"]
    launcher += [*mca(mpi_yield_when_idle=1), *OPEN_MPI_5[transport]]
    mpi.check_job(sandbox, lambda _: [*launcher, *sandbox.verbena_run(program)])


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
    program = compile_for_mpi(sandbox, newer, "bench/all_to_all.c")
    assert "HYDRA" in sandbox.output(["mpirun", "--version"])
    check_all_to_all(sandbox, program, ["--isolation", isolation])
