#!/usr/bin/env bash
# Installs Python's safetensors, and opens the checkpoint of every format version with it.
set -euo pipefail
cd "$(dirname "$0")/../../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh
"$(need_venv safetensors safetensors==0.6.2 numpy)/bin/python" tests/system/safetensors/open_in_python.py tests/support/checkpoints/version-1/*
