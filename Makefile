# ARGS goes to the tests or to the benchmark: make test ARGS=recovery
# MYSQL=mysql has them use MySQL in place of MariaDB. SOURCE=mysql shows the demo on that server.

MYSQL := mariadb
SOURCE := postgres
WITH_SERVERS := STRANDLINE_TEST_MYSQL_SERVER=$(MYSQL) scripts/servers.sh with
SIGN_IN := --features kerberos,msk-iam

.PHONY: help demo test test-sqlserver soak interop record bench lint prerequisites

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1 /p' Makefile | while read -r name text; do printf '  make %-15s %s\n' "$$name" "$$text"; done

demo: prerequisites ## Publish a small shop's changes and show the events
	cargo build --locked
	@env -u STRANDLINE_TEST_POSTGRES -u STRANDLINE_TEST_KAFKA -u STRANDLINE_TEST_REGISTRY -u STRANDLINE_TEST_MYSQL \
		STRANDLINE_TEST_MYSQL_SERVER=$(if $(filter postgres,$(SOURCE)),,$(MYSQL)) \
		scripts/servers.sh with demo/run.sh "$${CARGO_TARGET_DIR:-target}/debug/strandline" "$(SOURCE)"

test: prerequisites ## Run the tests against real PostgreSQL, MariaDB, Kafka and schema registry
	STRANDLINE_TEST_MYSQL_SERVER=$(MYSQL) scripts/test.sh $(ARGS)

test-sqlserver: prerequisites ## Run the tests of SQL Server, on STRANDLINE_TEST_SQLSERVER or in Docker
	@scripts/servers.sh sqlserver
	cargo test --locked --test sqlserver --no-run
	STRANDLINE_TEST_WITH_SQLSERVER=1 $(WITH_SERVERS) cargo test --locked --test sqlserver -- $(ARGS)

soak: ## Run the slow tests, which kill and break servers
	@scripts/prerequisites.sh soak
	scripts/lint.sh sign-in
	cargo test --locked --release $(SIGN_IN) --test soak --no-run
	$(WITH_SERVERS) cargo test --locked --release $(SIGN_IN) --test soak -- $(ARGS)

interop: prerequisites ## Read the topics with other projects' consumers
	cargo test --locked --test interop --no-run
	$(WITH_SERVERS) cargo test --locked --test interop -- $(ARGS)

record: prerequisites ## Record what a release stores and prints; BINARY= names its binary
	@test -x "$(BINARY)" || { echo "name the release's binary: make record BINARY=path/to/strandline" >&2; exit 2; }
	cargo test --locked --test record --no-run
	STRANDLINE_TEST_BINARY="$(abspath $(BINARY))" scripts/servers.sh with cargo test --locked --test record

# Native servers, because the database's CPU time is read from /proc.
bench: prerequisites ## Measure against COPY, plain SQL and Debezium; ARGS=--help lists the options
	cargo bench --locked --bench compare --no-run
	STRANDLINE_TEST_SERVERS=native \
		$(WITH_SERVERS) cargo bench --locked --bench compare -- $(ARGS)

lint: prerequisites ## Check Rust, shell, Python, the alert rules and the manifests
	scripts/lint.sh deploy shell python format clippy

prerequisites:
	@scripts/prerequisites.sh
