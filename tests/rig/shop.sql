-- Every table has a stamp and a flag that a trigger keeps, so any method can capture any of them.
CREATE TABLE customer (
    id int PRIMARY KEY,
    name text NOT NULL,
    referred_by int REFERENCES customer ON DELETE SET NULL,
    changed timestamptz,
    synced boolean
);
CREATE TABLE orders (
    id int PRIMARY KEY,
    customer_id int NOT NULL REFERENCES customer ON DELETE CASCADE,
    status text NOT NULL,
    changed timestamptz,
    synced boolean
);
CREATE TABLE order_line (
    id int PRIMARY KEY,
    order_id int NOT NULL REFERENCES orders ON DELETE CASCADE ON UPDATE CASCADE,
    amount numeric(10, 2),
    changed timestamptz,
    synced boolean
);
CREATE TABLE invoice (
    id int PRIMARY KEY,
    order_id int NOT NULL REFERENCES orders ON DELETE CASCADE ON UPDATE CASCADE,
    due date,
    changed timestamptz,
    synced boolean
);

CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.changed := now();
    NEW.synced := false;
    RETURN NEW;
END $$;
CREATE TRIGGER touch BEFORE INSERT OR UPDATE OF id, name, referred_by ON customer FOR EACH ROW EXECUTE FUNCTION touch();
CREATE TRIGGER touch BEFORE INSERT OR UPDATE OF id, customer_id, status ON orders FOR EACH ROW EXECUTE FUNCTION touch();
CREATE TRIGGER touch BEFORE INSERT OR UPDATE OF id, order_id, amount ON order_line FOR EACH ROW EXECUTE FUNCTION touch();
CREATE TRIGGER touch BEFORE INSERT OR UPDATE OF id, order_id, due ON invoice FOR EACH ROW EXECUTE FUNCTION touch();

-- Customers 1 to 10 are each referred by the next, so key order is the wrong order to create them in.
INSERT INTO customer SELECT n, 'customer ' || n, nullif(n + 1, 11) FROM generate_series(1, 10) n;
INSERT INTO orders SELECT n, 1 + n % 10, 'new' FROM generate_series(1, 20) n;
INSERT INTO order_line SELECT n, 1 + n % 20, n * 1.25 FROM generate_series(1, 60) n;
INSERT INTO invoice SELECT n, n, date '2024-01-01' + n FROM generate_series(1, 10) n;
