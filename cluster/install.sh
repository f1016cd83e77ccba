#!/usr/bin/env bash
# Usage: install.sh [PACKAGE...]
# Installs the raycal beside this script into ~/raycal-env, at the versions in versions.txt. `ray up` runs it
# on every node. Name here, in the launcher file, any package that your own agent imports.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)

python3 -m venv ~/raycal-env
~/raycal-env/bin/pip install --quiet --constraint "$source/cluster/versions.txt" --editable "$source[sb3]" "$@"

# The launcher runs a bare `ray` in an interactive shell.
line='export PATH="$HOME/raycal-env/bin:$PATH"'
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
