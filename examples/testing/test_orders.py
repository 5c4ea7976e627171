from conftest import Shop


def test_paying_publishes_the_old_and_the_new_status(shop: Shop) -> None:
    shop.execute("UPDATE orders SET status = 'paid' WHERE id = 1")

    (event,) = shop.publish()

    assert (event.op, event.table, event.key) == ("u", "public.orders", {"id": 1})
    assert (event.before["status"], event.after["status"]) == ("new", "paid")
    assert event.after["total"] == "42.50"


def test_a_customer_comes_before_and_goes_after_their_orders(shop: Shop) -> None:
    shop.execute("INSERT INTO customers VALUES (3, 'Dune Bakery')")
    shop.execute("INSERT INTO orders VALUES (3, 3, 'new')")
    created = [(event.op, event.table) for event in shop.publish()]
    assert created == [("c", "public.customers"), ("c", "public.orders")]

    shop.execute("DELETE FROM orders WHERE id = 3; DELETE FROM customers WHERE id = 3")
    deleted = [(event.op, event.table) for event in shop.publish()]
    assert deleted == [("d", "public.orders"), ("d", "public.customers")]


def test_saving_an_unchanged_order_publishes_nothing(shop: Shop) -> None:
    shop.execute("UPDATE orders SET status = status")

    assert shop.publish() == []
