"""The stock programs of perftest, with each flag wherever the tool accepts it."""

import re

import pytest

from harness.sandbox import DEFAULT, WAYS_TO_REACH_MEMORY, Configuration

ACCEPTED_FLAGS = {
    "ib_send_lat": ["", "-e", "-c UC", "-c UD"],
    "ib_send_bw": ["", "-b", "-q 8", "-c UC", "-c UD"],
    "ib_write_lat": ["", "-c UC"],
    "ib_write_bw": ["", "-b", "-q 8", "-c UC"],
    "ib_read_lat": [""],
    "ib_read_bw": ["", "-b", "-q 8"],
    "ib_atomic_lat": ["", "-A CMP_AND_SWAP"],
    "ib_atomic_bw": ["", "-b", "-q 8", "-A CMP_AND_SWAP"],
}
FEWEST_ITERATIONS = 5
# A latency is "inf" if perftest lost its CPU while it calibrated its clock.
RESULT_ROW = r"^ *(\d+) +\d+ +(?:\d+\.\d+|inf)"


def measured_sizes(sandbox, tool, iterations, *flags):
    _, client = sandbox.run_pair(tool, "-F", "-n", iterations, *flags)
    sizes = re.findall(RESULT_ROW, client.stdout, re.MULTILINE)
    return [int(size) for size in sizes]


def runs():
    """perftest spends most of a run calibrating its clock, so flags get only the two extremes."""
    extremes = [DEFAULT, Configuration("copy", denied=True)]
    for tool, choices in ACCEPTED_FLAGS.items():
        for flags in choices:
            for configuration in extremes if flags else WAYS_TO_REACH_MEMORY:
                name = f"{tool}{flags.replace(' ', '')}-{configuration}"
                yield pytest.param(tool, flags, configuration, id=name)


@pytest.mark.parametrize(("tool", "flags", "configuration"), runs())
def test_one_size(sandbox, tool, flags):
    # Past the send queue's depth of 128, so that it wraps. Short of the receive queue's 512, as
    # the unreliable transports would drop the excess and leave the server waiting.
    iterations = 300 if tool.endswith("_bw") else 20
    assert len(measured_sizes(sandbox, tool, iterations, *flags.split())) == 1


# The latency tools spend half a second or more on calibration for each of the 23 sizes.
@pytest.mark.parametrize(
    "tool",
    [
        pytest.param(tool, marks=[pytest.mark.slow] if tool.endswith("_lat") else [])
        for tool in ACCEPTED_FLAGS
        if "atomic" not in tool
    ],
)
def test_all_sizes(sandbox, tool):
    sizes = measured_sizes(sandbox, tool, FEWEST_ITERATIONS, "-a")
    assert sizes == [2**power for power in range(1, 24)]


def test_datagram_sizes_end_at_the_mtu(sandbox):
    sizes = measured_sizes(sandbox, "ib_send_bw", FEWEST_ITERATIONS, "-a", "-c", "UD")
    assert sizes == [2**power for power in range(1, 13)]
