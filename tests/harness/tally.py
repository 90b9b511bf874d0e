"""The last line of a test run. A C suite counts as its cases, not as one test."""

from collections import Counter


class Tally:
    def __init__(self):
        self._counts = Counter()
        self._skips = []

    def pytest_collectreport(self, report):
        self._counts["failed"] += report.failed

    def pytest_runtest_logreport(self, report):
        cases = dict(report.user_properties).get("cases") if report.when == "call" else None
        if cases:
            self._counts["passed"] += len(cases["passed"])
            self._counts["failed"] += max(len(cases["failed"]), report.failed)
            self._skips += [f"{report.nodeid}: {name}" for name in cases["skipped"]]
        elif report.skipped:
            self._skips.append(f"{report.nodeid}: {report.longrepr[-1]}")
        elif report.when == "call" or report.failed:
            self._counts[report.outcome] += 1

    def pytest_unconfigure(self):
        if self._skips:
            print(f"{len(self._skips)} skipped:", *sorted(self._skips), sep="\n  ")
        if self._skips or self._counts.total():
            print(f"{self._counts['passed']} passed, {self._counts['failed']} failed")
