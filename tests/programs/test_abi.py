"""Our libraries stand in for the system's, and bring nothing else into a process."""

import re
import subprocess
from pathlib import Path

import pytest

from harness.sandbox import Configuration

# How rdma-core names its functions, for those that are newer than the system's library.
VERBS_NAME = re.compile(r"_*(ibv|verbs)_\w+|\w+_to_ibv_rate|execute_ioctl")
CM_NAME = re.compile(r"(rdma|repoll)_\w+")


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def system_library(name):
    return Path(output_of("gcc", f"-print-file-name={name}").strip())


def exports(library):
    """Maps each `name`, `name@VERSION` or `name@@DEFAULT_VERSION` to its name and version."""
    rows = map(str.split, output_of("nm", "--dynamic", "--defined-only", library).splitlines())
    symbols = [symbol for _, kind, symbol in rows if kind != "A"]
    return {symbol: re.fullmatch(r"(\w+)@*(.*)", symbol).groups() for symbol in symbols}


def names(library):
    return {name for name, _ in exports(library).values()}


def version_nodes(library):
    return set(re.findall(r"Index: .* Name: (\S+)", output_of("readelf", "-V", library)))


@pytest.fixture
def ours(sandbox):
    return sandbox.libraries / "libibverbs.so.1"


@pytest.fixture
def theirs():
    return system_library("libibverbs.so.1")


def test_public_symbols_have_the_systems_versions(ours, theirs):
    public = {s for s in exports(theirs) if "@@" in s and "PRIVATE" not in s}
    assert len(public) > 50
    assert public - set(exports(ours)) == set()


def test_private_symbols_and_version_nodes_are_there(ours, theirs):
    private = {name for name, version in exports(theirs).values() if "PRIVATE" in version}
    assert private and private - names(ours) == set()
    assert version_nodes(theirs) - version_nodes(ours) == set()


def test_libibverbs_exports_only_the_abi(ours, theirs):
    public = {n for n, version in exports(ours).values() if not version.startswith("VERBENA_")}
    assert {name for name in public - names(theirs) if not VERBS_NAME.fullmatch(name)} == set()


def test_the_shim_exports_only_libc_calls(sandbox):
    shim = sandbox.libraries / "libverbena-shim.so"
    assert names(shim) - names(system_library("libc.so.6")) == set()


def test_the_libraries_need_only_libc_and_each_other(sandbox):
    libraries = list(sandbox.libraries.iterdir())
    allowed = {"libc.so.6", "libpthread.so.0", "libdl.so.2", *(path.name for path in libraries)}
    allowed.add("libdat2.so.2")  # Only the provider, which libdat2 itself loads.
    for library in libraries:
        needed = re.findall(r"NEEDED.*\[(.+)\]", output_of("readelf", "--dynamic", library))
        assert [n for n in needed if n not in allowed and not n.startswith("ld-")] == []


def libraries_after_loading(sandbox, stem, *libraries):
    script = """
import ctypes, os, sys
for name in sys.argv[1:]:
    ctypes.CDLL(name, os.RTLD_NOW)
print(open("/proc/self/maps").read())
"""
    maps = sandbox.output(sandbox.verbena_run("python3", "-c", script, *libraries))
    return {Path(path) for path in re.findall(rf"/\S*/{stem}\.so\S*", maps)}


@pytest.mark.parametrize("name", ["libibverbs.so", "libibverbs.so.1"])
def test_dlopen_finds_ours(sandbox, ours, name):
    assert libraries_after_loading(sandbox, "libibverbs", name) == {ours.resolve()}


def test_every_vendor_library_loads(sandbox, ours, theirs):
    providers = sorted((theirs.parent / "libibverbs").glob("*.so"))
    assert providers
    loaded = libraries_after_loading(
        sandbox, "libibverbs", "libmlx5.so.1", "libefa.so.1", *providers
    )
    assert loaded == {ours.resolve()}


@pytest.mark.tree(".", "sanitized")
@pytest.mark.parametrize("configuration", [Configuration("auto"), Configuration("copy")], ids=str)
def test_a_program_built_with_asan_runs_on_the_plain_libraries(sandbox):
    program = sandbox.build / "sanitized/tests/tools/send_to_self"
    assert "__asan_init" in output_of("nm", program)
    assert sandbox.output(sandbox.verbena_run(program)) == "hello\n"


@pytest.fixture
def cm_libraries(sandbox):
    return sandbox.libraries / "librdmacm.so.1", system_library("librdmacm.so.1")


def test_librdmacm_has_the_systems_symbols_and_versions(cm_libraries):
    ours, theirs = cm_libraries
    assert len(exports(theirs)) > 50
    assert set(exports(theirs)) - set(exports(ours)) == set()
    assert version_nodes(theirs) - version_nodes(ours) == set()


def test_librdmacm_exports_only_the_abi(cm_libraries):
    ours, theirs = cm_libraries
    assert {n for n in names(ours) - names(theirs) if not CM_NAME.fullmatch(n)} == set()


@pytest.mark.parametrize("name", ["librdmacm.so", "librdmacm.so.1"])
def test_dlopen_finds_our_librdmacm(sandbox, cm_libraries, name):
    loaded = libraries_after_loading(sandbox, "librdmacm", name)
    assert loaded == {cm_libraries[0].resolve()}
