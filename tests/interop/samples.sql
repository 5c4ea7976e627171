-- Row 1 is ordinary, row 2 is NULL throughout, and rows 3 and 4 have the edges.
CREATE EXTENSION citext;
CREATE EXTENSION hstore;
CREATE EXTENSION ltree;
CREATE TYPE size AS ENUM ('small', 'large');
CREATE DOMAIN weight AS numeric(7, 3);

CREATE TABLE sample (
    id bigint, "Shelf No" text DEFAULT 'a"é', PRIMARY KEY (id, "Shelf No"),
    flag boolean, one_bit bit(1), bits bit(10), small smallint, whole integer, large bigint, object oid,
    single real, double double precision, amount numeric(24, 2), exact numeric, cash money, net weight,
    words text, padded char(4), folded citext, raw bytea, host inet, card macaddr, token uuid,
    day date, clock time, clock3 time(3), zoned_clock timetz, moment timestamp, moment3 timestamp(3),
    instant timestamptz, instant0 timestamptz(0), span interval,
    document json, binary_document jsonb, markup xml, pairs hstore, path ltree, label size, stretch int4range,
    wholes integer[], texts text[], amounts numeric(6, 2)[], exacts numeric[], days date[], instants timestamptz[],
    documents jsonb[], labels size[]
);

INSERT INTO sample VALUES (
    1, DEFAULT, true, B'1', B'1000000110', -3, 70000, 9007199254740993, 4000000000,
    0.1, -1.25e-7, -12345678901234567890.12, 1.50, 3.75, 2.5,
    E'two\nlines, "ø" \\ \001', 'ab', 'MiXed', '\x00fffe', '192.0.2.1/24', '02:00:5e:00:53:01',
    '0b1e6f5c-7a0d-4c58-9a41-2d3c4b5a6978',
    '2031-05-06', '07:08:09.123456', '07:08:09.123', '07:08:09.5+02', '2031-05-06 07:08:09.123456', '2031-05-06 07:08:09.123',
    '2031-05-06 07:08:09.123456+02', '2031-05-06 07:08:09+02', '3 days 04:05:06.789',
    '{"a" : [1, 2.50]}', '{"b": null}', '<a>b</a>', 'k => v', 'top.sub', 'large', '[1,5)',
    '{1,NULL,3}', '{"a,b",NULL}', '{-1.50}', '{100}', '{2031-05-06}', '{2031-05-06 07:08:09+00}',
    ARRAY['{"c": 1}'::jsonb], '{small,large}'
);
INSERT INTO sample (id) VALUES (2);
INSERT INTO sample (id, large, single, double, amount, exact, words, raw, day, moment, binary_document, wholes) VALUES
    (3, -9223372036854775808, 'NaN', 'Infinity', 0, 0, '', '', '1969-12-31', '1969-12-31 23:59:59.999999', 'null', '{}'),
    (4, 9223372036854775807, '-Infinity', 1.7976931348623157e308, 1.28, 1e30, '😀', '\x80', '9999-12-31', 'infinity', '"text"', '{NULL}');
