"""What a large project needs of findings: source lines, suppressions and JUnit files."""

import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.refusal import SETUP, USAGE, assert_refused
from harness.sandbox import RUNNER_IS_ROOT, Configuration, copy_build

CHECK_FAILED = 99
SOURCE = Path(__file__).resolve().with_name("two_mistakes.cpp")
DRAIN = "store::Pool<int, char*>::drain"


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    path = tmp_path_factory.mktemp("compiled") / "two_mistakes"
    subprocess.run(["clang++", "-g", "-O1", SOURCE, "-o", path, "-libverbs"], check=True)
    return path


@pytest.fixture
def program(sandbox, compiled):
    return Path(shutil.copy(compiled, sandbox.home))


def line_of(comment):
    lines = SOURCE.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(comment))


def run_accepting(sandbox, entries, *program, flags=()):
    (sandbox.home / "known").write_bytes(
        entries if isinstance(entries, bytes) else entries.encode()
    )
    sandbox.give(sandbox.home / "known")
    return sandbox.run(sandbox.verbena_run(*program, flags=["--suppress", "known", *flags]))


def reported(sandbox):
    return json.loads((sandbox.home / "report").read_text())["findings"]


def test_frames_have_lines_inlined_calls_and_demangled_names(sandbox, program):
    result = sandbox.run(sandbox.verbena_run(program, flags=["--report", "report"]))
    assert result.status == CHECK_FAILED
    inner, outer = line_of("the inlined call"), line_of("the outer call")
    assert f"verbena:     #0 store::release ({SOURCE}:{inner}, inlined)\n" in result.stderr
    assert f"verbena:     #1 {DRAIN} ({SOURCE}:{outer})\n" in result.stderr
    frame = reported(sandbox)[0]["stack"][0]
    assert (frame["function"], frame["module"], frame["line"]) == (DRAIN, str(program), outer)
    assert frame["inlined"] == [{"function": "store::release", "file": str(SOURCE), "line": inner}]


@pytest.mark.parametrize(
    ("entries", "status"),
    [
        ("check=destroyed-*", 0),
        ("function=store::release", 0),
        ("function=main program=two_* # a comment", 0),
        ('function="store::Pool<int, char*"', 0),
        ("library=two_mistakes", 0),
        ("\ufeff# saved on Windows\r\n\r\n\tcheck=destroyed-object \r\n", 0),
        ("check=destroyed-object function=other", CHECK_FAILED),
        ("check=destroyed-object severity=warning", CHECK_FAILED),
        ("library=libucx*\nprogram=two", CHECK_FAILED),
        ("", CHECK_FAILED),
    ],
)
def test_an_entry_accepts_a_finding_if_all_its_words_fit(sandbox, program, entries, status):
    result = run_accepting(sandbox, entries, program, flags=["--report", "report"])
    assert result.status == status, str(result)
    assert ("verbena: error:" in result.stderr) == bool(status)
    assert ("--check suppressed 1 finding\n" in result.stderr) == (not status)
    assert [finding["severity"] for finding in reported(sandbox)].count("error") == bool(status)


def test_the_summary_names_entries_that_matched_nothing(sandbox, program):
    result = run_accepting(sandbox, "program=*\n\ncheck=leek\n", program).check()
    assert result.stderr.count("matched nothing") == 1
    assert "/known:3 matched nothing: check=leek\n" in result.stderr


def test_a_baseline_accepts_the_old_mistake_and_not_a_new_one(sandbox, program):
    odd = program.rename(sandbox.home / 'a "b" [*]\\#\x1b<&>é')
    first = sandbox.run(sandbox.verbena_run(odd, flags=["--write-suppressions", "baseline"]))
    assert first.status == CHECK_FAILED
    baseline = (sandbox.home / "baseline").read_text()
    assert "\x1b" not in baseline + first.stderr
    run_accepting(sandbox, baseline, odd).check()

    both = run_accepting(sandbox, baseline, odd, "both", flags=["--junit", "junit.xml"])
    assert both.status == CHECK_FAILED
    assert "suppressed 1 finding\nverbena: --check found 1 error\n" in both.stderr
    suite = ElementTree.parse(sandbox.home / "junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    failed = suite.find("testcase[failure]")
    assert 'a "b" [*]\\#\ufffd<&>é' in failed.get("name")
    assert "store::Pool<int, long>::drain" in failed.find("failure").text


def test_a_baseline_grows(sandbox, program):
    run_accepting(sandbox, "check=leak\n", program, flags=["--write-suppressions", "known"])
    entries = (sandbox.home / "known").read_text().splitlines()[1:]
    assert [entry.split()[0] for entry in entries] == ["check=leak", "check=destroyed-object"]


def test_names_and_suppressions_need_no_parent(sandbox, program):
    (sandbox.home / "known").write_text("function=*char*\n")
    script = f'eval "$({sandbox.command} env --suppress known)"; cd /; exec {program} both'
    result = sandbox.run(["sh", "-c", script]).check()
    assert result.stderr.count("verbena: error:") == 1
    assert f"store::Pool<int, long>::drain ({SOURCE}:" in result.stderr


def test_a_sandboxed_process_starts_nothing_and_the_status_is_still_right(sandbox, program):
    result = run_accepting(sandbox, "function=store::release", program, "sandboxed").check()
    assert "--check suppressed 1 finding\n" in result.stderr


@pytest.mark.skipif(not RUNNER_IS_ROOT, reason="only root can become another user")
@pytest.mark.parametrize("configuration", [Configuration(root=True)], ids=str)
def test_a_process_that_can_no_longer_reach_the_files(sandbox, program):
    sandbox.home.chmod(0o700)
    copy_build(sandbox.build, sandbox.home / "private")
    run = [sandbox.home / "private/bin/verbena", "run", "--suppress", "known", program, "nobody"]
    (sandbox.home / "known").write_text("")
    assert f"{DRAIN} ({SOURCE}:" in sandbox.run(run).stderr
    (sandbox.home / "known").write_text("function=store::release")
    assert "verbena: error:" not in sandbox.run(run).check().stderr


def test_sweep_goes_on_past_a_known_finding(sandbox, program):
    result = sandbox.run([sandbox.command, "sweep", "--junit", "junit.xml", "--", program])
    assert "the first run has 1 error; only others will count" in result.stderr
    assert "runs went wrong" in result.stdout
    assert "misused" not in result.stdout
    cases = ElementTree.parse(sandbox.home / "junit.xml").findall("testsuite/testcase")
    assert "fail:verb=ibv_open_device,nth=1" in [case.get("name") for case in cases]


@pytest.mark.parametrize(
    ("entries", "mentions"),
    [
        ("# fine\nfunktion=main", ["known:2: 'funktion=main'", "check, severity, program"]),
        ("leak", ["known:1:", "KEY=GLOB"]),
        ("check= leak", ["has no value"]),
        ("check=leak,function=f", ["two keys in one word"]),
        ('function="a b', ["no closing quote"]),
        ("check=leak".encode("utf-16"), ["UTF-8"]),
    ],
)
def test_a_bad_entry_stops_the_run(sandbox, entries, mentions):
    assert_refused(run_accepting(sandbox, entries, "echo"), USAGE, *mentions)


@pytest.mark.parametrize(
    ("option", "status"),
    [("--suppress", USAGE), ("--junit", SETUP), ("--write-suppressions", SETUP)],
)
def test_a_bad_path_stops_the_run(sandbox, option, status):
    result = sandbox.run(sandbox.verbena_run("echo", flags=[option, "missing/file"]))
    assert_refused(result, status, "missing/file", "No such file")
