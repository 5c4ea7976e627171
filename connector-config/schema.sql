-- The tables that the examples in this directory name, with a few rows:
--   psql "$DATABASE_URL" -f schema.sql

CREATE TABLE customers (
    id        integer PRIMARY KEY,
    name      text NOT NULL,
    email     text,
    last_seen timestamptz
);

CREATE TABLE orders (
    id          integer PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES customers,
    status      text NOT NULL DEFAULT 'new',
    -- The application sets this again whenever it updates the row.
    updated_at  timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON orders (updated_at);

CREATE TABLE order_lines (
    order_id integer NOT NULL REFERENCES orders,
    line     integer NOT NULL,
    product  text NOT NULL,
    amount   numeric(10, 2) NOT NULL,
    PRIMARY KEY (order_id, line)
);

CREATE TABLE invoices (
    id          integer PRIMARY KEY,
    total       numeric(10, 2) NOT NULL,
    -- The application sets this back to 'N' whenever it updates the row.
    update_flag char(1) NOT NULL DEFAULT 'N'
);
CREATE INDEX ON invoices (id) WHERE update_flag = 'N';

CREATE TABLE outbox (
    id            uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    seq           bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    aggregatetype varchar(255) NOT NULL,
    aggregateid   varchar(255) NOT NULL,
    type          varchar(255) NOT NULL,
    payload       jsonb
);

INSERT INTO customers (id, name, email)
VALUES (1, 'Harbour Cafe', 'cafe@example.com'), (2, 'Dune Hostel', 'hostel@example.com');
INSERT INTO orders (id, customer_id) VALUES (1, 1), (2, 2);
INSERT INTO order_lines VALUES (1, 1, 'rope', 12.50), (1, 2, 'lantern', 30.00), (2, 1, 'net', 45.00);
INSERT INTO invoices (id, total) VALUES (1, 42.50), (2, 45.00);
INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
VALUES ('order', '1', 'OrderPlaced', '{"total": 42.50}');
