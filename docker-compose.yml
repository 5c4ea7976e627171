# The demo shop, published by Strandline. For trying things out: there are no passwords, ports are
# on loopback only, and the registry forgets its schemas when it stops, so end with `down --volumes`.
#
#   docker compose up --build --wait
#   docker compose exec strandline strandline tail --from-start
#   docker compose exec postgres psql -U postgres shop
#
# scripts/servers.sh starts the servers from this file too, and sets the variables.
name: strandline

services:
  postgres:
    image: docker.io/library/postgres:15
    # Parallel queries need more than a container's 64 MB.
    shm_size: 1gb
    # The locale is for the tests of money.
    entrypoint: [sh, -c, 'localedef -i de_DE -f UTF-8 de_DE.UTF-8 && exec docker-entrypoint.sh "$$@"', --]
    command:
      - postgres
      - --max_connections=200
      - --max_prepared_transactions=10
      - --fsync=${POSTGRES_FSYNC:-on}
      - --wal_level=${POSTGRES_WAL_LEVEL:-logical}
      - --max_replication_slots=40
      - --max_wal_senders=40
    environment:
      POSTGRES_HOST_AUTH_METHOD: trust
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --no-locale
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - ${POSTGRES_INIT:-./demo/shop.sql}:/docker-entrypoint-initdb.d/init.sql:ro
    healthcheck:
      # Over TCP, which stays closed until the shop is loaded.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 30

  # For the tests and for `make demo SOURCE=mysql`. Each starts only when it is named.
  mariadb:
    image: docker.io/library/mariadb:10.11
    profiles: [mariadb]
    # Both take the options of scripts/lib/native.sh.
    command:
      - --character-set-server=utf8mb4
      - --innodb-flush-log-at-trx-commit=2
      - --innodb-buffer-pool-size=1G
      - --max-connections=300
      - --max-allowed-packet=64M
      - ${MARIADB_BINARY_LOG:---log-bin=bin}
      - --binlog-format=ROW
    environment:
      MARIADB_ALLOW_EMPTY_ROOT_PASSWORD: "yes"
    ports:
      - 127.0.0.1:${MYSQL_PORT:-3306}:3306
    healthcheck:
      test: [CMD, mariadb-admin, --host=127.0.0.1, ping]
      interval: 2s
      retries: 60

  mysql:
    image: docker.io/library/mysql:8.4
    profiles: [mysql]
    command:
      - --innodb-flush-log-at-trx-commit=2
      - --innodb-buffer-pool-size=1G
      - --max-connections=300
      - --sync-binlog=0
      - --gtid-mode=ON
      - --enforce-gtid-consistency=ON
    environment:
      MYSQL_ALLOW_EMPTY_PASSWORD: "yes"
    ports:
      - 127.0.0.1:${MYSQL_PORT:-3306}:3306
    healthcheck:
      test: [CMD, mysqladmin, --host=127.0.0.1, ping]
      interval: 2s
      retries: 60

  # For `make test-sqlserver`. Starting it accepts Microsoft's licence for the Developer edition.
  sqlserver:
    image: mcr.microsoft.com/mssql/server:2022-latest
    profiles: [sqlserver]
    environment:
      ACCEPT_EULA: "Y"
      MSSQL_SA_PASSWORD: Only-4-tests
    ports:
      - 127.0.0.1:${SQLSERVER_PORT:-1433}:1433
    healthcheck:
      test: [CMD, /opt/mssql-tools18/bin/sqlcmd, -C, -U, sa, -P, Only-4-tests, -Q, SELECT 1]
      interval: 2s
      retries: 60

  kafka:
    image: docker.io/apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: NETWORK
      # A broker tells clients where to connect, so the host and the Compose network each get a listener.
      KAFKA_LISTENERS: HOST://:9092,NETWORK://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:${KAFKA_PORT:-9092},NETWORK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,NETWORK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_CONTROLLER_QUORUM_APPEND_LINGER_MS: 0
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      # Tests make hundreds of topics, and wait for compaction and deletion.
      KAFKA_LOG_INDEX_SIZE_MAX_BYTES: 262144
      KAFKA_LOG_CLEANER_BACKOFF_MS: 500
      KAFKA_LOG_RETENTION_CHECK_INTERVAL_MS: 500
      KAFKA_LOG_INITIAL_TASK_DELAY_MS: 500
      KAFKA_LOG_SEGMENT_DELETE_DELAY_MS: 1000
    ports:
      - 127.0.0.1:${KAFKA_PORT:-9092}:9092
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      retries: 12

  registry:
    image: docker.io/apicurio/apicurio-registry-mem:2.3.1.Final
    environment:
      # Old JDKs crash while they look at the control groups of Linux 6.12 and later.
      JAVA_TOOL_OPTIONS: -XX:-UseContainerSupport -Xmx768m
      # Its database fails registrations that overlap.
      QUARKUS_THREAD_POOL_MAX_THREADS: 1
    ports:
      - 127.0.0.1:${REGISTRY_PORT:-8081}:8080
    healthcheck:
      # Healthy once it has a compatibility rule. It starts with none, so this sets Confluent's default.
      test: >-
        curl --fail --silent http://127.0.0.1:8080/apis/registry/v2/admin/rules/COMPATIBILITY ||
        curl --fail --silent --request PUT --header 'Content-Type: application/json'
        --data '{"compatibility": "BACKWARD"}' http://127.0.0.1:8080/apis/ccompat/v6/config
      interval: 2s
      retries: 60

  strandline:
    build: .
    depends_on:
      postgres: { condition: service_healthy }
      kafka: { condition: service_healthy }
      registry: { condition: service_healthy }
    environment:
      SHOP_DATABASE: postgres://shop_reader@postgres/shop
      SHOP_KAFKA: kafka:19092
      SHOP_REGISTRY: http://registry:8080/apis/ccompat/v6
      SHOP_STATE_DIR: /var/lib/strandline
      SHOP_HTTP: 0.0.0.0:9187
    ports:
      - 127.0.0.1:${STRANDLINE_PORT:-9187}:9187
    volumes:
      - ./demo/strandline.toml:/etc/strandline/strandline.toml:ro
      - state:/var/lib/strandline
    read_only: true
    # `diff` and `verify` replay into a temporary store.
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: on-failure
    healthcheck:
      test: [CMD, strandline, health]
      interval: 5s
      retries: 6

volumes:
  state:
