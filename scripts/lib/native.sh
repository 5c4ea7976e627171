# shellcheck shell=bash
# Runs the servers as plain processes on free loopback ports. All that they write is under one
# directory, and NAME.pid there names each process, so that any later shell can stop them.

readonly START_SECONDS=180

# free_port DIR: below the ephemeral range, so that no outgoing connection takes the port while a server starts.
# DIR keeps those that were given out, since a server that is still starting does not hold its own yet.
free_port() {
    perl -MIO::Socket::INET -e '
        do { $port = 15000 + int rand 15000 }
        until IO::Socket::INET->new(LocalAddr => "127.0.0.1", LocalPort => $port) and mkdir "$ARGV[0]/port.$port";
        print $port' "$1"
}

# Servers that share a temporary directory disturb each other: MariaDB empties it of its kind's files when it starts.
temporary_directory() { echo "$1/$2.tmp"; }

# java_options DIR NAME
java_options() { printf '%s\n' "-Djava.io.tmpdir=$(temporary_directory "$1" "$2")" -XX:-UsePerfData; }

# launch DIR NAME COMMAND...: in a process group of its own, so that Ctrl-C reaches only us.
launch() {
    local dir=$1 name=$2
    shift 2
    (
        set -m
        cd "$dir" || exit
        TMPDIR=$(temporary_directory "$dir" "$name") "$@" </dev/null >"$name.log" 2>&1 &
        echo $! >"$name.pid"
    )
}

# The directory is on each server's command line, which tells it from a stranger with a reused id.
is_running() {
    local dir=$1 name=$2
    [[ -f $dir/$name.pid && $(ps -ww -o args= -p "$(<"$dir/$name.pid")") == *"$dir/"* ]]
}

# await DIR NAME TEXT: until the server's log holds TEXT.
await() {
    local dir=$1 name=$2 deadline=$((SECONDS + START_SECONDS))
    until sleep 0.2 && grep -q "$3" "$dir/$name.log"; do
        if ! is_running "$dir" "$name" || ((SECONDS > deadline)); then
            tail -n 20 "$dir/$name.log" >&2
            die "$name did not start; the end of its log is above"
        fi
    done
}

start_postgres() {
    local dir=$1 bin port
    local -a as_owner=(env)
    bin=$(postgres_bin)
    port=$(free_port "$dir")
    mkdir "$dir/postgres" "$dir/locales"
    # For the tests of money, whose text depends on the locale.
    need_locales
    localedef --inputfile de_DE --charmap UTF-8 "$dir/locales/de_DE.UTF-8"
    if ((EUID == 0)); then # PostgreSQL refuses root.
        chmod a+x "$dir"
        chown nobody "$dir/postgres" "$(temporary_directory "$dir" postgres)"
        as_owner=(setpriv --reuid=nobody "--regid=$(id -g nobody)" --clear-groups)
    fi
    (cd "$dir" && "${as_owner[@]}" "$bin/initdb" --pgdata "$dir/postgres" --username postgres \
        --auth trust --encoding UTF8 --no-locale --no-sync >/dev/null) ||
        die "initdb failed; under root, the user nobody must be able to reach $dir and $bin"
    launch "$dir" postgres env "LOCPATH=$dir/locales" "${as_owner[@]}" "$bin/postgres" -D "$dir/postgres" -p "$port" \
        -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off \
        -c max_connections=200 -c max_prepared_transactions=10 \
        -c max_replication_slots=40 -c max_wal_senders=40 \
        -c "wal_level=${STRANDLINE_TEST_WAL_LEVEL:-logical}"
    export STRANDLINE_TEST_POSTGRES=postgres://postgres@127.0.0.1:$port/postgres
}

# mysql_options DIR NAME: what both servers are started with. The socket's path is relative, because it must be short.
mysql_options() {
    printf '%s\n' --no-defaults "--datadir=$1/$2" "--tmpdir=$(temporary_directory "$1" "$2")" "--user=$(id -un)" \
        --socket=socket --bind-address=127.0.0.1 \
        --character-set-server=utf8mb4 --innodb-flush-log-at-trx-commit=2 --innodb-buffer-pool-size=1G \
        --max-connections=300 --max-allowed-packet=64M
}

start_mariadb() {
    local dir=$1 program port
    local -a options
    program=$(mariadb_program)
    port=$(free_port "$dir")
    mapfile -t options < <(mysql_options "$dir" mariadb)
    mariadb-install-db "${options[@]:0:3}" --auth-root-authentication-method=normal --skip-test-db --force \
        >"$dir/mariadb.log" 2>&1 || die "mariadb-install-db failed: $(<"$dir/mariadb.log")"
    if [[ ${STRANDLINE_TEST_WAL_LEVEL:-logical} == logical ]]; then options+=(--log-bin=bin --binlog-format=ROW --server-id=1); fi
    launch "$dir" mariadb "$program" "${options[@]}" "--port=$port"
    export STRANDLINE_TEST_MYSQL=mariadb://root@127.0.0.1:$port/mysql
}

