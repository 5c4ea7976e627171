# shellcheck shell=bash
# Runs the servers of docker-compose.yml as a throw-away project on free loopback ports.
# DIR/compose.env holds the project's name and ports, so that any later shell can remove it.

engine_answers() { docker compose version &>/dev/null && docker info &>/dev/null; }

compose() {
    local dir=$1
    shift
    docker compose --file "$SCRIPTS/../docker-compose.yml" --env-file "$dir/compose.env" "$@" >&2
}

# compose_up DIR SERVER...
compose_up() {
    local dir=$1 server port
    shift
    cat >"$dir/compose.env" <<SETTINGS
COMPOSE_PROJECT_NAME=strandline-test-$$-$RANDOM
POSTGRES_INIT=/dev/null
POSTGRES_FSYNC=off
POSTGRES_WAL_LEVEL=${STRANDLINE_TEST_WAL_LEVEL:-replica}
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
    compose "$dir" up --detach --wait "$@"
}

compose_down() {
    if [[ -f $1/compose.env ]]; then compose "$1" --profile '*' down --volumes --timeout 1; fi
}
