-- The shop of shop.sql, for MySQL and MariaDB. Run it as root.
CREATE USER shop_reader;
CREATE DATABASE shop;
USE shop;

CREATE TABLE customers (
    id   integer PRIMARY KEY,
    name text NOT NULL,
    city text
);

CREATE TABLE products (
    sku        varchar(40) PRIMARY KEY,
    price      numeric(8, 2) NOT NULL,
    updated_at timestamp(6) NOT NULL DEFAULT now(6),
    INDEX (updated_at)
);

CREATE TABLE orders (
    id          integer PRIMARY KEY,
    customer_id integer NOT NULL,
    status      varchar(40) NOT NULL DEFAULT 'new',
    FOREIGN KEY (customer_id) REFERENCES customers (id)
);

CREATE TABLE order_lines (
    order_id integer,
    sku      varchar(40),
    quantity integer NOT NULL,
    PRIMARY KEY (order_id, sku),
    FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE,
    FOREIGN KEY (sku) REFERENCES products (sku)
);

GRANT SELECT ON shop.* TO shop_reader;

INSERT INTO customers VALUES (1, 'Harbour Cafe', 'Bergen'), (2, 'Corner Bakery', 'Porto');
INSERT INTO products (sku, price) VALUES ('assam', 7.50), ('sencha', 11.20);
INSERT INTO orders VALUES (100, 1, 'paid'), (101, 2, 'new');
INSERT INTO order_lines VALUES (100, 'assam', 4), (101, 'assam', 1), (101, 'sencha', 2);
