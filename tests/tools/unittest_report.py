"""Usage: unittest_report.py REPORT SCRIPT [ARGUMENT...]

Runs a script that calls unittest.main(), and writes its verdicts to REPORT as JSON.
"""

import json
import runpy
import sys
import unittest
from pathlib import Path

report = Path(sys.argv[1])


class ReportedResult(unittest.TextTestResult):
    def startTestRun(self):
        self.passed = {}

    def addSuccess(self, test):
        super().addSuccess(test)
        self.passed[test.id()] = ""

    def stopTestRun(self):
        verdicts = {
            "passed": self.passed,
            "failed": {test.id(): trace for test, trace in self.failures + self.errors},
            "skipped": {test.id(): reason for test, reason in self.skipped},
        }
        report.write_text(json.dumps(verdicts))


unittest.TextTestRunner.resultclass = ReportedResult
del sys.argv[:2]
sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
runpy.run_path(sys.argv[0], run_name="__main__")
