"""Reads what a cmocka suite prints."""


def cases_in(report):
    """Maps each verdict to its cases. One that started and got no verdict has failed."""
    cases = {"passed": [], "failed": [], "skipped": []}
    for started in report.split("[ RUN      ] ")[1:]:
        name = started.partition("\n")[0]
        if f"[       OK ] {name}\n" in started:
            cases["passed"].append(name)
        elif f"[  SKIPPED ] {name}\n" in started:
            cases["skipped"].append(name)
        else:
            cases["failed"].append(name)
    return cases
