-- The shop of shop.sql, where the dialect cannot make it.
CREATE TABLE customer (
    id int PRIMARY KEY,
    name text NOT NULL,
    referred_by int REFERENCES customer ON DELETE SET NULL,
    changed timestamp(6) NULL,
    synced boolean
);
CREATE TABLE orders (
    id int PRIMARY KEY,
    customer_id int NOT NULL REFERENCES customer ON DELETE CASCADE,
    status text NOT NULL,
    changed timestamp(6) NULL,
    synced boolean
);
CREATE TABLE order_line (
    id int PRIMARY KEY,
    order_id int NOT NULL REFERENCES orders ON DELETE CASCADE ON UPDATE CASCADE,
    amount numeric(10, 2),
    changed timestamp(6) NULL,
    synced boolean
);
CREATE TABLE invoice (
    id int PRIMARY KEY,
    order_id int NOT NULL REFERENCES orders ON DELETE CASCADE ON UPDATE CASCADE,
    due date,
    changed timestamp(6) NULL,
    synced boolean
);

CREATE TRIGGER touch_new_customer BEFORE INSERT ON customer FOR EACH ROW
    SET NEW.changed = IF(@replica, NEW.changed, now(6)), NEW.synced = IF(@replica, NEW.synced, false);
CREATE TRIGGER touch_customer BEFORE UPDATE ON customer FOR EACH ROW
    SET @same = @replica OR (NEW.id <=> OLD.id AND NEW.name <=> OLD.name AND NEW.referred_by <=> OLD.referred_by),
        NEW.changed = IF(@same, NEW.changed, now(6)), NEW.synced = IF(@same, NEW.synced, false);
CREATE TRIGGER touch_new_orders BEFORE INSERT ON orders FOR EACH ROW
    SET NEW.changed = IF(@replica, NEW.changed, now(6)), NEW.synced = IF(@replica, NEW.synced, false);
CREATE TRIGGER touch_orders BEFORE UPDATE ON orders FOR EACH ROW
    SET @same = @replica OR (NEW.id <=> OLD.id AND NEW.customer_id <=> OLD.customer_id AND NEW.status <=> OLD.status),
        NEW.changed = IF(@same, NEW.changed, now(6)), NEW.synced = IF(@same, NEW.synced, false);
CREATE TRIGGER touch_new_order_line BEFORE INSERT ON order_line FOR EACH ROW
    SET NEW.changed = IF(@replica, NEW.changed, now(6)), NEW.synced = IF(@replica, NEW.synced, false);
CREATE TRIGGER touch_order_line BEFORE UPDATE ON order_line FOR EACH ROW
    SET @same = @replica OR (NEW.id <=> OLD.id AND NEW.order_id <=> OLD.order_id AND NEW.amount <=> OLD.amount),
        NEW.changed = IF(@same, NEW.changed, now(6)), NEW.synced = IF(@same, NEW.synced, false);
CREATE TRIGGER touch_new_invoice BEFORE INSERT ON invoice FOR EACH ROW
    SET NEW.changed = IF(@replica, NEW.changed, now(6)), NEW.synced = IF(@replica, NEW.synced, false);
CREATE TRIGGER touch_invoice BEFORE UPDATE ON invoice FOR EACH ROW
    SET @same = @replica OR (NEW.id <=> OLD.id AND NEW.order_id <=> OLD.order_id AND NEW.due <=> OLD.due),
        NEW.changed = IF(@same, NEW.changed, now(6)), NEW.synced = IF(@same, NEW.synced, false);

INSERT INTO customer (id, name, referred_by) SELECT n, 'customer ' || n, nullif(n + 1, 11) FROM generate_series(1, 10) n;
INSERT INTO orders (id, customer_id, status) SELECT n, 1 + n % 10, 'new' FROM generate_series(1, 20) n;
INSERT INTO order_line (id, order_id, amount) SELECT n, 1 + n % 20, n * 1.25 FROM generate_series(1, 60) n;
INSERT INTO invoice (id, order_id, due) SELECT n, n, date '2024-01-01' + n FROM generate_series(1, 10) n;
