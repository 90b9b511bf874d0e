"""The man page and the bash completion say what `verbena --help` says."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

PACKAGING = Path(__file__).parents[2] / "packaging"
MANUAL = PACKAGING / "verbena.1"
BASH_COMPLETION = "/usr/share/bash-completion/bash_completion"


@pytest.fixture
def helps(sandbox):
    overview = sandbox.output([sandbox.command, "--help"])
    commands = re.findall(r"^  ([a-z]+)  ", overview, re.MULTILINE)
    assert "run" in commands
    return {command: sandbox.output([sandbox.command, command, "--help"]) for command in commands}


def options_in(text, indent):
    """Maps each option to what its value is called."""
    return dict(re.findall(rf"^ {{{indent}}}(--[a-z-]+) ?([A-Z|]+\b|\w+\|\S+)?", text, re.M))


@pytest.fixture(scope="module")
def manual():
    """Maps each heading to its text. One paragraph is one line."""
    command = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=1000n", "-rIN=7n", MANUAL]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    parts = re.split(r"^ {0,3}(\S.*)\n", result.stdout, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def test_the_manual_has_each_command_with_exactly_its_options(helps, manual):
    assert [name for name in manual if name.startswith("verbena ")] == [
        f"verbena {command}" for command in helps
    ]
    for command, text in helps.items():
        own = manual[f"verbena {command}"]
        groups = [manual[name] for name in re.findall(r"[A-Z]+ OPTIONS", own)]
        assert options_in("\n".join([own, *groups]), 7) == options_in(text, 2), command
        usage = text.partition("\n")[0].removeprefix("Usage: ")
        assert usage.replace(" [OPTION...]", "") in manual["SYNOPSIS"].replace(" [OPTION...]", "")


def test_the_manual_has_the_variables_that_the_reference_has(manual):
    def variables_in(text):
        return set(re.findall(r"VERBENA_[A-Z_]+", text))

    reference = (PACKAGING.parent / "docs/command.md").read_text()
    assert variables_in(manual["ENVIRONMENT"]) == variables_in(reference)


@pytest.fixture
def complete(sandbox):
    """What Tab offers at the end of a line, whose words are given as bash splits them."""
    shutil.copy(PACKAGING / "verbena.bash", sandbox.home)
    sandbox.give(sandbox.home / "verbena.bash")
    script = """
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE="$*" COMP_POINT=${#COMP_LINE}
        [[ -z $FRAMEWORK ]] || . "$FRAMEWORK"
        . ./verbena.bash
        _verbena "$1" "${COMP_WORDS[-1]#=}" "${COMP_WORDS[-2]}"
        printf '%s\n' "${COMPREPLY[@]}"
    """

    def complete(line, framework=None):
        command = ["bash", "-c", script, "bash", sandbox.command, *line.split(" ")]
        return set(sandbox.run(command, FRAMEWORK=framework).check().stdout.split())

    return complete


def test_completion_offers_each_command_option_and_choice(helps, complete):
    assert complete("") == {*helps, "--help", "--version"}
    for command, text in helps.items():
        assert complete(f"{command} --") == {*options_in(text, 2), "--help"}
        for option, value in options_in(text, 2).items():
            if value.islower():
                assert complete(f"{command} {option} ") == set(value.split("|"))


def test_completion_offers_the_profiles_that_the_help_names(helps, complete):
    names = re.search(r"--profile .*: (.*) or a file", helps["run"])[1].split(", ")
    assert complete("run --profile ") == {*names, "verbena.bash"}


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("ru", {"run"}),
        ("nonsense --", set()),
        ("run --memory = c", {"copy"}),
        ("run --link =", {"auto", "wire"}),
        ("run --memory copy --check --qu", {"--quiet"}),
        ("run --fault fail : verb = ibv_reg_mr --qu", {"--quiet"}),
        ("run --fault fail : verb = ", set()),
        ("run --fault port", {"port-down", "port-up"}),
        ("run --fabric ", set()),
        ("run --log verb", {"verbena.bash"}),
        ("run --netdev lo", {"lo"}),
        ("run ibv_devin", {"ibv_devinfo"}),
        ("sweep --limit 2 -- ibv_devin", {"ibv_devinfo"}),
        ("run -- cat verb", {"verbena.bash"}),
        ("run cat --qu", set()),
        ("fault fa", {"fail:verb="}),
        ("fault port-down cl", {"clear"}),
    ],
)
def test_completion(complete, line, offers):
    assert complete(line) == offers


def test_completion_hands_over_to_the_programs_own(complete):
    assert complete("run --quiet -- ibv_devin", BASH_COMPLETION) == {"ibv_devinfo"}
    assert complete("run --quiet -- ls --recur", BASH_COMPLETION) == {"--recursive"}
