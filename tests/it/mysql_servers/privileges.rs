//! The server hides what the role may not read, so a revoked privilege must not be taken for a drop.

use crate::rig::Rig;

/// The role has a grant on each table, and none on the database.
fn shop() -> Rig {
    Rig::mysql(
        "CREATE TABLE customer (id int PRIMARY KEY, name text, phone text);
         CREATE TABLE orders (id int PRIMARY KEY, customer int, FOREIGN KEY (customer) REFERENCES customer (id));
         CREATE TABLE line (id int PRIMARY KEY, orders int, FOREIGN KEY (orders) REFERENCES orders (id));
         INSERT INTO customer VALUES (1, 'Ada', '555'); INSERT INTO orders VALUES (1, 1);
         REVOKE SELECT ON {name}db.* FROM {name};
         GRANT SELECT ON customer TO {name}; GRANT SELECT ON orders TO {name}; GRANT SELECT ON line TO {name}",
    )
    .loaded()
}

#[test]
fn a_table_that_a_revoke_hides_is_held_with_all_that_depends_on_it_and_a_dropped_one_is_not() {
    let rig = shop();
    rig.execute("REVOKE SELECT ON orders FROM {name}");
    assert!(
        rig.report(&["check"], 1)["problems"]
            .to_string()
            .contains("revoked")
    );
    let log = rig
        .run_fails(
            1,
            &[
                "public.orders",
                "revoked",
                "dropped",
                "GRANT SELECT",
                "`except`",
            ],
        )
        .stderr;
    assert!(!log.contains("retire"), "{log}");

    rig.configure("on_table_error = 'hold'");
    rig.execute(
        "INSERT INTO customer (id) VALUES (2); INSERT INTO orders VALUES (2, 2); INSERT INTO line VALUES (1, 2);
         DELETE FROM orders WHERE id = 1; DELETE FROM customer WHERE id = 1",
    );
    rig.run_fails(1, &["public.orders is held", "public.line is waiting"]);
    assert_eq!(rig.history()[2..], ["c customer 2"]);
    rig.execute("GRANT SELECT ON orders TO {name}");
    rig.publishes(&["c orders 2", "c line 1", "d orders 1", "d customer 1"]);
    rig.verify();

    rig.execute("DROP TABLE line");
    assert!(rig.publishes(&[]).log.contains("retire"));
    rig.execute("REVOKE SELECT ON line FROM {name}; REVOKE SELECT ON orders FROM {name}");
    rig.set_tables("{ name = '*', except = ['orders'] }");
    rig.publishes(&[]);
}

#[test]
fn a_column_that_a_revoke_hides_holds_its_table_until_the_others_are_listed() {
    let rig = shop().with_tables("{ name = 'customer' }");
    rig.execute(
        "REVOKE SELECT ON customer FROM {name}; GRANT SELECT (id, name) ON customer TO {name}",
    );
    rig.execute("UPDATE customer SET name = 'Bea'");
    rig.run_fails(
        1,
        &[
            "public.customer",
            "column phone",
            "revoked",
            "dropped",
            "`columns`",
        ],
    );
    assert_eq!(rig.events().len(), 2);
    rig.set_tables("{ name = 'customer', columns = ['name'] }");
    assert!(
        !rig.publishes(&["u customer 1"])
            .log
            .contains("only some of its columns")
    );

    rig.set_tables("{ name = 'customer' }");
    rig.execute("ALTER TABLE customer DROP name");
    assert!(rig.publishes(&[]).log.contains("only some of its columns"));
}
