# The toolchain and the libraries. `make` creates this environment in .env/ when it is missing or out of date.
channels: [conda-forge, nodefaults]
dependencies:
  # toolchain
  - gcc_linux-64=14.4.0  # for libstdc++; Clang compiles
  - gxx_linux-64=14.4.0
  - sysroot_linux-64=2.28
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - mold=2.40.4
  - pkg-config=0.29.2
  - clangxx=21.1.8
  - compiler-rt=21.1.8
  # pip fetches xgrammar's source, and needs the last two to read its version
  - python=3.13.16
  - pip=26.2.1
  - scikit-build-core=1.1.1
  - setuptools-scm=10.3.4
  # compute and transport
  - libhwy=1.4.0
  - cutlass=4.3.5=h7bcfba5_0  # only headers
  - ucx=1.22.0
  - ucc=1.8.0
  - libhwloc=2.15.0
  - libxml2-devel  # hwloc.pc requires it
  - zlib
  - liblzma-devel
  # text
  - pcre2=10.47
  - libutf8proc=2.11.3
  # images
  - libpng=1.6.59
  - libjpeg-turbo=3.2.0
  - libwebp-base=1.6.0
  - libexif=0.6.26
  # serving
  - libboost-devel=1.90.0
  - nlohmann_json=3.12.0
  - zeromq=4.3.5
  - libcurl=8.23.0
  - openssl=3.6.5
  - xxhash=0.8.3
  - spdlog=1.17.0
  - fmt=12.1.0
  - prometheus-cpp=1.3.0
  - libopentelemetry-cpp=1.27.0
  - libopentelemetry-cpp-headers=1.27.0
  - yaml-cpp=0.8.0
  - libedit=3.1.20260512
  # tests
  - gtest=1.17.0
  - gmock=1.17.0
  - benchmark=1.9.5
