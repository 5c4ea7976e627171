#!/usr/bin/env bash
# Installs what the build needs, or names it where that is not possible.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
. "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"

have cargo || die "Rust is missing; install it from https://rustup.rs and open a new shell"

# librdkafka is compiled from source, against the system's OpenSSL.
missing=()
{ have cc && have c++ && have make; } || missing+=(build-essential)
have pkg-config || missing+=(pkg-config)
pkg-config --exists openssl 2>/dev/null || missing+=(libssl-dev)
if ((${#missing[@]})); then install_packages "${missing[@]}"; fi
