-- The table of update-flag.toml. The second database may have the same, or leave it to `apply`.
CREATE TABLE shipments (
    id int IDENTITY PRIMARY KEY,
    consignee nvarchar(100) NOT NULL,
    freight money,
    UPDATE_FLAG varchar(5) NOT NULL DEFAULT 'N'
);
CREATE INDEX shipments_pending ON shipments (UPDATE_FLAG);
