"""Usage: python3 -m tools.build_tests PYTEST_ARGUMENT...

Builds what the tests that pytest selects with these arguments need, and no more.
JOBS and CMAKE_FLAGS come from the environment.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.launch import BUILD

CLANG = "-DCMAKE_C_COMPILER=clang"
SANITIZE = "-DVERBENA_SANITIZE=address,undefined"
FLAGS_OF_TREE: dict[str, list[str]] = {
    ".": [],
    "sanitized": [SANITIZE],
    # This is also the check that clang builds the whole product.
    "threads": [
        CLANG,
        "-DVERBENA_SANITIZE=thread",
        "-DCMAKE_BUILD_TYPE=None",
        "-DCMAKE_C_FLAGS=-gline-tables-only",
    ],
    # It is not optimized, as that would take longer than the short run does.
    "fuzz": [CLANG, SANITIZE, "-DVERBENA_FUZZ=ON", "-DCMAKE_BUILD_TYPE=Debug"],
}
QUIET = ["--log-level=WARNING", "-DCMAKE_RULE_MESSAGES=OFF", "-DCMAKE_TARGET_MESSAGES=OFF"]


def needs_of(arguments: list[str]) -> dict[str, list[str]]:
    """Maps each tree to its targets. pytest reports a bad argument itself, in the real run."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "needs.json")
        path.write_text("{}")
        pytest = [sys.executable, "-m", "pytest", "--collect-only", f"--write-needs={path}"]
        subprocess.run([*pytest, *arguments], capture_output=True, check=False)
        return dict(json.loads(path.read_text()))


def build(tree: str, targets: list[str]) -> None:
    directory = os.path.relpath(BUILD / tree)
    what = " ".join(targets) if len(targets) < 5 else f"{len(targets)} targets"
    print(f"Building {what} in {directory}/", flush=True)
    flags = [*QUIET, *shlex.split(os.environ.get("CMAKE_FLAGS", "")), *FLAGS_OF_TREE[tree]]
    flags.append(f"-DVERBENA_SELECTED={';'.join(targets)}")
    configure = ["cmake", "-S", str(BUILD.parent), "-B", directory, *flags]
    subprocess.run(configure, stdout=subprocess.DEVNULL, check=True)
    jobs = os.environ.get("JOBS", "1")
    subprocess.run(["cmake", "--build", directory, "-j", jobs, "--target", "selected"], check=True)


if __name__ == "__main__":
    try:
        for tree, targets in sorted(needs_of(sys.argv[1:]).items()):
            build(tree, targets)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
