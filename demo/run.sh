#!/usr/bin/env bash
# Loads the shop, changes it and shows the events. `make demo` runs this with servers of its own.
set -euo pipefail
binary=$(realpath "${1:?usage: scripts/servers.sh with demo/run.sh STRANDLINE_BINARY [postgres|mysql]}")
database=${2:-postgres}
cd "$(dirname "${BASH_SOURCE[0]}")/.."
. scripts/lib/common.sh

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Each defines `create_shop`, `in_transaction FILE`, and a statement that lets a detail be written first.
case $database in
postgres)
    need psql postgresql-client
    server=$STRANDLINE_TEST_POSTGRES
    sql() { psql --no-psqlrc --quiet --set ON_ERROR_STOP=1 "$@"; }
    create_shop() { sql --file demo/shop.sql "$server"; }
    in_transaction() { sql --single-transaction --file "$1" "${server%/*}/shop"; }
    any_order='SET CONSTRAINTS ALL DEFERRED;'
    ;;
mysql | mariadb)
    need mariadb mariadb-client-core
    server=$STRANDLINE_TEST_MYSQL
    port=${server##*:}
    sql() { mariadb --no-defaults --host=127.0.0.1 "--port=${port%/*}" --user=root "$@"; }
    create_shop() { sql <demo/shop-mysql.sql; }
    in_transaction() { sql --execute "BEGIN; $(<"$1") COMMIT" shop; }
    any_order='SET foreign_key_checks = 0;'
    ;;
*) die "SOURCE is $database; set it to postgres or mysql" ;;
esac

address=${server#*@}
export STRANDLINE_CONFIG=demo/strandline.toml
export SHOP_DATABASE=${server%%:*}://shop_reader@${address%/*}/shop
export SHOP_KAFKA=$STRANDLINE_TEST_KAFKA SHOP_REGISTRY=$STRANDLINE_TEST_REGISTRY
export SHOP_STATE_DIR=$work/state SHOP_HTTP=127.0.0.1:0

step() { printf '\n== %s\n' "$*"; }

# Shows the statements on standard input and runs them in one transaction.
change() {
    tee "$work/change.sql" | sed 's/^/   /'
    in_transaction "$work/change.sql"
    echo
}

# The log is shown only if the command fails.
strandline() { "$binary" "$@" 2>"$work/log" || die "strandline $1 failed: $(<"$work/log")"; }

# Runs one cycle, then reads the topics and shows the events that are new, in published order.
shown=0
publish() {
    strandline run --once >/dev/null
    strandline tail --from-start --once | grep -v '"topic":"shop.document' >"$work/records"
    awk -f demo/events.awk "$work/records" | sort -n >"$work/events"
    tail -n "+$((shown + 1))" "$work/events" | grep . || echo "   (no events)"
    shown=$(wc -l <"$work/events")
}

create_shop

step "The first cycle publishes every row, as a role that has only SELECT."
printf '%4s  %-21s  %-6s  %-11s  %s\n' '#' topic event table row
publish

step "A line is written before its order and its customer. The events come header first."
change <<SQL
$any_order
INSERT INTO order_lines VALUES (102, 'sencha', 6);
INSERT INTO customers VALUES (3, 'Station Kiosk', 'Ghent');
INSERT INTO orders VALUES (102, 3, 'new');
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

step "An order is also one document. It comes again whole when any of its rows changes."
change <<<"UPDATE customers SET name = 'Harbour Tea Room' WHERE id = 1;"
strandline run --once >/dev/null
strandline tail --from-start --once --table document.orders | sed -n '$s/.*"after":\(.*\),"source":.*/   \1/p'

step "Each record is Avro in Debezium's envelope. This is one as 'strandline tail' prints it:"
grep -m 1 '"op":"u"' "$work/records"

printf '\nThe configuration is demo/strandline.toml. The servers and their data are now removed.\n'
