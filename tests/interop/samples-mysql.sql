-- One column of each type for which docs/migrating.md lists no difference.
CREATE TABLE sample (
    id int PRIMARY KEY,
    truth boolean, tiny tinyint, tiny_unsigned tinyint unsigned, small smallint, small_unsigned smallint unsigned,
    medium mediumint, whole int, whole_unsigned int unsigned, big bigint, big_unsigned bigint unsigned,
    single float, twice double, exact decimal(30, 10), one_bit bit(1), bits bit(10),
    vintage year, day date, span time, fine_span time(6), wall datetime, wall_3 datetime(3), wall_6 datetime(6),
    instant timestamp NULL, instant_3 timestamp(3) NULL, instant_6 timestamp(6) NULL,
    padded char(5), western varchar(9) CHARACTER SET latin1, prose text, size enum('s', 'm'), tags set('a', 'b'),
    document json, fixed binary(3), raw blob, place point, shape geometry
);
INSERT INTO sample VALUES (
    1,
    true, -128, 255, -32768, 65535,
    -8388608, -2147483648, 4294967295, -9223372036854775808, 9223372036854775807,
    1.5, 0.1, -12345678901234567890.0123456789, 1, b'0100000011',
    2155, '1969-12-31', '25:00:00', '-01:02:03.000004', '2024-02-29 01:02:03', '1969-12-31 23:59:59.999', '9999-12-31 23:59:59.999999',
    '2024-02-29 01:02:03', '2024-02-29 01:02:03.500', '2024-02-29 01:02:03.000004',
    'ab', 'é', 'it''s 😀', 'm', 'b,a',
    '{"a": [1, 2]}', x'00ff', x'00ff', Point(1, 2), ST_GeomFromText('LINESTRING(0 0, 1 2)', 3857)
);
INSERT INTO sample (id) VALUES (2);
