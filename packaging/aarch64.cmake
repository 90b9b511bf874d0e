# A toolchain file for Debian's and Ubuntu's gcc-aarch64-linux-gnu. rdma-core's headers are the same
# on every architecture, so the host's serve. Libraries come only from the arm64 directories.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE arm64)
