"""Where a test's programs run: as which user, in which directory and on which fabrics."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tools import launch

RUNNER_IS_ROOT = os.geteuid() == 0
NOBODY = 65534
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
DENIED_CALLS = ("process_vm_readv", "process_vm_writev", "userfaultfd")


@dataclass(frozen=True)
class Configuration:
    """One way to run a program under Verbena."""

    memory: str = "auto"
    denied: bool = False
    sanitized: bool = False
    root: bool = False
    tsan: bool = False
    wire: bool = False

    def __str__(self):
        marks = [name for name, value in vars(self).items() if value is True]
        return "-".join([self.memory, *marks])

    @property
    def tree(self):
        """Where in build/ its programs are."""
        return "sanitized" if self.sanitized else "threads" if self.tsan else "."


DEFAULT = Configuration()
WIRE = Configuration(wire=True)
WAYS_TO_REACH_MEMORY = [
    Configuration(memory, denied) for memory in ("auto", "copy") for denied in (False, True)
]


def copy_build(source, target, parts=("bin", "lib")):
    """Copies parts of a build tree so that any user can run them."""
    for part in (part for part in parts if (source / part).exists()):
        leftovers = shutil.ignore_patterns("CMakeFiles", "Makefile", "*.cmake")
        shutil.copytree(source / part, target / part, symlinks=True, ignore=leftovers)
    for path in [target, *target.rglob("*")]:
        if not path.is_symlink():
            path.chmod(0o755)


class Sandbox(ExitStack):
    """Runs programs without privilege, in a clean environment, on fabrics of their own."""

    def __init__(self, build, configuration=DEFAULT, user=NOBODY):
        super().__init__()
        self.build = build / configuration.tree
        self.command = self.build / "bin/verbena"
        self.libraries = self.build / "lib/verbena"
        self._drops_root = RUNNER_IS_ROOT and not configuration.root
        self.uid = user if self._drops_root else os.geteuid()
        self.home = self._private_directory("/tmp")
        self.fabrics = self._private_directory("/dev/shm")
        self.environment = {
            "PATH": SYSTEM_PATH,
            "HOME": self.home,
            "LC_ALL": "C",
            "UBSAN_OPTIONS": "print_stacktrace=1",
            "VERBENA_DIR": self.fabrics,
        }
        self._launcher = []
        if configuration.denied:
            self._launcher = [build / "tests/tools/deny", *DENIED_CALLS, "--"]
        self._flags = [] if configuration.memory == "auto" else ["--memory", configuration.memory]
        if configuration.wire:
            self._flags += ["--link", "wire"]

    def _private_directory(self, parent):
        path = self.enter_context(tempfile.TemporaryDirectory(prefix="verbena-test-", dir=parent))
        return self.give(Path(path).resolve())

    def give(self, path):
        """Makes the sandbox's user the owner of a path."""
        os.chown(path, self.uid, -1)
        return path

    def verbena_run(self, *program, flags=()):
        """The command line that runs a program in this sandbox's configuration."""
        return [*self._launcher, self.command, "run", *self._flags, *flags, "--", *program]

    def start(self, command, stdin="", **variables):
        """Starts a command that ends with the test at the latest. None unsets a variable."""
        variables = self.environment | variables
        environment = {name: str(value) for name, value in variables.items() if value is not None}
        user = {"user": self.uid, "group": self.uid, "extra_groups": []} if self._drops_root else {}
        process = launch.Process(command, stdin, cwd=self.home, env=environment, **user)
        return self.enter_context(process)

    def run(self, command, stdin="", **variables):
        return self.start(command, stdin, **variables).wait()

    def output(self, command, stdin="", **variables):
        """What a command prints. It must succeed, and leave stderr alone."""
        result = self.run(command, stdin, **variables)
        assert (result.status, result.stderr) == (0, ""), str(result)
        return result.stdout

    def run_pair(self, *program):
        """Runs a program as server and as client under Verbena. Both must succeed."""
        return launch.run_pair(self.verbena_run(*program), start=self.start)