start_mysql() {
    local dir=$1 program port
    local -a options
    program=$(mysql_program)
    port=$(free_port "$dir")
    mapfile -t options < <(mysql_options "$dir" mysql)
    "$program" "${options[@]:0:4}" --initialize-insecure >"$dir/mysql.log" 2>&1 ||
        die "MySQL could not be initialised: $(<"$dir/mysql.log")"
    launch "$dir" mysql "$program" "${options[@]}" "--port=$port" --mysqlx=OFF --sync-binlog=0 \
        --gtid-mode=ON --enforce-gtid-consistency=ON
    export STRANDLINE_TEST_MYSQL=mysql://root@127.0.0.1:$port/mysql
}

start_kafka() {
    local dir=$1 classpath port controller
    local -a options
    mapfile -t options < <(java_options "$dir" kafka)
    classpath=$(kafka_classpath)
    port=$(free_port "$dir")
    controller=$(free_port "$dir")
    cat >"$dir/kafka.properties" <<PROPERTIES
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$controller
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller
log.dirs=$dir/kafka
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
controller.quorum.append.linger.ms=0
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
# Tests make hundreds of topics, and wait for compaction and deletion.
log.index.size.max.bytes=262144
log.cleaner.dedupe.buffer.size=33554432
log.cleaner.backoff.ms=500
log.retention.check.interval.ms=500
log.initial.task.delay.ms=500
log.segment.delete.delay.ms=1000
PROPERTIES
    java "${options[@]}" -XX:TieredStopAtLevel=1 -cp "$classpath" kafka.tools.StorageTool format \
        --cluster-id c3RyYW5kbGluZS10ZXN0cw --config "$dir/kafka.properties" >"$dir/kafka.log" 2>&1 ||
        die "could not format Kafka's storage: $(<"$dir/kafka.log")"
    # The JVM raises its own limit of open files to the hard limit.
    launch "$dir" kafka java "${options[@]}" -Xmx1536m -Dorg.slf4j.simpleLogger.defaultLogLevel=warn \
        -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info -cp "$classpath" kafka.Kafka "$dir/kafka.properties"
    export STRANDLINE_TEST_KAFKA=127.0.0.1:$port
}

start_registry() {
    local dir=$1 jar port
    local -a options
    mapfile -t options < <(java_options "$dir" registry)
    jar=$(registry_jar)
    port=$(free_port "$dir")
    # Its database fails registrations that overlap, so it takes one request at a time.
    launch "$dir" registry java "${options[@]}" -Xmx768m '-Dquarkus.log.category."io.apicurio".level=WARN' \
        -Dquarkus.thread-pool.max-threads=1 -Dquarkus.http.host=127.0.0.1 "-Dquarkus.http.port=$port" -jar "$jar"
    export STRANDLINE_TEST_REGISTRY=http://127.0.0.1:$port/apis/ccompat/v6
}

# Whether SERVER is on this machine, or can be fetched without a question.
runs_natively() {
    case $1 in
    postgres) { installed_initdb >/dev/null && has_locales; } || can_install ;;
    mariadb) has_mariadb || can_install ;;
    mysql) have micromamba || [[ -f $MYSQL_PREFIX/complete ]] ;;
    kafka | registry) if have java; then has_recent_java && { have mvn || can_install; }; else can_install; fi ;;
    *) false ;;
    esac
}

# Gets what the servers need, so that they later start at once.
native_fetch() {
    local server
    need ps procps
    for server; do
        case $server in
        postgres) postgres_bin && need_locales ;;
        mariadb | mysql) "${server}_program" ;;
        kafka) kafka_classpath ;;
        registry) registry_jar ;;
        esac >/dev/null
    done
}

# native_up DIR SERVER...: starts them side by side, then waits for each.
native_up() {
    local dir=$1 server
    shift
    need ps procps
    for server; do
        mkdir "$(temporary_directory "$dir" "$server")"
        "start_$server" "$dir"
    done
    for server; do
        case $server in
        postgres) await "$dir" postgres 'ready to accept connections' ;;
        mariadb | mysql) await "$dir" "$server" 'ready for connections' ;;
        kafka) await "$dir" kafka 'Kafka Server started' ;;
        registry) await "$dir" registry 'Listening on' ;;
        esac
    done
}

# The data is thrown away, so nothing needs an orderly shutdown. On QUIT, PostgreSQL ends its
# children and frees its shared memory.
native_down() {
    local dir=$1 server signal
    for server in postgres mariadb mysql kafka registry; do
        if [[ $server == postgres ]]; then signal=QUIT; else signal=KILL; fi
        if is_running "$dir" "$server"; then kill -s "$signal" "$(<"$dir/$server.pid")"; fi
        while is_running "$dir" "$server"; do sleep 0.1; done
    done
}
