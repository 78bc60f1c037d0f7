#!/bin/sh
# create_environment.sh FILE FOLDER: makes FOLDER anew, as the conda environment that FILE describes.
set -eu
file=$1
folder=$2

# The files name x86-64's packages. Those for Arm have their own platform in their names, and other build strings.
described=$file
if [ "$(uname -m)" = aarch64 ]; then
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  described=$scratch/environment.yml
  sed -E 's/_linux-64/_linux-aarch64/; s/^( *- [^= ]+=[^= ]+)=h[0-9a-f]+_[0-9]+/\1/' "$file" >"$described"
fi

# A shell's `conda` or `micromamba` is often a function, and then only its variable finds the program.
for candidate in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
  if [ -n "$candidate" ] && installer=$(command -v "$candidate"); then
    echo "Creating $folder from $file with $installer"
    rm -rf "$folder"
    "$installer" env create --yes --prefix "$PWD/$folder" --file "$described"
    exit
  fi
done

cat >&2 <<'END'
Estafet's compiler and libraries come from conda-forge, and none of micromamba, mamba and conda is on PATH.
micromamba is one file and needs no root. Install it, open a new shell, and run make again:

    "${SHELL}" <(curl -L micro.mamba.pm/install.sh)

Other ways: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
END
exit 1
