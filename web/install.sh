#!/usr/bin/env bash
# Installs package.json's packages under .tools/, if they changed, and links them as node_modules.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

home=../.tools/web
if ! cmp -s package.json "$home/installed.json"; then
  mkdir -p "$home"
  cp package.json "$home/"
  npm install --prefix "$(realpath "$home")" --no-package-lock --ignore-scripts --no-audit --no-fund >&2
  cp package.json "$home/installed.json"
fi
[[ -e node_modules ]] || ln -sfn "$home/node_modules" node_modules
