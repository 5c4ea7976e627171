-- A small tea shop, and a role that can do nothing but read it. Run with psql as a superuser.
CREATE ROLE shop_reader LOGIN;
CREATE DATABASE shop;
\connect shop

CREATE TABLE customers (
    id   integer PRIMARY KEY,
    name text NOT NULL,
    city text
);

CREATE TABLE products (
    sku        text PRIMARY KEY,
    price      numeric(8, 2) NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON products (updated_at);

CREATE TABLE orders (
    id          integer PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES customers,
    status      text NOT NULL DEFAULT 'new'
);

CREATE TABLE order_lines (
    order_id integer REFERENCES orders ON DELETE CASCADE DEFERRABLE,
    sku      text REFERENCES products,
    quantity integer NOT NULL,
    PRIMARY KEY (order_id, sku)
);

GRANT SELECT ON ALL TABLES IN SCHEMA public TO shop_reader;

INSERT INTO customers VALUES (1, 'Harbour Cafe', 'Bergen'), (2, 'Corner Bakery', 'Porto');
INSERT INTO products VALUES ('assam', 7.50), ('sencha', 11.20);
INSERT INTO orders VALUES (100, 1, 'paid'), (101, 2, 'new');
INSERT INTO order_lines VALUES (100, 'assam', 4), (101, 'assam', 1), (101, 'sencha', 2);
