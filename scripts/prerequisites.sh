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
# The slow tests build with Kerberos, run a realm of their own, use PostGIS, and compile plug-ins for their brokers.
if [[ ${1:-} == soak ]]; then
    pkg-config --exists libsasl2 2>/dev/null || missing+=(libsasl2-dev)
    [[ -x /usr/sbin/krb5kdc && -x /usr/sbin/kadmin.local ]] ||
        missing+=(krb5-admin-server krb5-kdc krb5-user libsasl2-modules-gssapi-mit)
    compgen -G '/usr/share/postgresql/*/extension/postgis.control' >/dev/null ||
        missing+=(postgresql-postgis postgresql-postgis-scripts)
    have javac || missing+=(default-jdk-headless)
fi
if ((${#missing[@]})); then install_packages "${missing[@]}"; fi
