"""Starts programs, and server and client pairs, for the tests, the benchmarks and the demo."""

import os
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

BUILD = Path(__file__).resolve().parents[1] / "build"
LOOPBACK = "127.0.0.1"
# Generous, because it only has to tell a hang from a busy machine.
TIMEOUT_SECONDS = 120.0
POLL_SECONDS = 0.005

Command = Sequence[object]


class ProgramError(Exception):
    """A program failed or hung. The text holds its command line and its output."""


@dataclass(frozen=True)
class Result:
    command: str
    status: int
    stdout: str
    stderr: str

    def __str__(self) -> str:
        return f"$ {self.command}\n{self.stdout}{self.stderr}[status {self.status}]"

    def check(self) -> "Result":
        if self.status != 0:
            raise ProgramError(self)
        return self


class Process:
    """A running program. Leaving its `with` block kills it and all that it started."""

    def __init__(self, command: Command, stdin: str = "", **popen_options: Any) -> None:
        words = [str(word) for word in command]
        self._command = shlex.join(words)
        # Files, unlike pipes, never block a program that nobody is reading yet.
        self._stdout, self._stderr = _scratch_file(), _scratch_file()
        with _scratch_file(stdin) as source:
            self._popen = subprocess.Popen(
                # A spinning program must not outlive a runner that was itself killed.
                ["setpriv", "--pdeathsig", "KILL", "--", *words],
                stdin=source,
                stdout=self._stdout,
                stderr=self._stderr,
                start_new_session=True,
                **popen_options,
            )
        self.pid = self._popen.pid

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self._stdout.close()
        self._stderr.close()

    def status(self) -> int | None:
        """None while it runs. Does not reap it, so its id stays ours until _end() has used it."""
        if self._popen.returncode is not None:
            return self._popen.returncode
        end = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if end is None:
            return None
        return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status

    def kill(self) -> Result:
        status = self._end()
        return Result(self._command, status, _contents(self._stdout), _contents(self._stderr))

    def send_signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def wait(self, timeout: float = TIMEOUT_SECONDS) -> Result:
        if not self._ends_within(timeout):
            raise ProgramError(f"still running after {timeout:g} s:\n{self.kill()}")
        return self.kill()

    def wait_until(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            ended = self._ends_within(POLL_SECONDS)
            if (ended or time.monotonic() > deadline) and not condition():
                raise ProgramError(f"never {what}:\n{self.kill()}")

    def wait_for_output(self, text: str) -> None:
        self.wait_until(lambda: text in _contents(self._stdout), f"printed {text!r}")

    def wait_for_listener(self, port: int) -> None:
        # Connecting to find out would use up the one connection that these servers accept.
        self.wait_until(lambda: _is_listening(self.pid, port), f"listened on port {port}")

    def _end(self) -> int:
        if self._popen.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        return self._popen.wait()

    def _ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.status() is None:
            if time.monotonic() > deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True


def _scratch_file(text: str = "") -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    os.pwrite(file.fileno(), text.encode(), 0)
    return file


def _contents(file: IO[bytes]) -> str:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), size, 0).decode(errors="replace")


def _is_listening(pid: int, port: int) -> bool:
    listen_state = "0A"
    for table in ("tcp", "tcp6"):
        with suppress(OSError), Path(f"/proc/{pid}/net/{table}").open() as rows:
            next(rows)
            for _, local, _, state, *_ in map(str.split, rows):
                if state == listen_state and local.endswith(f":{port:04X}"):
                    return True
    return False


@contextmanager
def reserved_port() -> Iterator[int]:
    """A TCP port that the kernel gives nobody else, yet a server with SO_REUSEADDR can take."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        yield holder.getsockname()[1]


Starter = Callable[[Command], Process]


@contextmanager
def started_pair(
    server: Command, client: Command | None = None, start: Starter = Process
) -> Iterator[tuple[Process, Process]]:
    """Starts `SERVER -p PORT` and then `CLIENT -p PORT HOST`. The client defaults to the server."""
    with reserved_port() as port, start([*server, "-p", port]) as serving:
        serving.wait_for_listener(port)
        with start([*(client or server), "-p", port, LOOPBACK]) as calling:
            yield serving, calling


def run_pair(
    server: Command, client: Command | None = None, start: Starter = Process
) -> tuple[Result, Result]:
    """Runs a pair to its end, and requires that both sides succeed."""
    with started_pair(server, client, start) as (serving, calling):
        return finish_pair(serving, calling)


def finish_pair(serving: Process, calling: Process) -> tuple[Result, Result]:
    """Waits for a started pair, and requires that both sides succeed."""
    sides = (serving, calling)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    # One side's failure would leave the other waiting until the deadline.
    while (statuses := {side.status() for side in sides}) in ({None}, {None, 0}):
        if time.monotonic() > deadline:
            break
        time.sleep(POLL_SECONDS)
    results = serving.kill(), calling.kill()
    if statuses != {0}:
        problem = "failed" if any(statuses) else f"still ran after {TIMEOUT_SECONDS:g} s"
        raise ProgramError(f"the pair {problem}:\n{results[0]}\n{results[1]}")
    return results
