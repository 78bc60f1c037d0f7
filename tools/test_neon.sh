#!/bin/bash
# Cross-compiles the backend's and the thread pool's tests for AArch64, and runs them under qemu.
# Arguments go to the test program. It needs .env/, which `make build` creates, and the Debian packages below.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(qemu-user binutils-aarch64-linux-gnu libstdc++-12-dev-arm64-cross googletest libhwloc15:arm64)
googletest=/usr/src/googletest
hwloc=/usr/lib/aarch64-linux-gnu/libhwloc.so.15
out=build/neon

if ! command -v qemu-aarch64 >/dev/null || ! command -v aarch64-linux-gnu-ld >/dev/null ||
  [[ ! -d /usr/aarch64-linux-gnu/include/c++ || ! -d $googletest || ! -e $hwloc ]]; then
  echo "The cross tools are missing. Run:" >&2
  echo "  dpkg --add-architecture arm64 && apt-get update && apt-get install ${packages[*]}" >&2
  exit 1
fi
if [[ ! -x .env/bin/clang++ ]]; then
  echo "The build environment is missing. Run: make build" >&2
  exit 1
fi

# Highway and fmt serve as headers alone: AArch64 has one instruction set here, so there is nothing to dispatch.
compiler=(.env/bin/clang++ --no-default-config --target=aarch64-linux-gnu --sysroot=/ --gcc-toolchain=/usr)
flags=(-std=c++20 -ffp-contract=off -Wno-deprecated-declarations -DFMT_HEADER_ONLY -I. -Isrc -Itests/unit
  -idirafter .env/include)
for folder in "$googletest"/google{test,mock}{,/include}; do flags+=(-isystem "$folder"); done

# compile OPTIMISATION SOURCE...: one object from all of the sources.
objects=()
compile() {
  local unit=$out/unit${#objects[@]}
  printf '#include "%s"\n' "${@:2}" >"$unit.cpp"
  "${compiler[@]}" "${flags[@]}" "$1" -c "$unit.cpp" -o "$unit.o"
  objects+=("$unit.o")
}

mkdir -p "$out"
portable=()
for source in $(find src/backend -name '*.cpp'); do
  if [[ $source == *_simd.cpp ]]; then compile -O2 "$source"; else portable+=("$source"); fi
done
compile -O0 "${portable[@]}"
compile -O0 src/base/{cgroup,error,mapped_memory,thread_pool,thread_spacing}.cpp \
  src/cache/{host_copy,layout,paged_memory,part}.cpp
compile -O0 tests/unit/backend/{attention,elementwise,expert,latent,linear,quantized,recurrent}_test.cpp \
  tests/unit/base/thread_pool_test.cpp
compile -O0 "$googletest"/googletest/src/{gtest-all,gtest_main}.cc "$googletest"/googlemock/src/gmock-all.cc
"${compiler[@]}" --ld-path="$(command -v aarch64-linux-gnu-ld)" "${objects[@]}" "$hwloc" -o "$out/neon_test"
qemu-aarch64 -E LD_LIBRARY_PATH=/usr/aarch64-linux-gnu/lib -L /usr/aarch64-linux-gnu "$out/neon_test" --gtest_brief=1 "$@"
