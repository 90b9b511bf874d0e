"""Runs `verbena cluster` in the sandbox, with the nodes kept apart in either way."""

import pytest


@pytest.fixture(params=["namespaces", "loopback"])
def isolation(request):
    """A test that asks for this runs both ways. To fix one, parametrize the name."""
    return request.param


@pytest.fixture
def cluster(sandbox, isolation):
    """Makes the command line that runs a program in a new cluster. `verbena` is in its PATH."""
    sandbox.environment["PATH"] = f"{sandbox.command.parent}:{sandbox.environment['PATH']}"

    def command(*program, flags=()):
        return [sandbox.command, "cluster", "--isolation", isolation, *flags, "--", *program]

    return command
