#!/usr/bin/env bash
# Installs Jupyter, and follows the course's pages and notebook.
set -euo pipefail
cd "$(dirname "$0")/../../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh
need_program g++ g++
need_program make make
jupyter=$(need_venv jupyter nbclient==0.10.2 ipykernel==6.30.1)
PATH=$jupyter/bin:$PATH python tests/system/docs/test_course.py "$@"
