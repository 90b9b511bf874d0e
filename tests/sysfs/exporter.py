"""Prometheus's node exporter, a Go program that reads sysfs without libc."""

import re
from urllib.request import ProxyHandler, build_opener

from tools.launch import reserved_port


def start_exporter(sandbox):
    """Returns its port."""
    with reserved_port() as port:
        program = [
            "prometheus-node-exporter",
            "--collector.disable-defaults",
            "--collector.infiniband",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        exporter = sandbox.start(sandbox.verbena_run(*program, flags=["--sysfs", "mount"]))
        exporter.wait_for_listener(port)
    return port


def scrape(port):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
        rows = re.findall(
            r'node_infiniband_(\w+)\{device="verbena0".*\} (.*)', page.read().decode()
        )
    return {name: float(value) for name, value in rows}
