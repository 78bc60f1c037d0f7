#!/bin/sh
# create_environment.sh FILE FOLDER: makes FOLDER anew, as the conda environment that FILE describes.
set -eu
file=$1
folder=$2

# A shell's `conda` or `micromamba` is often a function, and then only its variable finds the program.
for candidate in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
  if [ -n "$candidate" ] && installer=$(command -v "$candidate"); then
    echo "Creating $folder from $file with $installer"
    rm -rf "$folder"
    exec "$installer" env create --yes --prefix "$PWD/$folder" --file "$file"
  fi
done

cat >&2 <<'END'
Estafet's compiler and libraries come from conda-forge, and none of micromamba, mamba and conda is on PATH.
micromamba is one file and needs no root. Install it, open a new shell, and run make again:

    "${SHELL}" <(curl -L micro.mamba.pm/install.sh)

Other ways: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
END
exit 1
