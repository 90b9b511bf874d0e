"""rping in the namespaces that containers have, all made without privilege."""

import pytest

from harness.cm import rping_pair
from tools.launch import LOOPBACK

UNSHARE = ["unshare", "--map-root-user"]
OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount", "--mount-proc", "--ipc"]
# From the range for documentation, and only ever inside these namespaces.
SERVER, CLIENT = "198.51.100.1", "198.51.100.2"


@pytest.fixture(autouse=True)
def _namespaces(sandbox):
    if sandbox.run([*UNSHARE, "--net", *OWN_PROCESSES, "true"]).status != 0:
        pytest.skip("this host allows no unprivileged namespaces")


def container(*flags, setup="true"):
    return [*UNSHARE, *flags, "sh", "-ec", f'{setup}; exec "$@"', "sh"]


def networked_container(address):
    """Its subnet is on a cable that leads nowhere, so only the fabric can carry the traffic."""
    setup = f"""ip link set lo up; ip link add eth0 type veth peer name end
        ip address add {address}/24 dev eth0; ip link set end up; ip link set eth0 up"""
    return container("--net", *OWN_PROCESSES, setup=setup)


def test_a_network_namespace_with_only_loopback(sandbox):
    holder = sandbox.start([*container("--net", setup="ip link set lo up; echo up"), "sleep", 600])
    holder.wait_for_output("up")
    inside = ["nsenter", "--target", holder.pid, "--user", "--net", "--preserve-credentials"]
    rping_pair(sandbox, LOOPBACK, around=(inside, inside))


def test_two_pid_and_mount_namespaces(sandbox):
    rping_pair(sandbox, LOOPBACK, around=(container(*OWN_PROCESSES), container(*OWN_PROCESSES)))


def test_two_network_namespaces_with_an_address_each(sandbox):
    rping_pair(sandbox, SERVER, around=(networked_container(SERVER), networked_container(CLIENT)))
