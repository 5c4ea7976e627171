//! What documents add to a load and to a cycle, and what they save against a query.

use crate::connector::Connector;
use crate::lab::Lab;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::Work;
use crate::usage::{Usage, median_of_three};
use crate::{Result, workload};

const TABLES: [&str; 4] = ["sales", "sale_lines", "buyers", "articles"];
const DOCUMENT: &str = "[[document]]
                        name = 'sales'
                        root = 'sales'
                        include = ['buyers', 'sale_lines', 'sale_lines.articles']";
const QUERY: &str = "[[table]]
    name = 'sale_documents'
    key = ['id']
    query = '''SELECT s.*, (SELECT to_jsonb(b) FROM buyers b WHERE b.id = s.buyer_id) AS buyers,
                      (SELECT jsonb_agg(to_jsonb(l) || jsonb_build_object('articles', a) ORDER BY line)
                       FROM sale_lines l JOIN articles a USING (sku) WHERE sale_id = s.id) AS sale_lines
               FROM sales s'''";
/// One line in a thousand, each of another sale.
const CHANGE: &str =
    "UPDATE sale_lines SET quantity = quantity + 1 WHERE (sale_id * 3 + line) % 1000 = 0";

/// The rows of all tables, and those of the documents' root.
#[derive(Clone, Copy)]
struct Size {
    rows: u64,
    sales: u64,
}

pub fn beside_tables_and_query(lab: &mut Lab) -> Result {
    let size = create(lab)?;
    let load = |lab: &Lab, more: &str, rows: u64| {
        median_of_three(|| Connector::new(lab, &(entries("snapshot") + more))?.cycle(rows))
    };
    let alone = load(lab, "", size.rows)?;
    let nested = load(lab, DOCUMENT, size.rows + size.sales)?;
    for (by, usage) in [("tables alone", alone), ("tables and documents", nested)] {
        lab.report
            .run("documents", Work::Load, by, size.rows, usage);
    }
    let name = "load with documents / of the tables alone";
    lab.report.ratio(name, nested, alone, Some(AtMost(1.5)));
    lab.report.memory("documents, initial load", nested);

    for method in ["snapshot", "tracker"] {
        let alone = small_cycle(lab, size, method, ("tables alone", ""))?;
        let nested = small_cycle(lab, size, method, ("tables and documents", DOCUMENT))?;
        let name = format!("{method}, cycle with documents / of the tables alone");
        lab.report.ratio(&name, nested, alone, Some(AtMost(1.3)));
        if method == "tracker" {
            let query = small_cycle(lab, size, method, ("tables and a query", QUERY))?;
            let name = "tracker, cycle with a query / with documents";
            lab.report.ratio(name, query, nested, Some(AtLeast(10.0)));
        }
    }
    fan_out(lab, size)?;
    let drop = format!("DROP TABLE {} CASCADE", TABLES.join(", "));
    lab.database.execute(&drop)
}

fn create(lab: &Lab) -> Result<Size> {
    let rows = workload::sales(&lab.database, lab.rows)?;
    let buyers = lab.database.write(
        "CREATE TABLE buyers AS SELECT id, 'Buyer ' || id AS name, 'Town ' || id % 500 AS town
         FROM (SELECT DISTINCT buyer_id AS id FROM sales) known",
    )?;
    let articles = lab.database.write(
        "CREATE TABLE articles AS SELECT sku, 'Article ' || sku AS title
         FROM (SELECT DISTINCT sku FROM sale_lines) known",
    )?;
    lab.database.execute(
        "ALTER TABLE buyers ADD PRIMARY KEY (id);
         ALTER TABLE articles ADD PRIMARY KEY (sku);
         ALTER TABLE sales ADD FOREIGN KEY (buyer_id) REFERENCES buyers;
         ALTER TABLE sale_lines ADD FOREIGN KEY (sku) REFERENCES articles;
         CREATE INDEX ON sales (buyer_id);
         CREATE INDEX ON sale_lines (sku)",
    )?;
    lab.database.execute("VACUUM ANALYZE buyers, articles")?;
    Ok(Size {
        rows: rows + buyers + articles,
        sales: rows / 4,
    })
}

fn entries(method: &str) -> String {
    let entry = |table| format!("[[table]]\nname = 'public.{table}'\nmethod = '{method}'\n");
    TABLES.map(entry).concat()
}

/// `more` is the rest of the configuration. If there is any, it gives an event for each sale.
fn small_cycle(lab: &mut Lab, size: Size, method: &str, (by, more): (&str, &str)) -> Result<Usage> {
    let each_sale = u64::from(!more.is_empty());
    let mut connector = Connector::new(lab, &(entries(method) + more))?;
    if method == "tracker" {
        connector.run(&["tracker", "install"])?;
    }
    connector.cycle(size.rows + each_sale * size.sales)?;
    let usage = median_of_three(|| connector.cycle((1 + each_sale) * lab.database.write(CHANGE)?))?;
    connector.run(&["tracker", "remove"])?;
    let by = format!("{by}, {method}");
    lab.report
        .run("documents", Work::Cycle(0.1), &by, size.rows, usage);
    Ok(usage)
}

/// One row that every document holds is changed.
fn fan_out(lab: &mut Lab, size: Size) -> Result {
    lab.database.execute(
        "CREATE TABLE shops (id int PRIMARY KEY, name text);
         INSERT INTO shops VALUES (1, 'Old');
         ALTER TABLE sales ADD shop_id int DEFAULT 1 REFERENCES shops;
         CREATE INDEX ON sales (shop_id)",
    )?;
    let document = DOCUMENT.replace("['buyers'", "['shops', 'buyers'");
    let mut connector = Connector::new(lab, &(entries("snapshot") + &document))?;
    connector.cycle(size.rows + 1 + size.sales)?;
    lab.database.execute("UPDATE shops SET name = 'New'")?;
    let usage = connector.cycle(1 + size.sales)?;
    let by = "one row in every document";
    lab.report
        .run("documents", Work::Cycle(100.0), by, size.rows, usage);
    lab.report.memory("documents, a row that all hold", usage);
    lab.database.execute("DROP TABLE shops CASCADE")
}
