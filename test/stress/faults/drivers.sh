# shellcheck shell=bash
# Sourced at the top of the tree, in a sandbox: installs the Node and Python
# packages, and names the harness's drivers for them.

project=$(mktemp -d)
test/clients/node/install-package "$project"
cp test/stress/faults/driver.mjs "$project"
python=$(test/tools/conda-env test/clients/python/current.txt)/bin/python
"$python" -m pip install --quiet --no-index --no-deps --no-build-isolation --target "$project" client/python

export NODE_DRIVER="exec node '$project/driver.mjs'"
export PYTHON_DRIVER="PYTHONPATH='$project' exec '$python' '$PWD/test/stress/faults/driver.py'"
