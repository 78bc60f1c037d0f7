#!/bin/bash
# create_sysroot.sh FOLDER: makes FOLDER anew, with Debian's libraries for AArch64. It needs apt, Debian's keyring and
# .env/. It keeps apt's state to itself, so it needs no root and installs nothing.
set -euo pipefail

packages=(libstdc++-14-dev libbenchmark-dev libboost-context1.88-dev libcurl4-openssl-dev libfmt-dev libgmock-dev
  libhwloc-dev libhwy-dev libpcre2-dev libspdlog-dev libssl-dev libucx-dev libutf8proc-dev libxxhash-dev libyaml-cpp-dev
  libzmq3-dev nlohmann-json3-dev prometheus-cpp-dev libedit-dev libexif-dev libjpeg62-turbo-dev libpng-dev libwebp-dev)
# These are large, and only tools and UCX's module for AMD's GPUs ask for them.
unused='perl|llvm|libz3|libamd|libhsa|san[0-9]$'
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

if ! command -v apt-get >/dev/null || [[ ! -e $keyring ]]; then
  echo "The libraries for Arm come from Debian, which takes apt-get and the package debian-archive-keyring." >&2
  exit 1
fi

rm -rf "$1"
mkdir -p "$1"
sysroot=$(realpath "$1")
environment=$PWD/.env
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
cd "$state"

mkdir -p lists/partial archives/partial
touch status
echo "deb [signed-by=$keyring] http://deb.debian.org/debian trixie main" >sources.list
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
  -o Dir::State="$state" -o Dir::State::Status="$state/status" -o Dir::Cache="$state"
  -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=-)
"${apt[@]}" update
"${apt[@]}" install --simulate --no-install-recommends "${packages[@]}" | awk '$1 == "Inst" { print $2 }' |
  grep -vE "$unused" | xargs "${apt[@]}" download
for package in *.deb; do dpkg-deb --extract "$package" "$sysroot"; done

cd "$sysroot"
# Clang reaches the standard headers through lib/.., which Ninja takes for this folder.
ln -s usr/{lib,include} .
# Boost and Highway are nearly all headers, and the code needs the pinned versions of those.
rm -r usr/include/{boost,hwy}
ln -s "$environment"/include/{boost,hwy,ucc} usr/include
# Debian has no UCC. Its functions stay unresolved, so the program can run one rank only.
cat >usr/share/pkgconfig/ucc.pc <<'END'
Name: ucc
Description: The headers alone
Version: 0
Libs: -Wl,--unresolved-symbols=ignore-all
END
