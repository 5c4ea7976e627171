#!/usr/bin/env bash
# tools.sh EXAMPLE: fetches what that example needs, and prints its class path or its Python.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
. scripts/lib/common.sh
. scripts/lib/fetch.sh

example=$PWD/examples/$1

# A changed list of dependencies gets a new entry in the cache.
entry() { echo "example-${example##*/}-$(cksum <"$example/$1" | cut -d ' ' -f 1)"; }

copy_dependencies() { maven --file "$example/pom.xml" dependency:copy-dependencies "-DoutputDirectory=$PWD"; }

install_requirements() {
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    python3 -m venv . && bin/python -m pip install --quiet --disable-pip-version-check -r "$example/requirements.txt"
}

if [[ -f $example/pom.xml ]]; then
    need javac default-jdk-headless
    need_java
    jars=$(cached "$(entry pom.xml)" copy_dependencies)
    echo "$jars/*"
else
    environment=$(cached "$(entry requirements.txt)" install_requirements)
    echo "$environment/bin/python"
fi
