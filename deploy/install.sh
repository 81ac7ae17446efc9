#!/usr/bin/env bash
# Copies the build, with the toolchain's libraries that it needs, into a folder that runs on its own.
set -euo pipefail

target=${1:?usage: deploy/install.sh FOLDER}
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${LAGGARD_BUILD_DIR:-$root/build}
tools=$root/.pixi/envs/default

install -D -t "$target/bin" "$build/bin/laggard"
install -D -t "$target/lib" "$build/lib/libnccl-profiler-laggard.so" "$build/lib/liblaggard-cuda.so"
install -D -t "$target/libexec" "$build/libexec/laggard-unwind" "$build/libexec/py-spy"
# These stay out of lib/, which is on the jobs' library path.
install -D -t "$target/deps" "$tools/lib/libduckdb.so"
ldd "$build/bin/laggard" "$build"/libexec/{laggard-unwind,py-spy} "$tools/lib/libduckdb.so" |
  sed -n 's|.* => \(.*/\.pixi/envs/.*\) (0x.*|\1|p' | sort -u |
  while IFS= read -r library; do install -t "$target/deps" "$library"; done
for file in "$target/bin/laggard" "$target"/libexec/* "$target"/deps/*; do
  # shellcheck disable=SC2016 # the loader expands it
  "$tools/bin/patchelf" --force-rpath --set-rpath '$ORIGIN/../deps' "$file"
done
