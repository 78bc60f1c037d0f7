#!/bin/sh
# fetch_xgrammar.sh ENVIRONMENT: unpacks xgrammar's source archive into ENVIRONMENT/_deps/xgrammar.
# pip finds the archive, so PIP_INDEX_URL and pip.conf choose a mirror, and checks its hash.
set -eu
environment=$1
folder=$environment/_deps/xgrammar

rm -rf "$folder"
mkdir -p "$folder"
"$environment/bin/python" -I -m pip download --quiet --no-deps --no-binary xgrammar --no-build-isolation \
  --require-hashes --requirement cmake/xgrammar-source.txt --dest "$folder"
tar -xzmf "$folder"/xgrammar-*.tar.gz -C "$folder" --strip-components 1 --no-same-owner
rm "$folder"/xgrammar-*.tar.gz
