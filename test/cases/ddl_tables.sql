-- Tables are created, renamed, swapped and created again, and their keys change.
CREATE TABLE tariff (id int PRIMARY KEY, cents int NOT NULL);
INSERT INTO tariff VALUES (1, 10), (2, 20);
-- step: a new table with rows
CREATE TABLE tariff_next AS SELECT id, cents + 1 AS cents FROM tariff;
ALTER TABLE tariff_next ADD PRIMARY KEY (id);
-- step: a swap
BEGIN;
ALTER TABLE tariff RENAME TO tariff_past;
ALTER TABLE tariff_next RENAME TO tariff;
COMMIT;
INSERT INTO tariff VALUES (3, 31);
DELETE FROM tariff_past WHERE id = 1;
-- step: dropped and created again
DROP TABLE tariff_past;
CREATE TABLE tariff_past (name text PRIMARY KEY);
INSERT INTO tariff_past VALUES ('other');
-- step: another key
ALTER TABLE tariff DROP CONSTRAINT tariff_next_pkey, ADD PRIMARY KEY (id, cents);
INSERT INTO tariff VALUES (3, 32);
DELETE FROM tariff WHERE cents = 31;
-- step: renamed, with a view under the old name for the running application
BEGIN;
ALTER TABLE tariff RENAME TO price;
CREATE VIEW tariff AS TABLE price;
COMMIT;
INSERT INTO tariff VALUES (4, 41);
