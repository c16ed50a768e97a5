#!/usr/bin/env bash
# Usage: install.sh SHARED_FOLDER [MLFLOW_TRACKING_URI]
# Installs jamlab into ~/jamlab/venv on one host, and puts it on the login shell's PATH. `ray up` runs it.
set -euo pipefail
if [[ ${1:-} != /* ]]; then
  echo "install.sh: give the shared folder as an absolute path, in the cluster file's setup_commands" >&2
  exit 2
fi
base=~/jamlab

[[ -x $base/venv/bin/python ]] || "${PYTHON:-python3}" -m venv "$base/venv"
rm -rf "$base/source/build"  # or files deleted since the last install would come back
"$base/venv/bin/python" -m pip install --quiet --constraint "$base/source/constraints.txt" "$base/source"

{
  printf 'export PATH=%q:"$PATH"\n' "$base/venv/bin"
  printf 'export JAMLAB_OUT=%q\n' "$1"
  [[ -z ${2:-} ]] || printf 'export MLFLOW_TRACKING_URI=%q\n' "$2"
  echo 'export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0'
} >"$base/environment"

hook='[ ! -f ~/jamlab/environment ] || . ~/jamlab/environment'
grep -qxF "$hook" ~/.bashrc 2>/dev/null || printf '\n%s\n' "$hook" >>~/.bashrc
