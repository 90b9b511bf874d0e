"""Compilers and linkers work under `verbena run` as they do outside."""

import re

import pytest

# For each library, a function that needs no device.
CALLS = {
    "-l:libfabric.so.1": "fi_version",
    "-lmlx5": "mlx5dv_is_supported",
    "-lefa": "efadv_query_device",
    "-libverbs": "ibv_get_device_list",
    "-lrdmacm": "rdma_event_str",
}
LINKERS = ["gcc -fuse-ld=bfd", "gcc -fuse-ld=gold", "gcc -fuse-ld=lld", "clang"]


def write_program(sandbox, function):
    source = f"void {function}(void);\nint main(int n, char **v) {{ if (n > 1) {function}(); }}\n"
    (sandbox.home / "f.c").write_text(source)
    (sandbox.home / "f.c").chmod(0o644)


def needs_of(sandbox, program):
    """Its libraries and search paths, and its symbols with their versions."""
    named = re.findall(r"\((\w+)\).*\[(.*)\]", sandbox.output(["readelf", "--dynamic", program]))
    return named, sandbox.output(["nm", "--dynamic", program])


@pytest.mark.parametrize("library", CALLS)
def test_the_result_is_the_same_as_outside(sandbox, library):
    write_program(sandbox, CALLS[library])
    sandbox.output(["gcc", "-c", "f.c"])
    for linker in LINKERS:
        link = [*linker.split(), "f.o", library, "-o"]
        sandbox.output([*link, "outside"])
        sandbox.output(sandbox.verbena_run(*link, "inside"))
        assert needs_of(sandbox, "inside") == needs_of(sandbox, "outside")
    sandbox.output(["./inside"])
    sandbox.output(sandbox.verbena_run("./inside"))


@pytest.mark.parametrize("version", [25, 57, 65, 99])
def test_a_vendor_library_of_another_release_links_and_loads(sandbox, version):
    functions = [f"verbs_register_driver_{version}", "ibv_cmd_alloc_pd", "ibv_query_gid_type"]
    files = {
        "verbs.c": "".join(f"void {name}(void) {{}}\n" for name in functions),
        "verbs.map": f"IBVERBS_PRIVATE_{version} {{ *; }};",
        "vendor.c": "".join(f"void {name}(void);\n" for name in functions)
        + f"void vendor(void) {{ {'(); '.join(functions)}(); }}",
    }
    for name, text in files.items():
        (sandbox.home / name).write_text(text)
        (sandbox.home / name).chmod(0o644)
    write_program(sandbox, "vendor")
    shared = ["gcc", "-shared", "-fPIC", "-Wl,-z,now"]
    as_verbs = "-Wl,--version-script=verbs.map,-soname=libibverbs.so.1"
    sandbox.output([*shared, "verbs.c", as_verbs, "-o", "theirs.so"])
    sandbox.output([*shared, "vendor.c", "theirs.so", "-o", "vendor.so"])
    sandbox.output(sandbox.verbena_run("gcc", "f.c", "./vendor.so"))
    sandbox.output(sandbox.verbena_run("./a.out"))
    sandbox.output(["./a.out"], LD_LIBRARY_PATH=sandbox.libraries)
