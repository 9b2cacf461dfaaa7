-- match_groups() and profile().
BEGIN;
SET search_path = public, replication;
CREATE EXTENSION pg_trgm;
CREATE EXTENSION fuzzystrmatch;
SELECT no_plan();

CREATE TABLE "Firms" (id int PRIMARY KEY, name text, zip text, phone text);
INSERT INTO "Firms" VALUES (1, 'Sample Tools Ltd', '10', NULL), (2, 'SAMPLE TOOLS, LTD.', '10', '555'), (3, 'ST Trading', '20', '555'),
    (4, 'Sample Tools Ltd', '30', NULL), (5, 'Sample Tools Ltd', NULL, ''), (10, 'Sample Tools Ltd', NULL, '');

SELECT results_eq($$
    SELECT * FROM match_groups('"Firms"', 'id', ARRAY['similarity(a.name, b.name) > 0.8', 'a.phone = b.phone'], '{zip,phone}')
    $$, $$VALUES ('1', 1::bigint, 3::bigint), ('2', 1, 3), ('3', 1, 3), ('4', 4, 1), ('5', 5, 1), ('10', 6, 1)$$,
    'matches join across rules and blocks, and a null or a blank makes no block');
SELECT is((SELECT max(group_size) FROM match_groups('"Firms"'::regclass, 'id', 'a.name % b.name')), 5::bigint, 'without blocking all pairs count');
SELECT is((SELECT max(group_size) FROM match_groups('TABLE "Firms"; -- all', 'id, zip', 'true -- any', 'zip, soundex(name)')), 2::bigint,
    'a source may be a query, and keys may have several parts');
SELECT is_empty($$SELECT * FROM match_groups('SELECT 1 AS id WHERE false', 'id', 'true')$$, 'no rows, no groups');

SELECT setseed(0.25);
CREATE TABLE words AS
SELECT n AS id, n % 2 AS block, string_agg(substr('abcdeé ', 1 + floor(random() * 7)::int, 1), '') AS word
FROM generate_series(1, 300) n, generate_series(1, 4 + n % 9) GROUP BY n;

SELECT set_eq(format($$SELECT key::int, group_id FROM match_groups('words', 'id', %L, 'block')$$, rule), format($$
    WITH RECURSIVE pairs AS MATERIALIZED (SELECT a.id AS x, b.id AS y FROM words a JOIN words b USING (block) WHERE %s),
        reach (id, other) AS (SELECT id, id FROM words UNION
            SELECT id, y FROM reach JOIN (TABLE pairs UNION SELECT y, x FROM pairs) p ON x = other)
    SELECT id, min(other)::bigint FROM reach GROUP BY id $$, rule), 'the groups equal those of plain SQL for ' || rule)
FROM unnest(ARRAY['similarity(a.word, b.word) >= 0.4', 'a.word % b.word AND a.id < b.id - 100',
    'similarity(upper(b.word), upper(a.word)) > 0.5 OR levenshtein(a.word, b.word) <= 1',
    'similarity(a.word, reverse(b.word)) > 0.4']) rule;

SELECT throws_ok($$SELECT match_groups('words', 'id', 'false', max_block_size => 299)$$, '54000', NULL, 'a large block is refused');
SELECT results_eq($$
    SELECT count(DISTINCT group_id) FROM generate_series(6, 7) reach,
        match_groups('words', 'id', 'a.id = b.id + 7', order_by => '-id', neighbors => reach, max_block_size => 10)
    GROUP BY reach ORDER BY reach $$, 'VALUES (300::bigint), (7)', 'unless each row meets just its neighbors');
SELECT throws_ok(format('SELECT match_groups(%s)', arguments), code, NULL, 'refused: ' || arguments) FROM (VALUES
    ($$'words', 'id', 'word = word'$$, '42601'), ($$'words', 'id', 'a.wort = b.wort'$$, '42703'),
    ($$'words', 'id', 'a.id'$$, '42804'), ($$'words', 'id', 'count(*) > 1'$$, '42803'),
    ($$'words', 'id', '(SELECT true)'$$, '0A000'), ($$'words', 'id', NULL$$, '22023'),
    ($$'words', 'id) FROM words; --', 'true'$$, '42601'), ($$'DELETE FROM words', 'id', 'true'$$, '22023'),
    ($$'words', 'id', 'true', neighbors => 3$$, '22023')) cases (arguments, code);

CREATE TABLE mixed (n int, "Post code" varchar(9), doc json, gone int, nothing date);
ALTER TABLE mixed DROP gone;
INSERT INTO mixed VALUES (9, 'AB1 2cd', '{}'), (10, 'Éé', '{}'), (10, 'XY9 9zz', NULL), (NULL, ' ', '[1]');
SELECT results_eq($$SELECT p::text COLLATE "C" FROM profile('mixed', 1) p$$, ARRAY[
    '(n,integer,4,1,0,2,9,10,"[{""rows"": 2, ""pattern"": ""99""}]")' COLLATE "C",
    '("Post code","character varying(9)",4,0,1,4," ",Éé,"[{""rows"": 2, ""pattern"": ""AA9 9aa""}]")',
    '(doc,json,4,1,0,2,,,"[{""rows"": 2, ""pattern"": ""{}""}]")',
    '(nothing,date,4,4,0,0,,,[])'], 'a profile has a row for each column, of any type');
SELECT results_eq($$SELECT rows FROM profile('SELECT n, n FROM mixed WHERE false')$$, 'VALUES (0::bigint), (0)', 'or of a query');
SELECT is(value_pattern(repeat('é', 61)), repeat('a', 60) || '...', 'a long pattern is cut');

CREATE ROLE pgtap_outsider;
SET ROLE pgtap_outsider;
SELECT throws_ok($$SELECT profile('mixed')$$, '42501', NULL, 'both read with the rights of the caller');
SELECT throws_ok($$SELECT match_groups('words', 'id', 'true')$$, '42501', NULL, 'and no others');
RESET ROLE;

SELECT * FROM finish();
ROLLBACK;
