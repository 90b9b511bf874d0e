"""The command line, and how `verbena run` hands over to the program."""

import re
import shlex
import signal

import pytest

from harness.refusal import CANNOT_RUN, NOT_FOUND, SETUP, USAGE, assert_refused


def test_version(sandbox):
    assert re.fullmatch(r"verbena \d+\.\d+\.\d+\n", sandbox.output([sandbox.command, "--version"]))


@pytest.mark.parametrize(
    ("arguments", "mentions"),
    [
        ("--help", ["run", "env", "--version"]),
        ("-h", ["run", "env"]),
        ("run --help", ["PROGRAM", "--fabric NAME", "--memory auto|copy|share", "--devices N"]),
        ("env -h", ["--fabric NAME", "--format shell|dockerfile"]),
    ],
)
def test_help(sandbox, arguments, mentions):
    text = sandbox.output([sandbox.command, *arguments.split()])
    assert text.startswith("Usage: verbena ")
    assert [mention for mention in mentions if mention not in text] == []


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ("", "no command"),
        ("walk", "unknown command 'walk'"),
        ("--verbose", "unknown option '--verbose'"),
        ("run", "no program"),
        ("run --fabric a --", "no program"),
        ("run --fabrik=a true", "unknown option '--fabrik'"),
        ("run --fab a true", "unknown option '--fab'"),
        ("run --fabric", "--fabric needs a value"),
        ("run --fabric -- true", "--fabric needs a value"),
        ("run --fabric= true", "--fabric needs a value"),
        ("run --fabric --memory copy true", "--fabric needs a value"),
        ("run --fabric ../a true", "'../a'"),
        ("run --fabric 'two\nlines' true", "'two?lines'"),
        ("run --memory fast true", "auto, copy or share"),
        ("run --devices 0 true", "--devices: '0'"),
        ("run --devices -1 true", "--devices: '-1'"),
        ("run --devices 2x true", "--devices: '2x'"),
        ("run --devices 4294967297 true", "--devices: '4294967297'"),
        ("env --format csh", "shell|dockerfile"),
        ("env extra", "unexpected argument 'extra'"),
    ],
)
def test_bad_usage(sandbox, arguments, mention):
    assert_refused(sandbox.run([sandbox.command, *shlex.split(arguments)]), USAGE, mention)


def test_a_bad_variable_is_named(sandbox):
    result = sandbox.run(sandbox.verbena_run("true"), VERBENA_MEMORY="fast")
    assert_refused(result, USAGE, "VERBENA_MEMORY", "'fast'")


@pytest.mark.parametrize("program", ["no-such-program", "./no-such-program", ""])
def test_missing_program(sandbox, program):
    assert_refused(sandbox.run(sandbox.verbena_run(program)), NOT_FOUND, f"'{program}'")


def test_missing_program_with_a_closed_directory_in_the_path(sandbox):
    closed = sandbox.home / "closed"
    closed.mkdir(mode=0)
    result = sandbox.run(sandbox.verbena_run("no-such-program"), PATH=f"{closed}:/usr/bin")
    assert_refused(result, NOT_FOUND, "not found")


@pytest.mark.parametrize("program", ["./notes", "notes", "/tmp"])
def test_program_that_cannot_run(sandbox, program):
    (sandbox.home / "notes").touch()
    result = sandbox.run(sandbox.verbena_run(program), PATH=f"{sandbox.home}:/usr/bin")
    assert_refused(result, CANNOT_RUN, program, "Permission denied")


def test_output_that_cannot_be_written(sandbox):
    result = sandbox.run(["sh", "-c", '"$0" env >/dev/full', sandbox.command])
    assert_refused(result, SETUP, "No space left")


def test_stdio_and_status_are_the_programs(sandbox):
    result = sandbox.run(sandbox.verbena_run("sh", "-c", "cat; echo err >&2; exit 42"), "in\n")
    assert (result.status, result.stdout, result.stderr) == (42, "in\n", "err\n")


def test_options_end_at_the_program(sandbox):
    arguments = ["--help", "", "two words", "--", "--fabric"]
    printed = sandbox.output([sandbox.command, "run", "printf", "%s\n", *arguments])
    assert printed.splitlines() == arguments


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signals_reach_the_program(sandbox, number):
    script = f"""
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [{number:d}])
print("ready", flush=True)
sys.exit(signal.sigwait([{number:d}]))
"""
    program = sandbox.start(sandbox.verbena_run("python3", "-c", script))
    program.wait_for_output("ready")
    program.send_signal(number)
    assert program.wait().status == number


def test_death_by_signal_shows(sandbox):
    assert sandbox.run(sandbox.verbena_run("sh", "-c", "kill -KILL $$")).status == -signal.SIGKILL


def test_the_program_inherits_no_descriptor_of_ours(sandbox):
    listing = ["ls", "/proc/self/fd"]
    assert sandbox.output(sandbox.verbena_run(*listing)) == sandbox.output(listing)
