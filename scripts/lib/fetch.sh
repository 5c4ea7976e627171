# shellcheck shell=bash
# Finds or fetches the servers. Each function prints one path and nothing else on standard output.
# A cache entry gets its name only once it is complete, so an interrupted download is never used.

readonly KAFKA_VERSION=4.4.0 REGISTRY_VERSION=2.3.1.Final DEBEZIUM_VERSION=3.7.1.Final MYSQL_VERSION=8.4
readonly MQ_BRIDGE_VERSION=1.2.0
readonly MYSQL_PREFIX=$CACHE/mysql-$MYSQL_VERSION

has_recent_java() { [[ $(java -version 2>&1) =~ version\ \"([0-9]+) && ${BASH_REMATCH[1]} -ge 17 ]]; }

need_java() {
    need java default-jre-headless
    has_recent_java || die "Kafka needs Java 17 or later; put one first on PATH"
}

has_locales() { [[ -f /usr/share/i18n/locales/de_DE ]]; }

need_locales() { has_locales || install_packages locales; }

# cached NAME COMMAND...: runs COMMAND in a new directory, once, and prints that directory.
cached() {
    local entry=$CACHE/$1 work
    shift
    if [[ ! -d $entry ]]; then
        say "Fetching ${entry##*/} into $CACHE"
        mkdir -p "$CACHE"
        work=$(mktemp -d "$entry.XXXXXX")
        (cd "$work" && "$@" >&2) || {
            rm -rf "$work"
            die "could not fetch ${entry##*/}"
        }
        # Another run may have finished the same download meanwhile.
        if [[ -d $entry ]]; then rm -rf "$work"; else mv "$work" "$entry"; fi
    fi
    echo "$entry"
}

maven() {
    need mvn maven
    MAVEN_OPTS="${MAVEN_OPTS:-} -XX:TieredStopAtLevel=1 -Djansi.noreset=true" \
        mvn --batch-mode --quiet "-Dmaven.repo.local=$CACHE/maven" "$@"
}

# Copies the jars that a POM of scripts/maven/ depends on into the current directory.
copy_jars() {
    maven --file "$SCRIPTS/maven/$1.xml" dependency:copy-dependencies "-DoutputDirectory=$PWD" \
        "-Dkafka.version=$KAFKA_VERSION" "-Ddebezium.version=$DEBEZIUM_VERSION"
}

# Apicurio's dependency tree does not resolve from Maven Central, but its bundle does.
unpack_registry() {
    maven dependency:get -Dtransitive=false \
        "-Dartifact=io.apicurio:apicurio-registry-app:$REGISTRY_VERSION:tar.gz:all" &&
        tar -xzf "$CACHE/maven/io/apicurio/apicurio-registry-app/$REGISTRY_VERSION/"*-all.tar.gz
}

kafka_classpath() {
    need_java
    local jars
    jars=$(cached "kafka-$KAFKA_VERSION" copy_jars kafka)
    echo "$jars/*"
}

debezium_classpath() {
    need_java
    local jars
    jars=$(cached "debezium-connectors-$DEBEZIUM_VERSION" copy_jars debezium)
    echo "$jars/*"
}

install_mq_bridge() {
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    python3 -m venv installer &&
        installer/bin/python -m pip install --quiet --disable-pip-version-check --target . "mq-bridge==$MQ_BRIDGE_VERSION"
}

# For PYTHONPATH.
mq_bridge() { cached "mq-bridge-$MQ_BRIDGE_VERSION" install_mq_bridge; }

registry_jar() {
    need_java
    local bundle
    bundle=$(cached "apicurio-$REGISTRY_VERSION" unpack_registry)
    echo "$bundle/apicurio-registry-app-$REGISTRY_VERSION-runner.jar"
}

# Debian keeps PostgreSQL's server programs off PATH.
installed_initdb() {
    command -v initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -n 1
}

postgres_bin() {
    if [[ -n ${STRANDLINE_TEST_PG_BIN:-} ]]; then
        [[ -x $STRANDLINE_TEST_PG_BIN/initdb ]] ||
            die "STRANDLINE_TEST_PG_BIN is $STRANDLINE_TEST_PG_BIN, which has no initdb; name PostgreSQL's bin directory"
        echo "$STRANDLINE_TEST_PG_BIN"
        return
    fi
    installed_initdb >/dev/null || install_packages postgresql
    dirname "$(realpath "$(installed_initdb)")"
}

pgbouncer_program() {
    local PATH=$PATH:/usr/sbin
    need pgbouncer pgbouncer
    command -v pgbouncer
}

has_mariadb() {
    local PATH=$PATH:/usr/sbin
    have mariadbd && have mariadb-install-db && have my_print_defaults
}

# The core packages start no service.
mariadb_program() {
    local PATH=$PATH:/usr/sbin
    has_mariadb || install_packages mariadb-server-core mariadb-client-core
    command -v mariadbd
}

# Debian has no MySQL. An environment of conda's cannot be moved, so it is made in its place.
mysql_program() {
    if [[ ! -f $MYSQL_PREFIX/complete ]]; then
        have micromamba || die "MySQL comes from conda-forge; install micromamba, or set STRANDLINE_TEST_MYSQL"
        say "Fetching MySQL into $MYSQL_PREFIX"
        micromamba create --yes --quiet --prefix "$MYSQL_PREFIX" --channel conda-forge \
            "mysql-server=$MYSQL_VERSION" >&2 || die "could not fetch MySQL"
        touch "$MYSQL_PREFIX/complete"
    fi
    echo "$MYSQL_PREFIX/bin/mysqld"
}
