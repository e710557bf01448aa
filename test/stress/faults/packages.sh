# shellcheck shell=bash
# Sourced at the top of the tree, in a sandbox: installs the Node and Python
# packages, and names the harness's drivers and web applications.

PROJECTS=$(mktemp -d)
python=$(test/tools/conda-env test/clients/python/current.txt)/bin/python
mkdir "$PROJECTS/python"
test/clients/python/install "$python" "$PROJECTS/python" >/dev/null &
test/clients/node/make-project "$PROJECTS/node" >/dev/null
wait "$!"
cp test/stress/faults/driver.mjs "$PROJECTS/node"

export NODE_DRIVER="exec node '$PROJECTS/node/driver.mjs'"
export PYTHON_DRIVER="PYTHONPATH='$PROJECTS/python/wheel' exec '$python' '$PWD/test/stress/faults/driver.py'"
export PROJECTS SERVE=$PWD/test/stress/faults/serve
# The faster ones get more callers.
export APPLICATIONS=${APPLICATIONS-express:8 hono:3 django:2 fastapi:2 servlet:10}
