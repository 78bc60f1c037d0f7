# Python for the end-to-end tests and their references, and the linters. `make test` creates it in .env-test/.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - pytorch-cpu=2.14.1
  - uv=0.12.21
  # From 22 on, clang-tidy skips system headers, which more than halves its time.
  - clang-tools=22.1.0
  - clang-22=22.1.0  # the compiler's own headers
