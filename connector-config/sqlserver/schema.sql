-- The tables of update-flag.toml. They may be in one database, or in two.
CREATE TABLE tbl_source (
    id int IDENTITY PRIMARY KEY,
    consignee nvarchar(100) NOT NULL,
    freight money,
    update_flag varchar(5) NOT NULL DEFAULT 'N'
);
CREATE INDEX tbl_source_pending ON tbl_source (update_flag);

-- `apply` would create this one if it were missing.
CREATE TABLE tbl_target (
    id int PRIMARY KEY,
    recipient nvarchar(100) NOT NULL,
    freight money
);
