# shellcheck shell=bash
# Runs the servers of docker-compose.yml as a throw-away project on free loopback ports.
# DIR/compose.env holds the project's name and ports, so that any later shell can remove it.

readonly NATIVE_ADVICE='STRANDLINE_TEST_SERVERS=native runs the servers without Docker, and names what they need'

engine_answers() { docker compose version &>/dev/null && docker info &>/dev/null; }

# The environment wins over an --env-file, so our settings are put into it. Otherwise a developer's own
# COMPOSE_PROJECT_NAME would name the project that `down --volumes` removes.
compose() {
    local dir=$1 project
    local -a settings
    shift
    mapfile -t settings <"$dir/compose.env"
    project=$(sed -n 's/^COMPOSE_PROJECT_NAME=//p' "$dir/compose.env")
    env -u COMPOSE_PROFILES "${settings[@]}" docker compose --project-name "${project:?}" \
        --file "$SCRIPTS/../docker-compose.yml" --env-file "$dir/compose.env" "$@" >&2
}

# compose_up DIR SERVER...
compose_up() {
    local dir=$1 server port binary_log=--skip-log-bin
    shift
    if [[ ${STRANDLINE_TEST_WAL_LEVEL:-logical} == logical ]]; then binary_log=--log-bin=bin; fi
    # The demo and the tests of the documents run psql.
    if [[ " $* " == *' postgres '* ]]; then need psql postgresql-client; fi
    cat >"$dir/compose.env" <<SETTINGS
COMPOSE_PROJECT_NAME=strandline-test-$$-$RANDOM
POSTGRES_INIT=/dev/null
POSTGRES_FSYNC=off
POSTGRES_WAL_LEVEL=${STRANDLINE_TEST_WAL_LEVEL:-logical}
MARIADB_BINARY_LOG=$binary_log
SETTINGS
    for server; do
        port=$(free_port "$dir")
        case $server in
        postgres)
            echo "POSTGRES_PORT=$port"
            export STRANDLINE_TEST_POSTGRES=postgres://postgres@127.0.0.1:$port/postgres
            ;;
        mariadb | mysql)
            echo "MYSQL_PORT=$port"
            export STRANDLINE_TEST_MYSQL=$server://root@127.0.0.1:$port/mysql
            ;;
        sqlserver)
            echo "SQLSERVER_PORT=$port"
            export STRANDLINE_TEST_SQLSERVER="sqlserver://sa:Only-4-tests@127.0.0.1:$port/master?trustServerCertificate=true"
            ;;
        kafka)
            echo "KAFKA_PORT=$port"
            export STRANDLINE_TEST_KAFKA=127.0.0.1:$port
            ;;
        registry)
            echo "REGISTRY_PORT=$port"
            export STRANDLINE_TEST_REGISTRY=http://127.0.0.1:$port/apis/ccompat/v6
            ;;
        esac >>"$dir/compose.env"
    done
    compose "$dir" up --detach --wait "$@" || die "Compose could not start $*; $NATIVE_ADVICE"
    sed -n 's/^[A-Z]*_PORT=//p' "$dir/compose.env" | while read -r port; do
        (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null ||
            die "the containers run, but port $port is not on this machine's loopback, as with a remote engine; $NATIVE_ADVICE"
    done
}

compose_down() {
    if [[ -f $1/compose.env ]]; then compose "$1" --profile '*' down --volumes --timeout 1; fi
}
