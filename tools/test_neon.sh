#!/bin/bash
# Cross-compiles the kernels' and the thread pool's tests for AArch64, and runs them under qemu.
# Arguments go to the test program. It needs .env/, which `make build` creates, and the Debian packages below.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(qemu-user binutils-aarch64-linux-gnu libstdc++-12-dev-arm64-cross googletest)
gtest=/usr/src/googletest/googletest
out=build/neon

if ! command -v qemu-aarch64 >/dev/null || ! command -v aarch64-linux-gnu-ld >/dev/null ||
  [[ ! -d /usr/aarch64-linux-gnu/include/c++ || ! -d $gtest ]]; then
  echo "The cross tools are missing. Run: apt-get install ${packages[*]}" >&2
  exit 1
fi
if [[ ! -x .env/bin/clang++ ]]; then
  echo "The build environment is missing. Run: make build" >&2
  exit 1
fi

# Highway and fmt serve as headers alone: AArch64 has one instruction set here, so there is nothing to dispatch.
compiler=(.env/bin/clang++ --no-default-config --target=aarch64-linux-gnu --sysroot=/ --gcc-toolchain=/usr)
flags=(-std=c++20 -ffp-contract=off -DFMT_HEADER_ONLY -I. -Isrc -Itests/unit -isystem "$gtest" -isystem "$gtest/include"
  -idirafter .env/include)

# compile NAME OPTIMISATION SOURCE...: one object from all of the sources.
compile() {
  printf '#include "%s"\n' "${@:3}" >"$out/$1.cpp"
  "${compiler[@]}" "${flags[@]}" "$2" -c "$out/$1.cpp" -o "$out/$1.o"
}

portable=(src/base/{cgroup,error,mapped_memory,thread_pool}.cpp src/cache/{host_copy,layout,part}.cpp)
for source in src/backend/cpu/*.cpp; do
  [[ $source == *_simd.cpp ]] || portable+=("$source")
done

mkdir -p "$out"
compile kernels -O2 src/backend/cpu/kernels_simd.cpp
compile quantized -O2 src/backend/cpu/quantized_simd.cpp
compile portable -O0 "${portable[@]}"
compile tests -O0 tests/unit/backend/{attention,linear,quantized}_test.cpp tests/unit/base/thread_pool_test.cpp \
  "$gtest"/src/{gtest-all,gtest_main}.cc
"${compiler[@]}" --ld-path="$(command -v aarch64-linux-gnu-ld)" "$out"/{kernels,quantized,portable,tests}.o -o "$out/neon_test"
qemu-aarch64 -L /usr/aarch64-linux-gnu "$out/neon_test" --gtest_brief=1 "$@"
