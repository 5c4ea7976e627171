#!/usr/bin/env bash
# Loads the shop, changes it and shows the events. `make demo` runs this with servers of its own.
set -euo pipefail
binary=$(realpath "${1:?usage: scripts/servers.sh with demo/run.sh STRANDLINE_BINARY}")
cd "$(dirname "${BASH_SOURCE[0]}")/.."
. scripts/lib/common.sh
need psql postgresql-client

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

address=${STRANDLINE_TEST_POSTGRES#*@}
export STRANDLINE_CONFIG=demo/strandline.toml
export SHOP_DATABASE=postgres://shop_reader@${address%/*}/shop
export SHOP_KAFKA=$STRANDLINE_TEST_KAFKA SHOP_REGISTRY=$STRANDLINE_TEST_REGISTRY
export SHOP_STATE_DIR=$work/state SHOP_HTTP=127.0.0.1:0

step() { printf '\n== %s\n' "$*"; }

sql() { psql --no-psqlrc --quiet --set ON_ERROR_STOP=1 "$@"; }

# Shows the statements on standard input and runs them in one transaction.
change() {
    tee "$work/change.sql" | sed 's/^/   /'
    sql --single-transaction --file "$work/change.sql" "${STRANDLINE_TEST_POSTGRES%/*}/shop"
    echo
}

# The log is shown only if the command fails.
strandline() { "$binary" "$@" 2>"$work/log" || die "strandline $1 failed: $(<"$work/log")"; }

# Runs one cycle, then reads the topics and shows the events that are new, in published order.
shown=0
publish() {
    strandline run --once >/dev/null
    strandline tail --from-start --once >"$work/records"
    awk -f demo/events.awk "$work/records" | sort -n >"$work/events"
    tail -n "+$((shown + 1))" "$work/events" | grep . || echo "   (no events)"
    shown=$(wc -l <"$work/events")
}

sql --file demo/shop.sql "$STRANDLINE_TEST_POSTGRES"

step "The first cycle publishes every row, as a role that has only SELECT."
printf '%4s  %-21s  %-6s  %-11s  %s\n' '#' topic event table row
publish

step "A line is written before its order and its customer. The events come header first."
change <<'SQL'
SET CONSTRAINTS ALL DEFERRED;
INSERT INTO order_lines VALUES (102, 'sencha', 6);
INSERT INTO customers VALUES (3, 'Station Kiosk', 'Ghent');
INSERT INTO orders VALUES (102, 3);
SQL
publish

step "An update carries the whole row, before and after."
change <<'SQL'
UPDATE orders SET status = 'shipped' WHERE id = 100;
UPDATE products SET price = 7.90, updated_at = now() WHERE sku = 'assam';
SQL
publish

step "Deletes come detail first."
change <<<"DELETE FROM orders WHERE id = 101;"
publish

step "A row that is written but not changed gives no event."
change <<<"UPDATE customers SET city = city;"
publish

step "Each record is Avro in Debezium's envelope. This is one as 'strandline tail' prints it:"
grep -m 1 '"op":"u"' "$work/records"

printf '\nThe configuration is demo/strandline.toml. The servers and their data are now removed.\n'
