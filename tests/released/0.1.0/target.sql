SELECT pg_catalog.set_config('search_path', '', false);
CREATE SCHEMA strandline;
CREATE TABLE public.invoice (
    id integer NOT NULL,
    total numeric(8,2)
);
CREATE TABLE public.invoice_history (
    id integer NOT NULL,
    total numeric(8,2),
    valid_from timestamp with time zone NOT NULL,
    valid_to timestamp with time zone,
    is_current boolean NOT NULL
);
CREATE TABLE public.order_line (
    id integer NOT NULL,
    order_id integer NOT NULL,
    price numeric(8,2)
);
CREATE TABLE public.order_line_history (
    id integer NOT NULL,
    order_id integer NOT NULL,
    price numeric(8,2),
    valid_from timestamp with time zone NOT NULL,
    valid_to timestamp with time zone,
    is_current boolean NOT NULL
);
CREATE TABLE public.orders (
    id integer NOT NULL,
    note text,
    email text
);
CREATE TABLE public.orders_history (
    id integer NOT NULL,
    note text,
    email text,
    valid_from timestamp with time zone NOT NULL,
    valid_to timestamp with time zone,
    is_current boolean NOT NULL
);
CREATE TABLE public.reading (
    at timestamp with time zone NOT NULL,
    sensor text NOT NULL,
    day date,
    span interval,
    size text,
    tags text[],
    body jsonb,
    blob bytea,
    share double precision
);
CREATE TABLE public.reading_history (
    at timestamp with time zone NOT NULL,
    sensor text NOT NULL,
    day date,
    span interval,
    size text,
    tags text[],
    body jsonb,
    blob bytea,
    share double precision,
    valid_from timestamp with time zone NOT NULL,
    valid_to timestamp with time zone,
    is_current boolean NOT NULL
);
CREATE TABLE public.shelf (
    id integer NOT NULL
);
CREATE TABLE public.shelf_history (
    id integer NOT NULL,
    valid_from timestamp with time zone NOT NULL,
    valid_to timestamp with time zone,
    is_current boolean NOT NULL
);
CREATE TABLE public.stock (
    id uuid NOT NULL,
    amount bigint,
    changed timestamp with time zone
);
CREATE TABLE public.stock_history (
    id uuid NOT NULL,
    amount bigint,
    changed timestamp with time zone,
    valid_from timestamp with time zone NOT NULL,
    valid_to timestamp with time zone,
    is_current boolean NOT NULL
);
CREATE TABLE public.visit (
    page text
);
CREATE TABLE public.visit_history (
    page text,
    valid_from timestamp with time zone NOT NULL,
    valid_to timestamp with time zone,
    is_current boolean NOT NULL
);
CREATE TABLE strandline.applied (
    connector text NOT NULL,
    history boolean NOT NULL,
    format integer NOT NULL,
    "position" jsonb NOT NULL
);
INSERT INTO public.invoice VALUES (1, 10.00);
INSERT INTO public.invoice VALUES (3, 30.00);
INSERT INTO public.invoice_history VALUES (1, 10.00, '2026-12-26 12:19:16.690675+00', NULL, true);
INSERT INTO public.invoice_history VALUES (3, 30.00, '2026-12-26 12:19:16.690675+00', NULL, true);
INSERT INTO public.order_line VALUES (1, 1, 1.50);
INSERT INTO public.order_line VALUES (2, 2, -2.25);
INSERT INTO public.order_line VALUES (3, 3, NULL);
INSERT INTO public.order_line_history VALUES (1, 1, 1.50, '2026-12-26 12:19:16.690675+00', NULL, true);
INSERT INTO public.order_line_history VALUES (2, 2, -2.25, '2026-12-26 12:19:16.690675+00', NULL, true);
INSERT INTO public.order_line_history VALUES (3, 3, NULL, '2026-12-26 12:19:16.690675+00', NULL, true);
INSERT INTO public.order_line_history VALUES (4, 4, 4.00, '2026-12-26 12:19:16.690675+00', '2026-12-26 12:19:19.390188+00', false);
INSERT INTO public.orders VALUES (2, 'second', NULL);
INSERT INTO public.orders VALUES (3, 'third', NULL);
INSERT INTO public.orders VALUES (1, 'applied', '8a19b0c779e69dbcf62153ddfea01d7ba386cbfc522f331d3e55b6a3c02ba0f4');
INSERT INTO public.orders_history VALUES (2, 'second', NULL, '2026-12-26 12:19:16.690675+00', NULL, true);
INSERT INTO public.orders_history VALUES (3, 'third', NULL, '2026-12-26 12:19:16.690675+00', NULL, true);
INSERT INTO public.orders_history VALUES (4, 'fourth', NULL, '2026-12-26 12:19:16.690675+00', '2026-12-26 12:19:19.390188+00', false);
INSERT INTO public.orders_history VALUES (1, 'first', '8a19b0c779e69dbcf62153ddfea01d7ba386cbfc522f331d3e55b6a3c02ba0f4', '2026-12-26 12:19:16.690675+00', '2026-12-26 12:19:19.390188+00', false);
INSERT INTO public.orders_history VALUES (1, 'applied', '8a19b0c779e69dbcf62153ddfea01d7ba386cbfc522f331d3e55b6a3c02ba0f4', '2026-12-26 12:19:19.390188+00', NULL, true);
INSERT INTO public.reading VALUES ('1969-12-31 23:59:59+00', '', NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.reading VALUES ('2024-01-02 03:04:05.678901+00', 'é', '2024-02-29', '1 mon -2 days', 'small', '{a,NULL}', '{"a": [1]}', '\x00ff', 0.1);
INSERT INTO public.reading_history VALUES ('1969-12-31 23:59:59+00', '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, '2026-12-26 12:19:16.690675+00', NULL, true);
INSERT INTO public.reading_history VALUES ('2024-01-02 03:04:05.678901+00', 'é', '2024-02-29', '1 mon -2 days', 'small', '{a,NULL}', '{"a": [1]}', '\x00ff', 0.1, '2026-12-26 12:19:16.690675+00', NULL, true);
INSERT INTO public.shelf VALUES (1);
INSERT INTO public.shelf_history VALUES (1, '2026-12-26 12:19:16.690675+00', NULL, true);
INSERT INTO public.stock VALUES ('00000000-0000-0000-0000-000000000001', 5, '2026-12-26 12:19:12.91078+00');
INSERT INTO public.stock_history VALUES ('00000000-0000-0000-0000-000000000001', 5, '2026-12-26 12:19:12.91078+00', '2026-12-26 12:19:16.690675+00', NULL, true);
INSERT INTO public.visit VALUES ('home');
INSERT INTO public.visit VALUES ('home');
INSERT INTO public.visit_history VALUES ('home', '2026-12-26 12:19:16.690675+00', NULL, true);
INSERT INTO public.visit_history VALUES ('home', '2026-12-26 12:19:16.690675+00', NULL, true);
INSERT INTO strandline.applied VALUES ('released_shop', false, 1, '{"lsn": 19, "topics": {"released_shop.sales": {"id": "c1f6b8d322ea4429982b3abdd2ad58aa", "next": [0, 14]}, "released_shop.transaction": {"id": "a93f3364a4bb4ef9afd5cf53323b9e99", "next": [5]}, "released_shop.public.shelf": {"id": "4735630d9dc2432aa3cfb2bfaa150259", "next": [1]}, "released_shop.public.stock": {"id": "7169da67034f49d3a1f5bdae86654e2b", "next": [1]}, "released_shop.public.visit": {"id": "78e9962354224ef098cc20b7475aafff", "next": [2]}, "released_shop.public.invoice": {"id": "7cd066b7ad414042a6e80e7040b92b3f", "next": [2]}, "released_shop.public.reading": {"id": "dde1271c220744a3b04d391915da1dc5", "next": [2]}}, "read_at": 1798287559390188, "connector": "63d3421397fd46808161a8efe17cdf0a", "valid_from": 1798287559390188}');
INSERT INTO strandline.applied VALUES ('released_shop', true, 1, '{"lsn": 19, "topics": {"released_shop.sales": {"id": "c1f6b8d322ea4429982b3abdd2ad58aa", "next": [0, 14]}, "released_shop.transaction": {"id": "a93f3364a4bb4ef9afd5cf53323b9e99", "next": [5]}, "released_shop.public.shelf": {"id": "4735630d9dc2432aa3cfb2bfaa150259", "next": [1]}, "released_shop.public.stock": {"id": "7169da67034f49d3a1f5bdae86654e2b", "next": [1]}, "released_shop.public.visit": {"id": "78e9962354224ef098cc20b7475aafff", "next": [2]}, "released_shop.public.invoice": {"id": "7cd066b7ad414042a6e80e7040b92b3f", "next": [2]}, "released_shop.public.reading": {"id": "dde1271c220744a3b04d391915da1dc5", "next": [2]}}, "read_at": 1798287559390188, "connector": "63d3421397fd46808161a8efe17cdf0a", "valid_from": 1798287559390188}');
ALTER TABLE ONLY public.invoice_history
    ADD CONSTRAINT invoice_history_pkey PRIMARY KEY (id, valid_from);
ALTER TABLE ONLY public.invoice
    ADD CONSTRAINT invoice_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.order_line_history
    ADD CONSTRAINT order_line_history_pkey PRIMARY KEY (id, order_id, valid_from);
ALTER TABLE ONLY public.order_line
    ADD CONSTRAINT order_line_pkey PRIMARY KEY (id, order_id);
ALTER TABLE ONLY public.orders_history
    ADD CONSTRAINT orders_history_pkey PRIMARY KEY (id, valid_from);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.reading_history
    ADD CONSTRAINT reading_history_pkey PRIMARY KEY (at, sensor, valid_from);
ALTER TABLE ONLY public.reading
    ADD CONSTRAINT reading_pkey PRIMARY KEY (at, sensor);
ALTER TABLE ONLY public.shelf_history
    ADD CONSTRAINT shelf_history_pkey PRIMARY KEY (id, valid_from);
ALTER TABLE ONLY public.shelf
    ADD CONSTRAINT shelf_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.stock_history
    ADD CONSTRAINT stock_history_pkey PRIMARY KEY (id, valid_from);
ALTER TABLE ONLY public.stock
    ADD CONSTRAINT stock_pkey PRIMARY KEY (id);
ALTER TABLE ONLY strandline.applied
    ADD CONSTRAINT applied_pkey PRIMARY KEY (connector, history);
CREATE UNIQUE INDEX invoice_history_id_idx ON public.invoice_history USING btree (id) WHERE is_current;
CREATE UNIQUE INDEX order_line_history_id_order_id_idx ON public.order_line_history USING btree (id, order_id) WHERE is_current;
CREATE UNIQUE INDEX orders_history_id_idx ON public.orders_history USING btree (id) WHERE is_current;
CREATE UNIQUE INDEX reading_history_at_sensor_idx ON public.reading_history USING btree (at, sensor) WHERE is_current;
CREATE UNIQUE INDEX shelf_history_id_idx ON public.shelf_history USING btree (id) WHERE is_current;
CREATE UNIQUE INDEX stock_history_id_idx ON public.stock_history USING btree (id) WHERE is_current;
