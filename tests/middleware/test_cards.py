"""UCX, libfabric and Open MPI on the card profiles."""

import pytest

from tests.middleware import test_libfabric as libfabric
from tests.middleware import test_mpi as mpi
from tests.middleware.cards import CARDS, use_card
from tests.middleware.ucx import check_perftest


@pytest.fixture(autouse=True, params=CARDS)
def _card(request, sandbox):
    use_card(sandbox, request.param)


@pytest.mark.parametrize("run", ["rc-tag_bw", "rc-ucp_fadd", "ud-tag_lat"])
def test_ucx(sandbox, run):
    check_perftest(sandbox, "ucx_perftest", run)


@pytest.mark.parametrize("endpoint", libfabric.SIZES)
def test_libfabric(sandbox, endpoint):
    libfabric.test_pingpong(sandbox, endpoint, "ethernet")


@pytest.mark.parametrize("transport", mpi.TRANSPORTS)
def test_open_mpi(sandbox, transport):
    mpi.test_every_memory_mode(sandbox, transport)
