CREATE TABLE customers (
    id int PRIMARY KEY,
    name text NOT NULL
);
CREATE TABLE orders (
    id int PRIMARY KEY,
    customer_id int NOT NULL REFERENCES customers,
    status text NOT NULL,
    total numeric(10, 2),
    due date,
    placed_at timestamp
);

INSERT INTO customers VALUES (1, 'Harbour Café'), (2, 'Pier Kiosk');
INSERT INTO orders VALUES
    (1, 1, 'new', 42.50, '2031-05-20', '2031-05-06 07:08:09.123456'),
    (2, 2, 'new', -1.50, NULL, NULL);
