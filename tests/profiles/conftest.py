import pytest

from tests.profiles.nics import TWO_NICS


@pytest.fixture
def host(sandbox):
    """What to put before a command to run it on a host with two interfaces."""
    unshare = ["unshare", "--map-root-user", "--net"]
    if sandbox.run([*unshare, "true"]).status != 0:
        pytest.skip("this host allows no unprivileged namespaces")
    holder = sandbox.start([*unshare, "sh", "-ec", TWO_NICS])
    holder.wait_for_output("ready")
    return ["nsenter", "--target", holder.pid, "--user", "--net", "--preserve-credentials"]
