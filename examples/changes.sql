INSERT INTO customers VALUES (3, 'Dune Bakery');
INSERT INTO orders VALUES (3, 3, 'new', 7, '2031-06-01', '2031-05-07 12:00');
UPDATE orders SET status = 'paid' WHERE id = 1;
DELETE FROM orders WHERE id = 2;
DELETE FROM customers WHERE id = 2;
