//! Each way in which a change reaches a document. The scenarios are in portable SQL.

use serde_json::{Value, json};

use super::shop::shop;
use crate::rig::{Case, matrix, series};

fn a_document_follows_each_of_its_members(case: Case) {
    let rig = shop(case).loaded();
    let net = json!({"sku": "net", "title": "Net", "stock": 5});
    let oar = json!({"sku": "oar", "title": "Oar", "stock": 9});
    let first = json!({
        "id": 1, "customer_id": 1, "status": "new",
        "customers": {"id": 1, "name": "Harbour", "email": "h@example.com"},
        "order_lines": [
            {"id": 4, "order_id": 1, "sku": "net", "quantity": 1, "products": net},
            {"id": 300, "order_id": 1, "sku": "oar", "quantity": 2, "products": oar},
        ],
    });
    let bare = json!({"id": 3, "customer_id": null, "status": "new", "customers": null, "order_lines": []});
    let documents = rig.documents();
    assert_eq!([&documents["1"], &documents["3"]], [&first, &bare]);

    let first_detail = "INSERT INTO order_lines VALUES (6, 3, 'oar', 1)";
    let audit = rig.changes_documents(first_detail, &["u 3"]);
    let read = audit.table("document.orders");
    assert_eq!(
        (&read["rows_read"], &read["swept"]),
        (&json!(1), &json!(false))
    );

    rig.changes_documents(
        "UPDATE order_lines SET order_id = 2 WHERE id = 4",
        &["u 1", "u 2"],
    );
    rig.changes_documents(
        "UPDATE products SET title = 'Paddle' WHERE sku = 'oar'",
        &["u 1", "u 3"],
    );
    rig.changes_documents(
        "UPDATE customers SET name = name; INSERT INTO customers VALUES (3, 'Kiosk', NULL);
         DELETE FROM order_lines WHERE order_id = 1; DELETE FROM orders WHERE id = 1",
        &["d 1"],
    );

    let (begin, numbers) = (case.database.begin(), series(1000, 2999));
    rig.changes_documents(
        &format!(
            "{begin}; INSERT INTO orders VALUES (7, 3, 'new');
             INSERT INTO order_lines SELECT n, 7, 'net', n FROM {numbers}; COMMIT"
        ),
        &["c 7"],
    );
    let lines = rig.documents()["7"]["order_lines"].clone();
    let ids = lines
        .as_array()
        .unwrap()
        .iter()
        .map(|line| line["id"].as_i64());
    assert!(ids.eq((1000..3000).map(Some)));

    rig.remove_state_dir();
    rig.changes_documents(
        "UPDATE customers SET name = 'Bakery' WHERE id = 2",
        &["u 2"],
    );
    rig.command(&["verify"]).succeeds();
}
matrix!(a_document_follows_each_of_its_members: postgres, mysql, sqlserver, json, flat, flat_json);

fn every_path_to_a_table_leads_back_to_its_roots(case: Case) {
    let rig = case.rig(
        "CREATE TABLE people (id int PRIMARY KEY, name varchar(20), boss_id int,
             FOREIGN KEY (boss_id) REFERENCES people (id));
         CREATE TABLE books (id int PRIMARY KEY, author_id int, editor_id int,
             FOREIGN KEY (author_id) REFERENCES people (id), FOREIGN KEY (editor_id) REFERENCES people (id));
         CREATE TABLE tags (id int PRIMARY KEY, label varchar(20));
         CREATE TABLE book_tags (book_id int, tag_id int, PRIMARY KEY (book_id, tag_id),
             FOREIGN KEY (book_id) REFERENCES books (id), FOREIGN KEY (tag_id) REFERENCES tags (id));
         CREATE TABLE chapters (place decimal(6, 1) PRIMARY KEY, book_id int,
             FOREIGN KEY (book_id) REFERENCES books (id));
         CREATE TABLE chapter_tags (place decimal(6, 1), tag_id int, PRIMARY KEY (place, tag_id),
             FOREIGN KEY (place) REFERENCES chapters (place), FOREIGN KEY (tag_id) REFERENCES tags (id));
         INSERT INTO people VALUES (1, 'a', NULL), (2, 'b', 1), (3, 'c', NULL);
         INSERT INTO books VALUES (1, 1, 3), (2, 3, 2), (3, 3, NULL);
         INSERT INTO tags VALUES (1, 'sea');
         INSERT INTO chapters VALUES (300, 1), (-2, 1), (2.5, 1), (-300, 1), (12.8, 1)",
    );
    let rig = rig.with_document("books", "'people'");
    rig.run_fails(2, &[r#"via = [\"author_id\"], or via = [\"editor_id\"]"#]);
    let rig = rig.with_document(
        "books",
        "'chapters.chapter_tags.tags', 'book_tags.tags',
         { table = 'author.books', as = 'written', via = 'author_id', columns = ['id'] },
         { table = 'people', as = 'author', via = 'author_id' },
         { table = 'people', as = 'editor', via = ['editor_id'] },
         { table = 'editor.people', as = 'boss', via = 'boss_id', many = false }",
    );
    let rig = rig.loaded();
    let of = |book: &str, list: &str, column: &str| {
        let rows = rig.documents()[book].pointer(list).unwrap().clone();
        Value::from_iter(
            rows.as_array()
                .unwrap()
                .iter()
                .map(|row| row[column].clone()),
        )
    };
    assert_eq!(
        of("1", "/chapters", "place"),
        json!(["-300.0", "-2.0", "2.5", "12.8", "300.0"])
    );

    rig.changes_documents("INSERT INTO book_tags VALUES (2, 1)", &["u 2"]);
    rig.changes_documents("INSERT INTO chapter_tags VALUES (2.5, 1)", &["u 1"]);
    rig.changes_documents("UPDATE tags SET label = 'lake'", &["u 1", "u 2"]);
    // The author of the first book, and the boss of the second's editor.
    rig.changes_documents("UPDATE people SET name = 'z' WHERE id = 1", &["u 1", "u 2"]);
    assert_eq!(rig.documents()["2"]["editor"]["boss"]["name"], "z");
    // The root's table below itself.
    rig.changes_documents(
        "INSERT INTO books VALUES (4, 3, NULL)",
        &["c 4", "u 2", "u 3"],
    );
    assert_eq!(of("3", "/author/written", "id"), json!([2, 3, 4]));
    rig.changes_documents("UPDATE books SET editor_id = 1 WHERE id = 4", &["u 4"]);
}
matrix!(every_path_to_a_table_leads_back_to_its_roots: postgres, mysql, sqlserver);

/// More rows than are looked for by their values.
fn a_row_that_every_document_holds_changes_them_all(case: Case) {
    let rig = shop(case);
    let numbers = series(1000, 6499);
    rig.execute(&format!(
        "INSERT INTO orders SELECT n, 1, 'new' FROM {numbers};
         INSERT INTO order_lines SELECT n, 7499 - n, 'oar', 1 FROM {numbers}"
    ));
    let rig = rig.loaded();
    rig.execute("UPDATE products SET stock = 0 WHERE sku = 'oar'");
    assert_eq!(rig.run_once().changes("document.orders"), [0, 5501, 0]);
    let line = &rig.documents()["1000"]["order_lines"][0];
    assert_eq!([&line["id"], &line["products"]["stock"]], [6499, 0]);
}
matrix!(a_row_that_every_document_holds_changes_them_all: json, mysql);
