# The reference for GGUF files. tests/harness/packages.py installs it.
channels: [conda-forge, nodefaults]
dependencies:
  - llama.cpp=9222=cpu*
