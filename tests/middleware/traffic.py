"""What `verbena run --stats` reports."""

import json

KINDS = ("send", "write", "read", "atomic")


class Traffic:
    """Collects the report of every process that the sandbox runs from now on."""

    def __init__(self, sandbox):
        self._path = sandbox.home / "traffic.jsonl"
        sandbox.environment["VERBENA_STATS"] = self._path

    def reports(self):
        return [json.loads(line) for line in self._path.read_text().splitlines()]

    def total(self, unit, kinds=KINDS):
        return sum(report[kind][unit] for report in self.reports() for kind in kinds)
