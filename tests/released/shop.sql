CREATE TYPE size AS ENUM ('small', 'large');
CREATE TABLE orders (id int PRIMARY KEY, note text, email text);
CREATE TABLE order_line (id int PRIMARY KEY, order_id int NOT NULL REFERENCES orders, price numeric(8,2));
CREATE TABLE reading (
    at timestamptz, sensor text, day date, span interval, size size, tags text[], body jsonb, blob bytea, share float8,
    PRIMARY KEY (at, sensor));
CREATE TABLE stock (id uuid PRIMARY KEY, amount bigint, changed timestamptz NOT NULL DEFAULT now());
CREATE TABLE invoice (id int PRIMARY KEY, total numeric(8,2), synced boolean NOT NULL DEFAULT false);
CREATE TABLE visit (page text);
CREATE TABLE shelf (id int PRIMARY KEY);
CREATE TABLE outbox (id text PRIMARY KEY, seq int NOT NULL, aggregatetype text NOT NULL, aggregateid text NOT NULL, payload jsonb);
GRANT UPDATE (synced) ON invoice TO {name};
GRANT DELETE ON outbox TO {name};

INSERT INTO orders VALUES (1, 'first', 'a@example.com'), (2, 'second', NULL), (3, 'third', NULL), (4, 'fourth', NULL);
INSERT INTO order_line VALUES (1, 1, 1.50), (2, 2, -2.25), (3, 3, NULL), (4, 4, 4);
INSERT INTO reading VALUES
    ('2024-01-02 03:04:05.678901Z', 'é', '2024-02-29', '1 mon -2 days', 'small', '{a,NULL}', '{"a": [1]}', '\x00ff', 0.1),
    ('1969-12-31 23:59:59Z', '', NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stock VALUES ('00000000-0000-0000-0000-000000000001', 5);
INSERT INTO invoice VALUES (1, 10), (2, 'NaN'), (3, 30);
INSERT INTO visit VALUES ('home'), ('home');
INSERT INTO shelf VALUES (1);
