# A thin front for CMake. docs/development.md describes the targets.

JOBS ?= $(shell nproc)
# Many tests spend their time waiting, so more of them run at once than there are cores.
WORKERS ?= $(shell expr 2 \* $(JOBS))
# Distribution packages install their modules for this interpreter, whichever comes first in PATH.
PYTHON ?= /usr/bin/python3
CMAKE_FLAGS ?=
ARGS ?=
PREFIX ?= /usr/local
AARCH64 := -DCMAKE_TOOLCHAIN_FILE=packaging/aarch64.cmake --no-warn-unused-cli

MAKEFLAGS += --no-print-directory
export CMAKE_FLAGS
export PYTHONDONTWRITEBYTECODE := 1

configure = cmake -S . -B $(1) --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF \
	-DCMAKE_TARGET_MESSAGES=OFF $(CMAKE_FLAGS) $(2) >/dev/null
compile = echo "Building $(2) in $(1)/" && cmake --build $(1) -j $(JOBS) --target $(2)
build_tests = JOBS=$(JOBS) $(PYTHON) -m tools.build_tests $(1)
# After `sudo make install` this file is root's, and CMake could not rewrite it.
forget_last_install = rm -f build/install_manifest.txt

.PHONY: all product install deb cross demo test test-all soak hostile fuzz test-newer interop bench lint clean
.NOTPARALLEL:

all:
	@tools/setup build
	@$(call configure,build)
	@$(call compile,build,all)

product:
	@tools/setup build
	@$(call configure,build)
	@$(call compile,build,product)

# Not every shell expands the ~ of PREFIX=~/.local.
install: export VERBENA_PREFIX = $(patsubst ~/%,$(HOME)/%,$(PREFIX))
install: product
	@$(forget_last_install)
	@umask 022 && cmake --install build --prefix "$$VERBENA_PREFIX" >/dev/null
	@echo "Installed $$DESTDIR$$VERBENA_PREFIX/bin/verbena"

deb: product
	@$(forget_last_install)
	@umask 022 && cd build && cpack

cross:
	@tools/setup build cross
	@$(call configure,build/aarch64,$(AARCH64))
	@$(call compile,build/aarch64,all)

demo: all
	@tools/setup demo
	@$(PYTHON) -m bench.demo

test:
	@tools/setup build test
	@$(call build_tests,--part=once $(ARGS))
	@$(PYTHON) -m pytest -n $(WORKERS) --part=once $(ARGS)

test-all:
	@tools/setup build test
	@$(call build_tests,--part=rest $(ARGS))
	@$(PYTHON) -m pytest -n $(WORKERS) --part=rest $(ARGS)

test-newer: all
	@tools/setup test newer
	@$(call configure,build)
	@$(call compile,build,tests)
	@$(PYTHON) -m pytest -n $(JOBS) tests/middleware/newer_versions.py $(ARGS)

interop: all
	$(if $(GUEST),,$(error Set GUEST to a command that boots Soft-RoCE; see docs/between-hosts.md))
	@tools/setup test
	@$(call compile,build,tools-cm_listeners tools-nvme_target tools-real_scenarios)
	@$(PYTHON) -m pytest tests/wire/soft_roce.py tests/real/on_soft_roce.py $(ARGS)

soak: all
	@tools/setup test
	@$(call configure,build)
	@$(call compile,build,soak-test_kills soak-test_stops soak-test_shared_socket \
		cm-test_random_kills scale-test_processes)
	@set -e; for flags in "--memory auto" "--memory copy" "--link wire"; do echo "With $$flags:"; \
		run="build/bin/verbena run --fabric soak-$$$$ $$flags --"; \
		TEST_LENGTH=$${TEST_LENGTH:-1000} $$run build/tests/soak/test_kills; \
		TEST_LENGTH=30 $$run build/tests/cm/test_random_kills; done
	@set -e; for memory in auto copy; do echo "With stops, and --memory $$memory:"; \
		TEST_LENGTH=$${TEST_LENGTH:-5000} build/bin/verbena run --fabric soak-$$$$ \
			--memory $$memory -- build/tests/soak/test_stops; done
	@TEST_LENGTH=$${TEST_LENGTH:-5000} build/bin/verbena run --fabric soak-$$$$ --link wire -- \
		build/tests/soak/test_shared_socket
	@build/bin/verbena run --fabric soak-$$$$ --link wire -- build/tests/scale/test_processes

hostile:
	@tools/setup build test
	@$(call build_tests,tests/hostile)
	@set -e; for flags in "--memory auto" "--memory copy" "--link wire"; do echo "With $$flags:"; \
		printf '%s\n' ordering requests completions early_completion | \
			TEST_LENGTH=$${TEST_LENGTH:-100000} xargs -P 4 -I SUITE build/bin/verbena run \
				--fabric hostile-$$$$-SUITE $$flags -- build/tests/hostile/test_SUITE; done
	@HOSTILE_SEEDS=$${HOSTILE_SEEDS:-20} $(PYTHON) -m pytest -n $(JOBS) \
		tests/hostile/test_stock_programs.py $(ARGS)

fuzz:
	@tools/setup build test
	@$(call build_tests,tests/fuzz)
	@mkdir -p build/fuzz/corpus
	@cd build/fuzz && VERBENA_FABRIC=fuzz bin/fuzz -max_total_time=600 -len_control=0 \
		-max_len=512 $(ARGS) corpus

bench:
	@tools/setup build bench
	@$(call configure,build)
	@$(call compile,build,all)
	@$(PYTHON) -m bench $(ARGS)

lint:
	@tools/setup build lint
	@$(call configure,build)
	@tools/lint $(ARGS)

clean:
	rm -rf build
