# Python for the end-to-end tests and their references. `make test` creates it in .env-test/.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - pytorch-cpu=2.14.1
  - uv=0.12.21
