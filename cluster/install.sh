#!/usr/bin/env bash
# Usage: [TORCH_INDEX=URL] [PYTHON=PROGRAM] install.sh [OUTPUT_FOLDER [MLFLOW_TRACKING_URI]]
# Installs jamlab into ~/jamlab/venv on one host, and puts it on the login shell's PATH. `ray up` runs it.
set -euo pipefail
base=~/jamlab
out=${1:-$base/runs}
if [[ $out != /* ]]; then
  echo "install.sh: give the output folder as an absolute path, or none, in the cluster file's setup_commands" >&2
  exit 2
fi

[[ -x $base/venv/bin/python ]] || "${PYTHON:-python3}" -m venv "$base/venv"
rm -rf "$base/source/build" "$base"/source/*.egg-info  # or files deleted since the last install would come back
# Installing the same again would pull the files from under a running sweep.
wanted=$(cd "$base/source" && find . -type f -exec cksum {} + | sort | cksum)${TORCH_INDEX:-}
if [[ ! -f $base/venv/.installed || $(<"$base/venv/.installed") != "$wanted" ]]; then
  pip=("$base/venv/bin/python" -m pip install --quiet --constraint "$base/source/constraints.txt")
  [[ -z ${TORCH_INDEX:-} ]] || "${pip[@]}" --no-deps --index-url "$TORCH_INDEX" torch
  "${pip[@]}" "$base/source"
  echo "$wanted" >"$base/venv/.installed"
fi

{
  printf 'export PATH=%q:"$PATH"\n' "$base/venv/bin"
  printf 'export JAMLAB_OUT=%q\n' "$out"
  [[ -z ${2:-} ]] || printf 'export MLFLOW_TRACKING_URI=%q\n' "$2"
  echo 'export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0'
} >"$base/environment"

hook='[ ! -f ~/jamlab/environment ] || . ~/jamlab/environment'
grep -qxF "$hook" ~/.bashrc 2>/dev/null || printf '\n%s\n' "$hook" >>~/.bashrc
