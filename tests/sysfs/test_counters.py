"""The ports' counters are live, in the process that sends and in any other."""

import re
import signal

import pytest

from harness.holder import hold_open
from harness.sandbox import DEFAULT, WIRE
from tests.sysfs.exporter import scrape, start_exporter

SIZE, WRITES = 4096, 100
TRAFFIC = ["ib_write_bw", "-F", "-s", SIZE, "-n", WRITES]
# A card counts headers too.
PAYLOAD, WITH_HEADERS = SIZE * WRITES, (SIZE + 256) * WRITES
COUNTER = "/sys/class/infiniband/verbena0/ports/1/counters/port_xmit_data"


@pytest.mark.parametrize("configuration", [DEFAULT, WIRE], ids=str)
def test_perftest_reports_what_it_sent(sandbox):
    _, client = sandbox.run_pair(*TRAFFIC, "-W", "counters/port_xmit_data")
    words = re.search(r"counters/port_xmit_data=(\d+)", client.stdout)
    assert PAYLOAD <= 4 * int(words[1]) <= WITH_HEADERS


@pytest.mark.parametrize(
    "way", [["--"], ["--sysfs", "mount", "--", "env", "-u", "LD_PRELOAD"]], ids=["libc", "mount"]
)
def test_an_open_counter_follows_other_processes(sandbox, way):
    script = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
seeking, positioned = open(sys.argv[1], "rb", 0), os.open(sys.argv[1], os.O_RDONLY)
print(int(seeking.read()), flush=True)
signal.sigwait([signal.SIGUSR1])
seeking.seek(0)
print(int(seeking.read()), int(os.pread(positioned, 64, 0)))
"""
    hold_open(sandbox)
    reader = sandbox.start(
        [sandbox.command, "run", *way, "/usr/bin/python3", "-c", script, COUNTER]
    )
    reader.wait_for_output("\n")
    sandbox.run_pair(*TRAFFIC)
    reader.send_signal(signal.SIGUSR1)
    before, sought, positioned = map(int, reader.wait().check().stdout.split())
    assert before == 0 and PAYLOAD <= 4 * sought == 4 * positioned <= WITH_HEADERS


@pytest.mark.parametrize("configuration", [DEFAULT, WIRE], ids=str)
def test_the_node_exporter_reports_the_traffic_of_others(sandbox):
    port = start_exporter(sandbox)
    assert scrape(port)["port_data_transmitted_bytes_total"] == 0
    sandbox.run_pair(*TRAFFIC)
    after = scrape(port)
    for direction in "transmitted", "received":
        assert PAYLOAD <= after[f"port_data_{direction}_bytes_total"] <= WITH_HEADERS
        assert after[f"port_packets_{direction}_total"] >= WRITES
