#!/usr/bin/env bash
# Throw-away databases, Kafka and schema registry for the tests, the demo and the benchmark.
set -euo pipefail
shopt -s inherit_errexit

SCRIPTS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR
{
    . "$SCRIPTS/lib/common.sh"
    . "$SCRIPTS/lib/fetch.sh"
    . "$SCRIPTS/lib/native.sh"
    . "$SCRIPTS/lib/compose.sh"
}

usage() {
    cat >&2 <<'TEXT'
Usage: scripts/servers.sh COMMAND

  with COMMAND...     start the servers, run COMMAND, remove the servers
  up DIR              start the servers in a new DIR; print their variables, also kept in DIR/servers.env
  down DIR            stop those servers and remove DIR
  fetch               fetch or install the native servers that up would start
  sqlserver           fail unless SQL Server is named or can be started

These print a path, after fetching or installing what is missing:
  kafka-classpath  registry-jar  postgres-bin  mariadb  mysql  pgbouncer  debezium-classpath  mq-bridge

Environment:
  STRANDLINE_TEST_POSTGRES, STRANDLINE_TEST_KAFKA, STRANDLINE_TEST_REGISTRY, STRANDLINE_TEST_MYSQL
                             set for COMMAND; a server that is named already is not started
  STRANDLINE_TEST_MYSQL_SERVER
                             mariadb or mysql, for STRANDLINE_TEST_MYSQL; default: neither is started
  STRANDLINE_TEST_WITH_SQLSERVER
                             if set, Compose starts SQL Server too, unless STRANDLINE_TEST_SQLSERVER names one
  STRANDLINE_TEST_SERVERS    compose or native; default: native, but compose for a server that cannot be had here
  STRANDLINE_TEST_PG_BIN     the bin directory of another PostgreSQL; it runs natively
  STRANDLINE_TEST_WAL_LEVEL  PostgreSQL's wal_level; default: logical. Only with that, MariaDB keeps a binary log
TEXT
    exit 2
}

# runner SERVER: how it is started. Where neither way can work, the native one names what is missing.
runner() {
    case ${STRANDLINE_TEST_SERVERS:-} in
    compose | native) echo "$STRANDLINE_TEST_SERVERS" ;;
    '')
        if [[ $1 == postgres && -n ${STRANDLINE_TEST_PG_BIN:-} ]] || runs_natively "$1" || ! engine_answers; then
            echo native
        else
            echo compose
        fi
        ;;
    *) die "STRANDLINE_TEST_SERVERS is $STRANDLINE_TEST_SERVERS; set it to compose or native" ;;
    esac
}

# Apicurio starts with no compatibility rule, where Confluent's registry starts with BACKWARD.
require_backward_compatibility() {
    need curl curl
    curl --silent --show-error --fail --noproxy '*' --output /dev/null --request PUT \
        --header 'Content-Type: application/vnd.schemaregistry.v1+json' \
        --data '{"compatibility": "BACKWARD"}' "$STRANDLINE_TEST_REGISTRY/config"
}

require_sqlserver() {
    [[ -n ${STRANDLINE_TEST_SQLSERVER:-} || $(runner sqlserver) == compose ]] ||
        die "no SQL Server: set STRANDLINE_TEST_SQLSERVER to an administrator's sqlserver:// URL, or start a Docker engine"
}

# Sorts the servers that are wanted, and not named already, into the arrays `native` and `composed`.
choose_servers() {
    local server how
    local -a missing=()
    [[ -n ${STRANDLINE_TEST_REGISTRY:-} ]] || missing+=(registry)
    [[ -n ${STRANDLINE_TEST_KAFKA:-} ]] || missing+=(kafka)
    [[ -n ${STRANDLINE_TEST_POSTGRES:-} ]] || missing+=(postgres)
    case ${STRANDLINE_TEST_MYSQL_SERVER:-} in
    mariadb | mysql) [[ -n ${STRANDLINE_TEST_MYSQL:-} ]] || missing+=("$STRANDLINE_TEST_MYSQL_SERVER") ;;
    '') ;;
    *) die "STRANDLINE_TEST_MYSQL_SERVER is $STRANDLINE_TEST_MYSQL_SERVER; set it to mariadb or mysql" ;;
    esac
    if [[ -n ${STRANDLINE_TEST_WITH_SQLSERVER:-} && -z ${STRANDLINE_TEST_SQLSERVER:-} ]]; then
        require_sqlserver
        missing+=(sqlserver)
    fi
    native=()
    composed=()
    for server in "${missing[@]}"; do
        how=$(runner "$server")
        if [[ $how == native ]]; then native+=("$server"); else composed+=("$server"); fi
    done
}

up() {
    local dir=$1 name named_registry=${STRANDLINE_TEST_REGISTRY:-}
    : >"$dir/servers.env"
    choose_servers
    if ((${#native[@]})); then
        say "Starting ${native[*]} (native)"
        native_up "$dir" "${native[@]}"
    fi
    if ((${#composed[@]})); then
        say "Starting ${composed[*]} (compose)"
        compose_up "$dir" "${composed[@]}"
    fi
    if [[ -z $named_registry ]]; then require_backward_compatibility; fi
    for name in STRANDLINE_TEST_{POSTGRES,KAFKA,REGISTRY,MYSQL,SQLSERVER}; do
        if [[ -n ${!name:-} ]]; then printf 'export %s=%q\n' "$name" "${!name}"; fi
    done >"$dir/servers.env"
}

down() {
    compose_down "$1"
    native_down "$1"
    rm -rf "$1"
}

# However this script ends, the servers in $directory end with it.
remove_on_exit() {
    trap 'trap "" INT TERM HUP; down "$directory"' EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM HUP
}

case ${1:-}:$# in
with:1) usage ;;
with:*)
    directory=$(realpath "$(mktemp -d "${TMPDIR:-/tmp}/strandline.XXXXXX")")
    remove_on_exit
    up "$directory"
    "${@:2}"
    ;;
up:2)
    mkdir -- "$2" || die "up needs a directory that it can create, since down removes it"
    directory=$(realpath -- "$2")
    remove_on_exit
    up "$directory"
    trap - EXIT
    cat "$directory/servers.env"
    ;;
down:2)
    [[ -f $2/servers.env ]] || die "$2 was not made by up, so it is left alone"
    down "$(realpath -- "$2")"
    ;;
fetch:1)
    choose_servers
    native_fetch "${native[@]}"
    ;;
sqlserver:1) require_sqlserver ;;
kafka-classpath:1) kafka_classpath ;;
debezium-classpath:1) debezium_classpath ;;
mq-bridge:1) mq_bridge ;;
registry-jar:1) registry_jar ;;
postgres-bin:1) postgres_bin ;;
mariadb:1 | mysql:1) "$1_program" ;;
pgbouncer:1) pgbouncer_program ;;
*) usage ;;
esac
