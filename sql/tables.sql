-- Adding tables: each bad argument is refused at once, and leaves nothing behind.
\set ECHO none
\getenv root PG_ABS_SRCDIR
\include :root/sql/include/setup.sql

SELECT replication.create_flow('f', 'shop', target_schema => 'copy', capture => 'log');

-- Source tables
SELECT replication.add_table('f', NULL);
SELECT replication.add_table('f', '');
SELECT replication.add_table('f', 'regress_shop.public.orders');
SELECT replication.add_table('f', 'public.ordres');
SELECT replication.add_table('f', 'public.open_orders');
SELECT replication.add_table('f', 'pg_catalog.pg_class');

-- Projections
SELECT replication.add_table('f', 'orders', projection => '');
SELECT replication.add_table('f', 'orders', projection => 'id, amuont');
SELECT replication.add_table('f', 'orders', projection => 'id,, amount');
SELECT replication.add_table('f', 'orders', projection => 'amount, status');
SELECT replication.add_table('f', 'orders', projection => 'id, amount * 2');
SELECT replication.add_table('f', 'orders', projection => 'id, amount AS x, status AS x');
SELECT replication.add_table('f', 'orders', projection => 'id, hide(status) AS status');
SELECT replication.add_table('f', 'orders', projection => 'id, sum(amount) AS total');
SELECT replication.add_table('f', 'orders', projection => 'id, generate_series(1, 2) AS n');
SELECT replication.add_table('f', 'orders', projection => 'id FROM pg_class');
SELECT replication.add_table('f', 'orders', projection => 'id; SELECT 1');
SELECT replication.add_table('f', 'orders', exclude_columns => '{amuont}');
SELECT replication.add_table('f', 'orders', exclude_columns => '{id}');
SELECT replication.add_table('f', 'orders', exclude_columns => '{NULL}');

-- Filters
SELECT replication.add_table('f', 'orders', filter => '');
SELECT replication.add_table('f', 'orders', filter => 'amount >');
SELECT replication.add_table('f', 'orders', filter => 'amuont > 0');
SELECT replication.add_table('f', 'orders', filter => 'amount');
SELECT replication.add_table('f', 'orders', filter => $$amount > 'much'$$);
SELECT replication.add_table('f', 'orders', filter => 'true ORDER BY 1');
SELECT replication.add_table('f', 'orders', filter => 'random() < 0.5');
SELECT replication.add_table('f', 'orders', filter => 'id < extract(day FROM now())');
SELECT replication.add_table('f', 'orders', filter => 'id IN (SELECT relpages FROM pg_class)');

-- Keys
SELECT replication.add_table('f', 'orders', key => '{number}');
SELECT replication.add_table('f', 'orders', projection => 'id, random() AS r', key => '{r}');
SELECT replication.add_table('f', 'orders', projection => 'id, to_json(id) AS j', key => '{j}');

-- Choices
SELECT replication.add_table('f', 'orders', load_type => 'full');
SELECT replication.add_table('f', 'orders', write_mode => 'upsert');
SELECT replication.add_table('f', 'visits', write_mode => 'history');
SELECT replication.add_table('f', 'orders', on_existing_rows => 'merge');
SELECT replication.add_table('f', 'orders', on_delete => 'cascade');
SELECT replication.add_table('f', 'orders', partition_by => 'by month');
SELECT replication.add_table('f', 'orders', partition_by => 'list (region)');

-- Targets
CREATE TABLE filled (id int PRIMARY KEY, name text, email text);
INSERT INTO filled VALUES (9);
CREATE TABLE narrow (id int PRIMARY KEY, name text);
CREATE TABLE mistyped (id int PRIMARY KEY, name point, email text);
CREATE TABLE demanding (id int PRIMARY KEY, name text, email text, region text NOT NULL);
CREATE UNLOGGED TABLE fleeting (LIKE filled);
CREATE VIEW a_view AS TABLE filled;
SELECT replication.add_table('f', 'customers', target_table => 'a.b.c');
SELECT replication.add_table('f', 'customers', target_table => 'public.filled');
SELECT replication.add_table('f', 'customers', target_table => 'public.narrow');
SELECT replication.add_table('f', 'customers', target_table => 'public.mistyped');
SELECT replication.add_table('f', 'customers', target_table => 'public.demanding');
SELECT replication.add_table('f', 'customers', target_table => 'public.fleeting');
SELECT replication.add_table('f', 'customers', target_table => 'public.a_view');
SELECT replication.add_table('f', 'customers', target_table => 'pg_catalog.customers');
SELECT replication.add_table('f', 'customers', target_table => 'pg_catalog.pg_description');
SELECT replication.add_table('f', 'customers', target_table => 'replication.flows');
SELECT replication.add_table('f', 'customers', target_table => 'pg_temp.customers');
BEGIN;
ALTER SERVER shop OPTIONS (SET dbname :'DBNAME');
SELECT replication.add_table('f', 'narrow', target_table => 'public.narrow');
ROLLBACK;

-- Schemas
SELECT replication.add_schema('f', NULL);
SELECT replication.add_schema('f', 'public.orders');
SELECT replication.add_schema('f', 'pubilc');
SELECT replication.add_schema('f', 'pg_catalog');
SELECT replication.add_schema('f', 'public', exclude_tables => '{ordres}');
SELECT replication.add_schema('f', 'public', exclude_tables => '{NULL}');
SELECT replication.add_schema('f', 'public', filter => 'id >');
SELECT replication.add_schema('f', 'public', on_existing_rows => 'merge');
SELECT source_table FROM replication.table_status;

-- Twice the same source, or the same target
SELECT replication.add_table('f', 'customers', target_table => 'public.filled', on_existing_rows => 'keep');
SELECT replication.add_table('f', 'public.customers');
SELECT replication.add_table('f', 'orders', target_table => 'public.filled');

-- Changing tables
SELECT replication.add_schema('f', 'public', exclude_tables => '{visits}');
SELECT replication.alter_table('f', 'visits', filter => 'true');
SELECT replication.alter_table('f', 'orders', filter => 'amuont > 0');
SELECT replication.alter_table('f', 'orders', reset => '{capture}');
SELECT replication.alter_table('f', 'customers', reset => '{on_existing_rows}');
SELECT replication.alter_table('f', 'orders', projection => 'id, amount * 2 AS twice', filter => 'id > 1');
SELECT replication.pause_table('f', NULL);
SELECT replication.resume_table('f', 'visits');
SELECT replication.remove_table('f', 'visits');
SELECT replication.remove_table('f', 'customers');
SELECT source_table, target_table, state FROM replication.table_status;

-- Looking
SELECT source_table, kind, key FROM replication.browse('shop') ORDER BY 1;
SELECT * FROM replication.browse(NULL);
SELECT * FROM replication.browse('nowhere');
SELECT * FROM replication.preview('f', 'orders');
SELECT * FROM replication.preview('f', 'orders', max_rows => 0);
SELECT * FROM replication.preview('f', 'orders', max_rows => NULL);

-- Neither side has been changed.
SELECT nspname FROM pg_namespace WHERE nspname = 'copy';
\connect regress_shop
SELECT slot_name FROM pg_replication_slots WHERE database = current_database()
UNION ALL SELECT pubname FROM pg_publication
UNION ALL SELECT relname FROM pg_class WHERE relreplident = 'f';
\connect :target

\set ECHO none
\include :root/sql/include/teardown.sql
