"""`cmake --install`, the Debian package, and both from a fresh clone."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tools.launch import BUILD, run_pair

CHECKOUT = BUILD.parent
BUILD_SECONDS = 900
FOREIGN_LIBRARIES = {
    "verbena": {"libdw.so.1", "libjansson.so.4", "libmnl.so.0"},
    "libverbena-dat.so": {"libdat2.so.2"},
}
OF_LIBC = r"ld-linux|lib(c|m|dl|pthread)\.so"
LIBRARIES = {
    "libibverbs.so",
    "libibverbs.so.1",
    "librdmacm.so",
    "librdmacm.so.1",
    "libverbena-dat.so",
    "libverbena-ibverbs.so",
    "libverbena-rdmacm.so",
    "libverbena-real-ibverbs.so",
    "libverbena-real-rdmacm.so",
    "libverbena-real-watch.so",
    "libverbena-real.so",
    "libverbena-shim.so",
    "libverbena-watch.so",
}


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True, umask=0o022)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_complete_and_private(prefix):
    files = {str(path.relative_to(prefix)) for path in prefix.rglob("*") if not path.is_dir()}
    assert {name for name in files if not name.startswith("share/doc/verbena/")} == {
        "bin/verbena",
        "share/man/man1/verbena.1",
        "share/bash-completion/completions/verbena",
        *(f"lib/verbena/{name}" for name in LIBRARIES),
    }
    assert {"share/doc/verbena/copyright", "share/doc/verbena/docs/command.md"} <= files
    dynamic = output_of("readelf", "-d", prefix / "bin/verbena", *prefix.glob("lib/verbena/*"))
    assert set(re.findall(r"R(?:UN)?PATH.*\[(.*)\]", dynamic)) == {"$ORIGIN"}


def assert_runs_perftest(sandbox, prefix):
    """Without privilege, through librdmacm too, and with no library from anywhere else."""
    assert sandbox.uid != 0
    run = [prefix / "bin/verbena", "run"]
    for flags in ([], ["--link", "wire"]):
        command = [*run, *flags, "ib_write_bw", "-F", "-s", 4096, "-n", 50]
        _, client = run_pair(command, start=sandbox.start)
        assert re.search(r"^ *4096 +50 +\d", client.stdout, re.MULTILINE)
    maps = sandbox.output([*run, "cat", "/proc/self/maps"])
    loaded = {Path(path) for path in re.findall(r" (/.*/lib(?:ibverbs|rdmacm|verbena).*)", maps)}
    assert [path.parent for path in loaded] == [prefix / "lib/verbena"] * 3


@pytest.mark.parametrize("name", ["moved", "two words"])
def test_an_installation_works_wherever_it_is_moved(sandbox, name):
    output_of("cmake", "--install", BUILD, "--prefix", sandbox.home / "first place")
    prefix = (sandbox.home / "first place").rename(sandbox.home / name)
    assert_complete_and_private(prefix)
    assert_runs_perftest(sandbox, prefix)
    sandbox.output([prefix / "bin/verbena", "run", sandbox.build / "examples/dat_ud"])


def assert_sound_package(package, prefix):
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    assert depends == f"libc6 (>= {platform.libc_ver()[1]}), libdw1, libjansson4, libmnl0\n"
    for binary in [prefix / "bin/verbena", *prefix.glob("lib/verbena/*")]:
        needed = set(re.findall(r"NEEDED.*\[(.*)\]", output_of("readelf", "-d", binary)))
        foreign = {name for name in needed - LIBRARIES if not re.match(OF_LIBC, name)}
        assert foreign == FOREIGN_LIBRARIES.get(binary.name, set())
    # No shlibs, trigger or script, with which the system would learn of our libraries.
    control = re.findall(r"^ *\d+ bytes.* (\w+) *$", output_of("dpkg-deb", "-I", package), re.M)
    assert sorted(control) == ["control", "md5sums"]
    for line in output_of("dpkg-deb", "--contents", package).splitlines():
        assert re.match(r"(drwxr-xr-x|-rw.r-.r-.|lrwxrwxrwx) root/root .* \./usr/", line)


def copy_of_the_tree(target):
    """The files as they are now, whether or not git knows of them."""

    def ignored(folder, names):
        at_top = Path(folder) == CHECKOUT
        return [name for name in names if at_top and re.match(r"\.|build(-|$)", name)]

    return shutil.copytree(CHECKOUT, target, ignore=ignored)


@pytest.mark.slow
def test_a_clone_and_its_package_run_perftest_with_the_checkout_deleted(sandbox):
    origin = copy_of_the_tree(sandbox.home / "origin")
    for path in [origin, *origin.rglob("*")]:
        sandbox.give(path)
    script = f"""
        git -C origin init -q && git -C origin add . &&
        git -C origin -c user.name=test -c user.email= commit -q -m tree &&
        git clone -q "file://$HOME/origin" "my checkout" &&
        umask 077 && make -C "my checkout" install deb PREFIX=~/.local JOBS={os.cpu_count()} \
            CMAKE_FLAGS=-DCMAKE_BUILD_TYPE=None &&
        mv "my checkout"/build/*.deb . && rm -rf origin "my checkout" &&
        dpkg --extract *.deb root
    """
    sandbox.start(["sh", "-c", script]).wait(BUILD_SECONDS).check()
    (package,) = sandbox.home.glob("*.deb")
    assert_sound_package(package, sandbox.home / "root/usr")
    for prefix in (sandbox.home / ".local", sandbox.home / "root/usr"):
        assert_complete_and_private(prefix)
        assert_runs_perftest(sandbox, prefix)
