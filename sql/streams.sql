-- Streams, windows and patterns as a user sees them.
\pset format unaligned
SET client_min_messages = warning;
SET TimeZone = 'UTC';
SET DateStyle = ISO;
SET IntervalStyle = postgres;
CREATE EXTENSION replication CASCADE;
CREATE SCHEMA s;
SET search_path = s, replication;
\set SHOW_CONTEXT never

-- Without a retention only results are stored, yet the table behaves like any other.
SELECT create_stream('sales', 'id serial, at timestamptz, shop text, amount numeric CHECK (amount > 0)');
SELECT create_window('minutes', 'SELECT shop, count(*) AS n, sum(amount) FROM sales GROUP BY shop;',
                     size => '1 minute', lateness => '10 s');
INSERT INTO sales (at, shop, amount) VALUES ('2020-01-01 10:00:30', 'a', 5), ('2020-01-01 10:00:00', NULL, 7) RETURNING id;
COPY sales (at, shop, amount) FROM STDIN;
2020-01-01 10:01:05	a	1
2020-01-01 10:00:59.999999	a	2
\.
INSERT INTO sales (at, shop, amount) VALUES ('2020-01-01 10:00:30', 'a', -1);
INSERT INTO sales (id, shop, amount) VALUES (0, 'a', 1);
INSERT INTO sales (id, at, shop, amount) VALUES (0, 'infinity', 'a', 1);
SELECT count(*), pg_relation_size('sales') FROM sales;
CREATE INDEX ON sales (at);

-- The window of 10:00 takes events until the clock is at 10:01:10.
INSERT INTO sales (at, shop, amount) VALUES ('2020-01-01 10:00:10', 'a', 10);
INSERT INTO sales (at, shop, amount) VALUES ('2020-01-01 10:01:10', 'a', 20);
INSERT INTO sales (at, shop, amount) VALUES ('2020-01-01 10:00:59', 'a', 1000), ('2020-01-01 10:01:00', 'a', 40);
-- A time far in the future counts, but makes nothing late.
INSERT INTO sales (at, shop, amount) VALUES ('2999-01-01', 'a', 1);
INSERT INTO sales (at, shop, amount) VALUES ('2020-01-01 10:01:01', 'a', 100);
BEGIN; INSERT INTO sales (at, shop, amount) VALUES ('2020-01-02', 'a', 1); ROLLBACK;
SELECT flush_stream('sales');
TABLE minutes ORDER BY 1, 3;
SELECT name, kind, stream, events, clock, lateness, late_events, max_delay, silences, retention, rate > 0 AS flowing FROM streams;

-- Names may change, and columns come and go.
ALTER TABLE sales RENAME TO "The Sales";
ALTER TABLE "The Sales" RENAME at TO "when";
ALTER TABLE "The Sales" DROP id, ADD note text;
ALTER TABLE minutes RENAME n TO "How many";
ALTER TABLE minutes ADD seen boolean DEFAULT false;
ALTER TABLE minutes_state RENAME TO renamed_state;
INSERT INTO "The Sales" VALUES ('2020-01-01 10:01:02', 'a', 200, 'x');
SELECT flush_stream('"The Sales"');
SELECT * FROM minutes WHERE window_start = '2020-01-01 10:01';
SELECT drop_stream('"The Sales"');
SELECT drop_stream('"The Sales"', cascade => true);
SELECT count(*) FROM pg_class WHERE relnamespace = 's'::regnamespace;

-- A table that exists keeps its rows, and a new window starts with them.
CREATE TABLE readings (at timestamp, sensor int, value float8);
INSERT INTO readings VALUES ('1999-12-31 23:59:50', 1, 10), ('2000-01-01 00:00:00', 1, 30), ('2000-01-01 00:00:25', 2, 50);
CREATE TABLE limits (sensor, most) AS VALUES (1, 20), (2, 100);
SELECT create_stream('readings');
SELECT create_window('hops', 'SELECT avg(value), max(value) FROM readings', size => '30 s', slide => '20 s');
SELECT create_window('weeks', 'SELECT count(DISTINCT sensor) FROM readings', size => '1 week');
SELECT create_window('visits', 'SELECT sensor, count(*) FROM readings GROUP BY 1', gap => '10 s');
TABLE hops ORDER BY 1;
TABLE weeks;
TABLE visits ORDER BY 1;

-- A joined table counts as it is when the event arrives; one in HAVING as it is in the round.
SELECT create_window('excess', $$
    SELECT sensor, count(*) FROM readings r JOIN limits USING (sensor) WHERE value > most GROUP BY sensor
    HAVING max(value) > (SELECT most FROM limits l WHERE l.sensor = r.sensor) -- a comment$$, size => '1 day');
