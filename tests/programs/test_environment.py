"""The variables that `verbena run` sets and `verbena env` prints."""

import shutil

import pytest

from harness.refusal import SETUP, USAGE, assert_refused
from harness.sandbox import copy_build

USERS_LISTS = {
    "LD_PRELOAD": "libm.so.6",
    "LD_LIBRARY_PATH": "/opt/a::/opt/b c",
    "ASAN_OPTIONS": "detect_leaks=0 verbosity=0",
    "TSAN_OPTIONS": "verbosity=0",
    "DAT_OVERRIDE": "/opt/dat.conf",
}
PRINT_ENVIRONMENT = ["env", "-0", "-u", "PWD", "-u", "_", "-u", "SHLVL"]


def environment_of(sandbox, launcher, **variables):
    printed = sandbox.output([*launcher, *PRINT_ENVIRONMENT], **variables)
    return dict(entry.split("=", 1) for entry in printed.split("\0")[:-1])


def install(sandbox, name):
    copy_build(sandbox.build, sandbox.home / name)
    return sandbox.home / name / "bin/verbena"


def test_flags_win_over_variables(sandbox):
    flags = ["--fabric=a", "--fabric", "b", "--memory=copy"]
    launcher = sandbox.verbena_run(flags=flags)
    found = environment_of(sandbox, launcher, VERBENA_MEMORY="bad", VERBENA_DEVICES=2)
    assert [found[f"VERBENA_{name}"] for name in ("FABRIC", "MEMORY", "DEVICES")] == [
        "b",
        "copy",
        "2",
    ]


def test_a_relative_directory_becomes_absolute(sandbox):
    found = environment_of(sandbox, sandbox.verbena_run(), VERBENA_DIR="volume")
    assert found["VERBENA_DIR"] == f"{sandbox.home}/volume"


def test_the_users_lists_follow_ours(sandbox):
    ours = environment_of(sandbox, sandbox.verbena_run())
    both = environment_of(sandbox, sandbox.verbena_run(), **USERS_LISTS)
    for name, users in USERS_LISTS.items():
        assert both[name] == f"{ours[name]}:{users}"


def test_an_empty_library_path_does_not_add_the_current_directory(sandbox):
    found = environment_of(sandbox, sandbox.verbena_run(), LD_LIBRARY_PATH="")
    assert found["LD_LIBRARY_PATH"] == str(sandbox.libraries)


def test_nesting_changes_nothing(sandbox):
    outer = sandbox.verbena_run(flags=["--fabric", "a"])
    once = environment_of(sandbox, outer, **USERS_LISTS)
    assert environment_of(sandbox, [*outer, *sandbox.verbena_run()], **USERS_LISTS) == once


def test_an_inner_installation_replaces_the_outer(sandbox):
    inner = [install(sandbox, "inner"), "run"]
    nested = environment_of(sandbox, sandbox.verbena_run(*inner))
    assert nested["LD_PRELOAD"] == environment_of(sandbox, inner)["LD_PRELOAD"]


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_the_shell_form_equals_run(sandbox, shell):
    variables = USERS_LISTS | {"VERBENA_DIR": 'it\'s "$HOME" `id` \\ !\n*'}
    script = 'eval "$("$0" env --fabric a --devices 2)" && exec "$@"'
    launcher = sandbox.verbena_run(flags=["--fabric", "a", "--devices", 2])
    evaluated = environment_of(sandbox, [shell, "-c", script, sandbox.command], **variables)
    assert evaluated == environment_of(sandbox, launcher, **variables)


def test_the_dockerfile_form_extends_the_images_lists(sandbox):
    command = [sandbox.command, "env", "--format", "dockerfile", "--memory", "copy"]
    lines = sandbox.output(command, VERBENA_DIR='/volume/"$x', **USERS_LISTS).splitlines()
    ours = environment_of(sandbox, sandbox.verbena_run())
    assert set(lines) == {
        *(f'ENV {name}="{ours[name]}${{{name}:+:${name}}}"' for name in USERS_LISTS),
        r'ENV VERBENA_DIR="/volume/\"\$x"',
        'ENV VERBENA_MEMORY="copy"',
    }


def test_the_dockerfile_form_refuses_a_line_break(sandbox):
    result = sandbox.run([sandbox.command, "env", "--format=dockerfile"], VERBENA_DIR="/a\nb")
    assert_refused(result, USAGE, "VERBENA_DIR")


@pytest.mark.parametrize("name", ["elsewhere", "two words", "naïve's"])
def test_an_installation_can_move(sandbox, name):
    command = install(sandbox, name)
    assert "verbena0" in sandbox.output([command, "run", "ibv_devices"])
    maps = sandbox.output([command, "run", "cat", "/proc/self/maps"])
    assert f"/{name}/lib/verbena/libibverbs.so" in maps
    assert f"/{name}/lib/verbena/libverbena-shim.so" in maps


def test_the_command_works_through_a_link(sandbox):
    (sandbox.home / "link").symlink_to(sandbox.command)
    assert "verbena0" in sandbox.output(["./link", "run", "ibv_devices"])


@pytest.mark.parametrize("name", ["a:b", "a;b", "$LIB"])
def test_a_path_that_the_loader_would_misread_is_refused(sandbox, name):
    assert_refused(sandbox.run([install(sandbox, name), "run", "true"]), SETUP, name)


def test_missing_libraries_are_refused(sandbox):
    command = install(sandbox, "broken")
    shutil.rmtree(sandbox.home / "broken/lib")
    assert_refused(sandbox.run([command, "run", "true"]), SETUP, "broken/lib/verbena")
