"""Runs stock ib_write_lat and ib_write_bw between two processes, and shows their results."""

import sys

from bench.programs import pinned_pair_output, under_verbena
from tools.launch import LOOPBACK, ProgramError

RUNS = {
    "Latency of 8-byte RDMA writes": "ib_write_lat -F -s 8 -n 10000",
    "Bandwidth of 64 KiB RDMA writes": "ib_write_bw -F -s 65536 -n 20000",
}


def result_table(output: str) -> list[str]:
    """perftest's column titles and its one row, without the set-up that comes before."""
    lines = output.splitlines()
    titles = next(number for number, line in enumerate(lines) if "#bytes" in line)
    return lines[titles : titles + 2]


def main() -> None:
    for title, program in RUNS.items():
        print(f"\n{title}, between two processes:")
        print(f"  build/bin/verbena run -- {program} &")
        print(f"  build/bin/verbena run -- {program} {LOOPBACK}\n", flush=True)
        print(*result_table(pinned_pair_output(under_verbena(*program.split()))), sep="\n")


if __name__ == "__main__":
    try:
        main()
    except ProgramError as error:
        sys.exit(f"The demo failed:\n{error}")