UPDATE limits SET most = 40;
INSERT INTO readings VALUES ('2000-01-01 00:00:35', 2, 45), ('2000-01-01 00:00:45', 1, 35);
SELECT flush_stream('readings');
TABLE excess ORDER BY sensor;

-- Keys that the query does not select are added.
SELECT create_window('totals', $$
    SELECT sensor, sum(value) FROM readings JOIN limits USING (sensor) GROUP BY sensor, most, value > 40
    HAVING sum(value) > most ORDER BY max(value)$$, size => '1 day');
TABLE totals ORDER BY sensor;
SELECT drop_window('totals');

-- Final results wait for the window's end and the lateness.
SELECT create_window('closed', 'SELECT count(*) FROM readings', size => '1 hour', emit => 'final', lateness => '20 min');
TABLE closed;
SELECT flush_stream('readings', until => '2000-01-01 01:10');
TABLE closed;
SELECT flush_stream('readings', until => '2000-01-01 01:20');
TABLE closed ORDER BY 1;

-- Dropping any part leaves nothing behind but results.
DROP TABLE hops;
SELECT drop_window('weeks', keep_table => true);
DROP VIEW visits_definition;
DROP TABLE limits CASCADE;
SELECT drop_window('closed');
SELECT drop_stream('readings');
SELECT relname FROM pg_class WHERE relnamespace = 's'::regnamespace AND relkind <> 'i' ORDER BY 1;
SELECT count(*) FROM streams;
INSERT INTO readings VALUES (NULL, 1, 1);

-- Patterns, and a retention.
SELECT create_stream('orders', '"Id" int, step text, at timestamptz, due timestamptz', event_time => 'AT',
                     retention => interval '1 hour');
SELECT create_pattern('paid', 'orders', key => '{"Id"}', first => $$step = 'placed'$$,
                      followed_by => $$orders.step = 'paid' -- in full$$, within => '30 min');
SELECT create_pattern('unpaid', 'orders', key => '{"Id"}', first => $$step = 'placed'$$,
                      not_followed_by => $$step = 'paid'$$, within => '30 min');
INSERT INTO orders VALUES (1, 'placed', '2020-01-01 10:00'), (2, 'placed', '2020-01-01 10:00'), (3, 'placed', '2020-01-01 10:00'),
    (4, 'placed', '2020-01-01 10:20'), (1, 'paid', '2020-01-01 10:30'), (2, 'paid', '2020-01-01 10:31');
SELECT flush_stream('orders');
SELECT "Id", first_time, second_time, second_event FROM paid;
TABLE unpaid ORDER BY 1;
-- An event that is behind, but not late, takes a result back.
INSERT INTO orders VALUES (3, 'paid', '2020-01-01 10:10');
SELECT flush_stream('orders', until => '2020-01-01 11:15');
SELECT "Id", deadline FROM unpaid ORDER BY 1;
SELECT "Id", step FROM orders ORDER BY at;

-- Keys are equal as their type has it.
CREATE EXTENSION citext SCHEMA s;
SELECT create_stream('tags', 'at timestamptz, tag citext, path int[], doc json');
SELECT create_window('tagged', $$SELECT tag, path, count(*), count(NULLIF(tag, 'A')) AS others FROM tags GROUP BY 1, 2$$, size => '1 day');
INSERT INTO tags VALUES ('2020-01-01', 'a', NULL), ('2020-01-01', 'a', '{}');
SELECT flush_stream('tags');
INSERT INTO tags VALUES ('2020-01-01', 'A', NULL), ('2020-01-01', repeat(md5('x'), 10000), '{}');
SELECT flush_stream('tags');
SELECT lower(left(tag, 3)), path, count, others FROM tagged ORDER BY 1, 2;

-- An error below the aggregates fails the writer, and one above them the round.
SELECT create_window('ratios', 'SELECT sum(10 / path[1]) / sum(path[2]) AS ratio FROM tags', size => '1 day');
INSERT INTO tags VALUES ('2020-01-01', 'a', '{0,1}');
INSERT INTO tags VALUES ('2020-01-01', 'a', '{1,0}');
SELECT flush_stream('tags');
CREATE OR REPLACE VIEW ratios_definition AS
    SELECT CASE WHEN sum(path[2]) <> 0 THEN sum(10 / path[1]) / sum(path[2]) END AS ratio FROM tags;
