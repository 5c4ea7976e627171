-- Version 1 of what the tracker and apply keep in MySQL and MariaDB. Users have these, so never edit it.
CREATE DATABASE kept;
CREATE USER keeper;
GRANT SELECT ON kept.* TO keeper;
CREATE TABLE kept.parcel (id int, code varchar(9), at timestamp, kg float, mark binary(2), PRIMARY KEY (id, code, at, kg, mark));
CREATE TABLE kept.strandline_applied (
    connector VARBINARY(255), history BOOLEAN, format INT NOT NULL, position LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    PRIMARY KEY (connector, history));
SET NAMES utf8mb4;
SET SESSION lock_wait_timeout = 2, sql_mode = '';
CREATE TABLE IF NOT EXISTS `kept`.`strandline_2fbef8c1_tracker` (
    id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY, source VARBINARY(64) NOT NULL,
    k1 LONGBLOB, k2 LONGBLOB, k3 LONGBLOB, k4 LONGBLOB, k5 LONGBLOB, k6 LONGBLOB, k7 LONGBLOB, k8 LONGBLOB, k9 LONGBLOB, k10 LONGBLOB, k11 LONGBLOB, k12 LONGBLOB, k13 LONGBLOB, k14 LONGBLOB, k15 LONGBLOB, k16 LONGBLOB,
    KEY (source)
) ENGINE = InnoDB COMMENT = 'Strandline tracker, version 1';
DROP TRIGGER IF EXISTS `kept`.`strandline_2fbef8c1_v1_207149f5b666362e_insert`;
CREATE TRIGGER `kept`.`strandline_2fbef8c1_v1_207149f5b666362e_insert` AFTER INSERT ON `kept`.`parcel` FOR EACH ROW
    INSERT INTO `kept`.`strandline_2fbef8c1_tracker` (source, k1, k2, k3, k4, k5) VALUES ('strandline_2fbef8c1_v1_207149f5b666362e', CONCAT(NEW.`id` + 0), CONVERT(NEW.`code` USING utf8mb4), CONCAT(UNIX_TIMESTAMP(NEW.`at`)), CONCAT(CAST(NEW.`kg` AS DOUBLE)), NEW.`mark`);
DROP TRIGGER IF EXISTS `kept`.`strandline_2fbef8c1_v1_207149f5b666362e_update`;
CREATE TRIGGER `kept`.`strandline_2fbef8c1_v1_207149f5b666362e_update` AFTER UPDATE ON `kept`.`parcel` FOR EACH ROW
    INSERT INTO `kept`.`strandline_2fbef8c1_tracker` (source, k1, k2, k3, k4, k5) VALUES ('strandline_2fbef8c1_v1_207149f5b666362e', CONCAT(OLD.`id` + 0), CONVERT(OLD.`code` USING utf8mb4), CONCAT(UNIX_TIMESTAMP(OLD.`at`)), CONCAT(CAST(OLD.`kg` AS DOUBLE)), OLD.`mark`), ('strandline_2fbef8c1_v1_207149f5b666362e', CONCAT(NEW.`id` + 0), CONVERT(NEW.`code` USING utf8mb4), CONCAT(UNIX_TIMESTAMP(NEW.`at`)), CONCAT(CAST(NEW.`kg` AS DOUBLE)), NEW.`mark`);
DROP TRIGGER IF EXISTS `kept`.`strandline_2fbef8c1_v1_207149f5b666362e_delete`;
CREATE TRIGGER `kept`.`strandline_2fbef8c1_v1_207149f5b666362e_delete` AFTER DELETE ON `kept`.`parcel` FOR EACH ROW
    INSERT INTO `kept`.`strandline_2fbef8c1_tracker` (source, k1, k2, k3, k4, k5) VALUES ('strandline_2fbef8c1_v1_207149f5b666362e', CONCAT(OLD.`id` + 0), CONVERT(OLD.`code` USING utf8mb4), CONCAT(UNIX_TIMESTAMP(OLD.`at`)), CONCAT(CAST(OLD.`kg` AS DOUBLE)), OLD.`mark`);
DROP FUNCTION IF EXISTS `kept`.`strandline_2fbef8c1_triggers`;
CREATE FUNCTION `kept`.`strandline_2fbef8c1_triggers`() RETURNS LONGTEXT CHARACTER SET ascii READS SQL DATA SQL SECURITY DEFINER
RETURN (SELECT GROUP_CONCAT(line) FROM (
    SELECT CONCAT_WS(' ', TRIGGER_NAME, HEX(EVENT_OBJECT_SCHEMA), HEX(EVENT_OBJECT_TABLE), UNIX_TIMESTAMP(CREATED)) AS line
    FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = 'kept' AND LEFT(TRIGGER_NAME, 19) = 'strandline_2fbef8c1') t);
GRANT SELECT, DELETE ON `kept`.`strandline_2fbef8c1_tracker` TO `keeper`@`%`;
GRANT EXECUTE ON FUNCTION `kept`.`strandline_2fbef8c1_triggers` TO `keeper`@`%`;
