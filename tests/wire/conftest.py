import pytest

pytest.register_assert_rewrite("tests.wire.captures", "tests.wire.puppet", "tests.wire.workload")

from harness.sandbox import Sandbox  # noqa: E402
from tests.wire.hosts import Host  # noqa: E402
from tools.network import JUMBO_MTU, Network  # noqa: E402


@pytest.fixture
def network(build, configuration):
    with Sandbox(build, configuration) as owner:
        if owner.run(["unshare", "--map-root-user", "--net", "true"]).status != 0:
            pytest.skip("this host allows no unprivileged namespaces")
        with Network(owner.start, owner.uid) as network:
            yield network


@pytest.fixture
def mtu():
    """A test parametrizes this name to give the interfaces another."""
    return JUMBO_MTU


@pytest.fixture
def hosts(build, configuration, network, mtu):
    """Two hosts that share a cable and nothing else."""
    nodes = network.add_pair(mtu)
    with Host(build, configuration, nodes[0]) as one, Host(build, configuration, nodes[1]) as other:
        yield one, other
