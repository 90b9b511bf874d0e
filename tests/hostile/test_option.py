"""The --hostile option, the choice of behaviours and requests, and the journal."""

import json
import re

import pytest

from harness.python import ROOT
from harness.refusal import USAGE, assert_refused


def journal_of(sandbox, choice, seed=1):
    journal = sandbox.home / "journal"
    journal.write_text("")
    program = sandbox.build / "tests/tools/send_to_self"
    command = sandbox.verbena_run(program, flags=[f"--hostile={choice}", "--seed", seed])
    assert sandbox.output(command, VERBENA_JOURNAL=sandbox.give(journal)) == "hello\n"
    return [json.loads(line) for line in journal.read_text().splitlines()]


def behaviours_in(journal):
    return {name for line in journal for name in line.get("behaviours", [])}


@pytest.mark.parametrize(
    ("flag", "mention"),
    [
        ("--hostile=", "--hostile"),
        ("--hostile=late", "late-fetch"),
        ("--hostile=no-late", "late-fetch"),
        ("--hostile=all,,", "''"),
        ("--hostile=@3fa2:qp0", "@PROCESS"),
        ("--hostile=@3fa2:qp1:9-5", "@PROCESS"),
    ],
)
def test_a_bad_list_is_refused(sandbox, flag, mention):
    assert_refused(sandbox.run(sandbox.verbena_run("true", flags=[flag])), USAGE, mention)


def test_a_run_that_fails_says_its_seed(sandbox):
    script = "echo $VERBENA_SEED; exit 3"
    result = sandbox.run([sandbox.command, "run", "--hostile", "sh", "-c", script])
    assert result.status == 3
    assert f"--hostile=all --seed {int(result.stdout)}," in result.stderr


def test_a_run_that_passes_says_nothing(sandbox):
    assert sandbox.output(sandbox.verbena_run("true", flags=["--hostile"])) == ""


def test_env_gives_the_list_and_a_seed(sandbox):
    output = sandbox.output([sandbox.command, "env", "--hostile=no-cut-off"])
    assert 'export VERBENA_HOSTILE="no-cut-off"' in output
    assert re.search(r'export VERBENA_SEED="\d+"', output)


def test_a_list_selects_and_excludes(sandbox):
    everything = behaviours_in(journal_of(sandbox, "all"))
    assert {"cut-off", "qp-order", "junk-fields"} <= everything
    assert behaviours_in(journal_of(sandbox, "qp-order,junk-fields")) == {"qp-order", "junk-fields"}
    assert behaviours_in(journal_of(sandbox, "no-cut-off")) == everything - {"cut-off"}


def test_a_request_keeps_its_name_and_can_be_chosen_alone(sandbox):
    journal = journal_of(sandbox, "all")
    (post,) = (line for line in journal if line.get("event") == "post")
    (stack,) = (line for line in journal if "frames" in line and line["stack"] == post["stack"])
    assert stack["frames"][0]["module"].endswith("send_to_self")

    queue = f"@{post['process']}:{post['queue']}"
    assert behaviours_in(journal_of(sandbox, f"{queue}:1")) >= set(post["behaviours"])
    assert "junk-fields" not in behaviours_in(journal_of(sandbox, queue))
    assert behaviours_in(journal_of(sandbox, f"{queue}:3-9")) == set()


def test_the_manual_has_every_behaviour(sandbox):
    refusal = sandbox.run(sandbox.verbena_run("true", flags=["--hostile=?"])).stderr
    names = refusal.split("one of all, ")[1].strip().split(", ")
    assert re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs/hostile.md").read_text(), re.M) == names
