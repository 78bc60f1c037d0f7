# Toolchain file: the compiler of .env/, for AArch64 and the libraries of tests/arm/create_sysroot.sh.
include(${CMAKE_CURRENT_LIST_DIR}/environment.cmake)
unset(CMAKE_PREFIX_PATH)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER_TARGET aarch64-linux-gnu)
set(CMAKE_SYSROOT ${root}/build/arm/sysroot)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(CMAKE_EXE_LINKER_FLAGS_INIT "-B${prefix}/bin -fuse-ld=mold")
# The environment's pkg-config is a wrapper, which would guess each package's prefix.
set(PKG_CONFIG_EXECUTABLE ${prefix}/bin/pkg-config.bin CACHE FILEPATH "" FORCE)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR} ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig:${CMAKE_SYSROOT}/usr/share/pkgconfig)

# Only their sources are used, which are the same for every architecture.
set(XGRAMMAR_ROOT ${prefix}/_deps/xgrammar CACHE PATH "")
set(CUTLASS_INCLUDE_DIR ${prefix}/include CACHE PATH "")
