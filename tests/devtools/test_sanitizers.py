"""Programs that are built with a sanitizer, on the libraries as they are installed."""

import pytest

from harness.sandbox import DEFAULT, WIRE, Configuration

COMPILERS = ["gcc", "clang"]
CONFIGURATIONS = [DEFAULT, Configuration("copy"), Configuration("share"), WIRE]
CORRECT = "refill churn completions builders shared-queue events cancel interrupt connection child"
NO_PAUSE = {"TSAN_OPTIONS": "atexit_sleep_ms=0"}

pytestmark = [
    pytest.mark.parametrize("configuration", CONFIGURATIONS, ids=str),
    pytest.mark.parametrize("compiler", COMPILERS),
]


@pytest.mark.parametrize("scenario", CORRECT.split())
def test_a_correct_program_has_no_race(sandbox, compiled, compiler, scenario):
    program = compiled("thread_scenarios", compiler, "-fsanitize=thread")
    assert sandbox.output(sandbox.verbena_run(program, scenario), **NO_PAUSE) == ""


@pytest.mark.parametrize("scenario", ["race-around-verbs", "race-after-posting"])
def test_a_real_race_is_found(sandbox, compiled, compiler, scenario):
    program = compiled("thread_scenarios", compiler, "-fsanitize=thread")
    result = sandbox.run(sandbox.verbena_run(program, scenario), **NO_PAUSE)
    assert result.status == 66, str(result)
    assert result.stderr.count("WARNING: ThreadSanitizer") == 1, str(result)
    assert "Location is global 'plain'" in result.stderr


@pytest.mark.parametrize("scenario", ["sends", "writes", "fetches", "left-open"])
def test_a_correct_program_has_no_bad_access_or_leak(sandbox, compiled, compiler, scenario):
    program = compiled("buffer_scenarios", compiler, "-fsanitize=address")
    assert sandbox.output(sandbox.verbena_run(program, scenario)) == ""


@pytest.mark.parametrize(
    ("scenario", "report"),
    [("bug-beyond-the-block", "heap-buffer-overflow"), ("bug-leak", "detected memory leaks")],
)
def test_a_bad_access_or_leak_is_found(sandbox, compiled, compiler, scenario, report):
    program = compiled("buffer_scenarios", compiler, "-fsanitize=address")
    assert report in sandbox.run(sandbox.verbena_run(program, scenario)).stderr