CREATE OR REPLACE VIEW ratios_definition AS SELECT sum(10 / path[1]) / count(path[2]) AS ratio FROM tags;
CREATE OR REPLACE VIEW ratios_definition AS SELECT sum(10 / path[1]) / sum(path[2]) AS ratio, 1 AS more FROM tags;
-- Undone, since a round under this query would settle the window with no row.
BEGIN;
CREATE OR REPLACE VIEW ratios_definition AS SELECT sum(10 / path[1]) / sum(path[2]) AS ratio FROM tags HAVING sum(path[2]) <> 0;
ROLLBACK;
CREATE OR REPLACE VIEW ratios_definition AS SELECT sum(10 / path[1]) / NULLIF(sum(path[2]), 0) AS ratio FROM tags;
SELECT flush_stream('tags');
SELECT window_start, ratio FROM ratios;

-- What is refused.
SELECT create_stream('x', 'a int');
SELECT create_stream('x', 'a timestamptz, b timestamptz');
SELECT create_stream('x', 'a timestamptz, b date', event_time => 'b');
SELECT create_stream('x', 'id int PRIMARY KEY, at timestamptz');
SELECT create_stream('x', 'at timestamptz); CREATE TABLE y (a int');
SELECT create_stream('x', 'at timestamptz', retention => '-1 day');
SELECT create_stream('pg_temp.x', 'at timestamptz');
SELECT create_stream('tags', 'at timestamptz');
SELECT create_stream('tags');
SELECT create_stream('missing');
SELECT create_stream('weeks', event_time => 'window_start', retention => 0);
CREATE TABLE parted (at timestamptz) PARTITION BY RANGE (at);
SELECT create_stream('parted');
ALTER TABLE parted ATTACH PARTITION tags DEFAULT;
SELECT create_window('x', 'SELECT count(*) FROM tags');
SELECT create_window('x', 'SELECT count(*) FROM tags', size => '1 s', gap => '1 s');
SELECT create_window('x', 'SELECT count(*) FROM tags', size => '0');
SELECT create_window('x', 'SELECT count(*) FROM tags', size => '1 month');
SELECT create_window('x', 'SELECT count(*) FROM tags', size => '1 day', slide => '1 s');
SELECT create_window('x', 'SELECT count(*) FROM tags', size => '1 s', emit => 'never');
SELECT create_window('x', 'SELECT count(*) FROM tags', size => '1 s', notify => '');
SELECT format('SELECT create_window(''x'', %L, size => ''1 s'')', query) FROM unnest(ARRAY[
    'SELECT count(*) FROM FROM',
    'SELECT count(*) FROM tags; SELECT 1',
    'SELECT count(*) FROM readings',
    'SELECT count(*) FROM (TABLE tags) t',
    'SELECT tag FROM tags',
    'SELECT count(*) FROM tags GROUP BY window_start',
    'SELECT tag FROM tags GROUP BY 1 HAVING count(*) > (SELECT count(*) / 2 FROM tags)',
    'SELECT count(*) FROM tags a, tags b',
    'SELECT count(*) FROM readings LEFT JOIN tags ON true',
    'SELECT count(*), rank() OVER () FROM tags',
    'SELECT count(*) FROM tags LIMIT 1',
    'SELECT tag, count(*) FROM tags GROUP BY ROLLUP (tag)',
    'SELECT json_agg(t) FROM tags t',
    'SELECT 1::money AS m FROM tags GROUP BY 1']) query \gexec
SELECT create_pattern('x', 'tags', 'true', '1 s');
SELECT create_pattern('x', 'tagged', 'true', '1 s', 'true');
SELECT create_pattern('x', 'tags', 'true) OR (true', '1 s', 'true');
SELECT create_pattern('x', 'tags', 'true', '1 s', 'true', key => '{nope}');
SELECT create_pattern('x', 'tags', 'true', '1 s', 'true', key => '{doc}');
SELECT drop_window('paid');
SELECT drop_pattern('missing');
SELECT flush_stream('tags', until => 'infinity');
CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER nothing AFTER INSERT ON tags FOR EACH ROW EXECUTE FUNCTION nothing();
INSERT INTO tags VALUES ('2020-01-01');

-- The retention can be changed.
SELECT alter_stream('tags', retention => 'forever');
INSERT INTO tags VALUES ('2020-01-01'), ('2020-03-01');
SELECT alter_stream('tags', retention => 'none');
SELECT alter_stream('tags', retention => '1 month');
SELECT flush_stream('tags');
SELECT at, retention FROM tags, streams WHERE name = 'tags';

RESET search_path;
DROP SCHEMA s CASCADE;
SELECT count(*) FROM replication.stream_items;
DROP EXTENSION replication, postgres_fdw;
