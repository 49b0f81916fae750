#!/usr/bin/env bash
# dependencies.sh [ARCHIVE]: installs what gpu-check needs beside CUDA and, given an archive, packs it for a machine that
# has no network.
set -euo pipefail
cd "$(dirname "$0")/../../../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh

need_build_tools
need_packages doctest-dev pocketsphinx-en-us ninja-build
(($#)) || exit 0

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
system=$(g++ -print-multiarch)
mkdir -p "$root"/{bin,include,lib/cmake,share/cmake} "$(dirname "$1")"
cp /usr/bin/ninja "$root/bin"
cp -rL /usr/include/{doctest,nlohmann,CLI,unicode,csv.h} \
  "/usr/include/$system"/{cblas,openblas_config}.h "$root/include"
cp -rL /usr/lib/cmake/doctest "$root/lib/cmake"
cp -rL /usr/share/cmake/nlohmann_json "$root/share/cmake"
cp /usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict "$root/share"
for library in lib{openblas,icuuc,icudata,csv}.so; do
  soname=$(objdump -p "/usr/lib/$system/$library" | awk '$1 == "SONAME" { print $2 }')
  cp -L "/usr/lib/$system/$library" "$root/lib/$soname"
  ln -s "$soname" "$root/lib/$library"
done
ldd "$root/lib/libopenblas.so" | awk '/gfortran|quadmath/ { print $3 }' | xargs -r cp -L -t "$root/lib"
tar -czf "$1" -C "$root" .
echo "Packed $1 ($(du -h "$1" | cut -f 1)). Copy the repository with it to the GPU machine."
