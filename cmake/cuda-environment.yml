# The CUDA compiler, which `make build CUDA=1` installs in .env-cuda/. It cannot share an environment with UCC.
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-tools=13.0.88
  - cuda-nvcc-dev_linux-64
  - cuda-nvvm-impl
  - cuda-cudart-dev
  - cuda-cudart-static
  - cuda-cuobjdump
