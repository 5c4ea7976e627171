-- Version 1 of what the tracker and apply keep in SQL Server. Users have these, so never edit it.
CREATE TABLE parcel (id int, code varchar(9), at datetime, kg real, mark binary(2), fee money, PRIMARY KEY (id, code, at, kg, mark, fee));
CREATE TABLE strandline_applied (
    connector nvarchar(255) COLLATE Latin1_General_BIN2 NOT NULL, history bit NOT NULL, format int NOT NULL,
    position nvarchar(max) NOT NULL, PRIMARY KEY (connector, history));
GO
SET XACT_ABORT ON;
SET QUOTED_IDENTIFIER ON;
SET LOCK_TIMEOUT 2000;
BEGIN TRANSACTION;
-- SQL Server refuses OUTPUT without INTO on a table that has a trigger. Entity Framework Core uses it unless it is told of the trigger.
IF OBJECT_ID(N'[dbo].[strandline_2fbef8c1_tracker]') IS NULL CREATE TABLE [dbo].[strandline_2fbef8c1_tracker] (
    source nvarchar(64) NOT NULL, id uniqueidentifier NOT NULL DEFAULT NEWID(),
    k1 nvarchar(max) NULL, b1 varbinary(max) NULL, k2 nvarchar(max) NULL, b2 varbinary(max) NULL, k3 nvarchar(max) NULL, b3 varbinary(max) NULL, k4 nvarchar(max) NULL, b4 varbinary(max) NULL, k5 nvarchar(max) NULL, b5 varbinary(max) NULL, k6 nvarchar(max) NULL, b6 varbinary(max) NULL, k7 nvarchar(max) NULL, b7 varbinary(max) NULL, k8 nvarchar(max) NULL, b8 varbinary(max) NULL, k9 nvarchar(max) NULL, b9 varbinary(max) NULL, k10 nvarchar(max) NULL, b10 varbinary(max) NULL, k11 nvarchar(max) NULL, b11 varbinary(max) NULL, k12 nvarchar(max) NULL, b12 varbinary(max) NULL, k13 nvarchar(max) NULL, b13 varbinary(max) NULL, k14 nvarchar(max) NULL, b14 varbinary(max) NULL, k15 nvarchar(max) NULL, b15 varbinary(max) NULL, k16 nvarchar(max) NULL, b16 varbinary(max) NULL,
    PRIMARY KEY (source, id));
GRANT SELECT, DELETE ON [dbo].[strandline_2fbef8c1_tracker] TO [keeper];
DROP TRIGGER IF EXISTS [dbo].[strandline_2fbef8c1_v1_9eb71466535e3aea];
EXEC (N'CREATE TRIGGER [dbo].[strandline_2fbef8c1_v1_9eb71466535e3aea] ON [dbo].[parcel] AFTER INSERT, UPDATE, DELETE AS
    SET NOCOUNT ON;
    INSERT INTO [dbo].[strandline_2fbef8c1_tracker] (source, k1, k2, k3, k4, b5, k6)
    SELECT ''strandline_2fbef8c1_v1_9eb71466535e3aea'', CAST([id] AS nvarchar(max)), CAST([code] AS nvarchar(max)), CAST(CAST([at] AS datetime2(3)) AS nvarchar(max)), CONVERT(nvarchar(max), CAST([kg] AS float), 3), CAST([mark] AS varbinary(max)), CAST(CAST([fee] AS decimal(19,4)) AS nvarchar(max)) FROM inserted UNION ALL
    SELECT ''strandline_2fbef8c1_v1_9eb71466535e3aea'', CAST([id] AS nvarchar(max)), CAST([code] AS nvarchar(max)), CAST(CAST([at] AS datetime2(3)) AS nvarchar(max)), CONVERT(nvarchar(max), CAST([kg] AS float), 3), CAST([mark] AS varbinary(max)), CAST(CAST([fee] AS decimal(19,4)) AS nvarchar(max)) FROM deleted;');
COMMIT;
