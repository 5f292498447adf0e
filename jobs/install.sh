#!/usr/bin/env bash
# Sets up a cluster's node: this checkout, at its pinned versions, in ~/tabray-venv.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
venv=~/tabray-venv

if ! python3 -c "import ensurepip" 2>/dev/null; then
    sudo apt-get update -qq
    sudo apt-get -o DPkg::Lock::Timeout=600 install -y -qq python3-venv
fi
python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --constraint "$checkout/constraints.txt" \
    "${checkout}[aws,dashboard,delta,lightgbm,mlflow,onnx,pretrained,serve]"

# The launcher reads ~/.bashrc before each command. Ray would lower its workers' priority,
# and end an idle one after a second, though the next takes several to import torch.
line="export PATH=$venv/bin:\$PATH RAY_worker_niceness=0 RAY_idle_worker_killing_time_threshold_ms=60000"
grep -qsxF "$line" ~/.bashrc || echo "$line" >> ~/.bashrc
