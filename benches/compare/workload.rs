//! The data. Every value follows from the row's number, so two runs see the same rows.

use crate::Result;
use crate::database::Database;

/// Autovacuum would run in the middle of whatever is measured next.
const QUIET: &str = "WITH (autovacuum_enabled = false)";

/// Ten columns and about 130 bytes a row, without its key constraint.
pub fn create_orders(database: &Database, table: &str) -> Result {
    database.execute(&format!(
        "CREATE TABLE {table} (
             id bigint NOT NULL,
             buyer_id integer NOT NULL,
             token uuid NOT NULL,
             stage text NOT NULL,
             amount numeric(12, 2) NOT NULL,
             settled boolean NOT NULL,
             remark text,
             due date NOT NULL,
             placed_at timestamptz NOT NULL,
             updated_at timestamptz NOT NULL
         ) {QUIET}"
    ))
}

/// A query for orders `first..=last`.
pub fn order_rows(first: u64, last: u64) -> String {
    format!(
        "SELECT n, n * 6151 % 120011, digest::uuid,
                ('{{open, packed, sent, refunded}}'::text[])[n % 4 + 1],
                n * 37 % 1500000 * 0.01, n % 7 < 3,
                CASE WHEN n % 10 >= 2 THEN 'ring twice at ' || reverse(digest) END,
                placed::date + 30, placed, placed + interval '1 hour'
         FROM (SELECT n, md5('order' || n) AS digest, to_timestamp(1600000000 + 3 * n) AS placed
               FROM (SELECT generate_series({first}::bigint, {last}) AS n) numbers OFFSET 0) seeds"
    )
}

pub fn orders(database: &Database, table: &str, rows: u64) -> Result {
    create_orders(database, table)?;
    fill(database, table, &order_rows(1, rows), "id")
}

/// `orders` ten times over, under new keys. Copying is several times quicker than generating.
pub fn tenfold_orders(database: &Database, table: &str, rows: u64) -> Result {
    create_orders(database, table)?;
    database.execute(&format!("ALTER TABLE {table} SET UNLOGGED"))?;
    fill(database, table, &copies_of_orders(rows, 10), "id")
}

/// A query for so many copies of `orders`, which has `rows` rows, under new keys.
pub fn copies_of_orders(rows: u64, copies: u64) -> String {
    format!(
        "SELECT copy.* FROM generate_series(0, {copies} - 1) AS lap, LATERAL (
             SELECT id + lap * {rows}, buyer_id, token, stage, amount, settled, remark, due,
                    placed_at, updated_at
             FROM orders OFFSET 0) AS copy"
    )
}

/// `orders` in partitions of equal size, which are numbered from 0.
pub fn partitioned_orders(database: &Database, table: &str, rows: u64, partitions: u64) -> Result {
    database.execute(&format!(
        "CREATE TABLE {table} (LIKE orders) PARTITION BY RANGE (id)"
    ))?;
    let size = rows.div_ceil(partitions);
    for partition in 0..partitions {
        let bounds = format!(
            "FROM ({}) TO ({})",
            partition * size + 1,
            (partition + 1) * size + 1
        );
        database.execute(&format!(
            "CREATE TABLE {table}_{partition} PARTITION OF {table} FOR VALUES {bounds} {QUIET}"
        ))?;
    }
    fill(database, table, "TABLE orders", "id")
}

/// A new `outbox` with events of about 200 bytes, each for another aggregate.
pub fn outbox(database: &Database, events: u64) -> Result {
    database.execute(&format!(
        "DROP TABLE IF EXISTS outbox;
         CREATE TABLE outbox (
             id uuid NOT NULL,
             aggregatetype text NOT NULL,
             aggregateid text NOT NULL,
             type text NOT NULL,
             payload jsonb,
             seq bigint NOT NULL UNIQUE
         ) {QUIET}"
    ))?;
    let rows = format!(
        "SELECT md5('event' || n)::uuid, 'order', n, 'OrderPlaced',
                jsonb_build_object('order', n, 'token', md5('order' || n), 'amount', n % 9999 * 0.01), n
         FROM generate_series(1, {events}) AS n"
    );
    fill(database, "outbox", &rows, "id")
}

/// `sales` and `sale_lines`, three lines to a sale. Returns the rows of both.
pub fn sales(database: &Database, rows: u64) -> Result<u64> {
    let sales = rows / 4;
    orders(database, "sales", sales)?;
    database.execute(&format!(
        "CREATE TABLE sale_lines (
             sale_id bigint NOT NULL,
             line integer NOT NULL,
             sku text NOT NULL,
             quantity integer NOT NULL,
             price numeric(10, 2) NOT NULL
         ) {QUIET}"
    ))?;
    let lines = "SELECT id, line, 'SKU-' || id * line % 9973, line + id % 5, amount / 3
                 FROM sales, generate_series(1, 3) AS line ORDER BY 1, 2";
    fill(database, "sale_lines", lines, "sale_id, line")?;
    database.execute("ALTER TABLE sale_lines ADD FOREIGN KEY (sale_id) REFERENCES sales")?;
    Ok(sales * 4)
}

/// `profiles`: 42 columns and about 1 kB a row, under a uuid that is in no order.
pub fn profiles(database: &Database, rows: u64) -> Result {
    let columns: String = (1..=10)
        .map(|i| {
            format!(
                ", encode(sha256(int8send(n * 10 + {i})), 'hex') AS text_{i}, n * {i} AS count_{i},
                 (n % 9999 * 0.{i})::numeric(12, 3) AS amount_{i},
                 to_timestamp(1600000000 + n * {i}) AS time_{i}"
            )
        })
        .collect();
    let query = format!(
        "SELECT md5('profile' || n)::uuid AS id, n AS serial {columns}
         FROM generate_series(1::bigint, {rows}) AS n"
    );
    database.execute(&format!(
        "CREATE TABLE profiles {QUIET} AS {query} WITH NO DATA"
    ))?;
    fill(database, "profiles", &query, "id")
}

pub fn fill(database: &Database, table: &str, query: &str, key: &str) -> Result {
    database.execute(&format!("INSERT INTO {table} {query}"))?;
    database.execute(&format!("ALTER TABLE {table} ADD PRIMARY KEY ({key})"))?;
    // Otherwise the first reader would pay for setting hint bits.
    database.execute(&format!("VACUUM ANALYZE {table}"))
}

/// A statement that changes one order in `every`, evenly spread.
pub fn change_orders(table: &str, every: u64) -> String {
    format!("UPDATE {table} SET amount = amount + 1, updated_at = now() WHERE id % {every} = 0")
}
