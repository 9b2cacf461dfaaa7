-- The masking functions, and who may call them.
BEGIN;
SET search_path = public, replication;
CREATE EXTENSION pgcrypto;
SELECT no_plan();

SELECT is(ARRAY[mask('Größe 1'), mask(''), mask(NULL), mask('4111111111111111', keep_last => 4), mask('äöüß', 1, 1, '•'),
                mask('1234', 2, 2), mask(12345, 1), mask('ab'::char(5)), mask('ab', 2147483647, 2147483647)],
    ARRAY['*******', '', NULL, '************1111', 'ä••ß', '****', '1****', '**', '**'], 'mask covers, and never keeps all');
SELECT throws_ok($$SELECT mask('a', -1)$$, '22023', NULL, 'a negative count is refused');
SELECT throws_ok($$SELECT mask('a', mask_character => '')$$, '22023', NULL, 'and an empty cover');

SELECT matches(mask_pattern('Ab-12 Жж@例.٣'), '^[A-Z][a-z]-\d\d [A-Z][a-z]@[a-z]\.\d$', 'mask_pattern keeps the format in any script');
SELECT matches(mask_pattern('+1 (202) 555-0143', 1, 4), '^\+1 \(\d{3}\) \d{3}-0143$', 'what it keeps is counted without marks');
SELECT is_empty($$SELECT n FROM generate_series(0, 999) n WHERE mask_pattern(n) IN (n::text) OR mask_pattern(n) <> mask_pattern(n::text)$$,
    'it never gives the value itself, and always the same');
SELECT is(mask_pattern('--'), '--', 'marks alone stay');
SELECT is((SELECT count(DISTINCT c) FROM string_to_table(mask_pattern(repeat('a', 100000)), NULL) c), 26::bigint,
    'equal characters do not show as equal');

SELECT set_masking_secret('a secret for the tests');
SELECT is(pseudonym('é', 'crm'), left(encode(hmac('pseudonym:crm\000'::bytea || convert_to('é', 'UTF8'),
        hmac('secret\000a secret for the tests'::bytea, decode(repeat('00', 32), 'hex'), 'sha256'), 'sha256'), 'hex'), 32),
    'a pseudonym is the HMAC that the manual describes');
SELECT is(ARRAY[pseudonym(42::smallint), pseudonym(42::bigint), pseudonym(42.00), pseudonym('42'::char(9)), pseudonym('42'::varchar)],
    array_fill(pseudonym('42'), '{5}'), 'joins survive a difference of types');
SELECT pseudonym(timestamptz '2024-03-05 10:00+00') AS moment \gset
SET LOCAL TimeZone = 'Asia/Tokyo';
SET LOCAL DateStyle = 'German';
SELECT is(pseudonym(timestamptz '2024-03-05 10:00+00'), :'moment', 'and of settings');

SELECT is_empty($$
    SELECT v FROM generate_series(-2000, 2000) n, LATERAL (SELECT n * 1.37 AS v) s, mask_number(v) m
    WHERE abs(m - v) > abs(v) / 10 OR scale(m) <> 2 OR (m = v) <> (v = 0)
    $$, 'mask_number moves a value, within the bound, and keeps its scale');
SELECT set_eq('SELECT mask_number(n, amount => 2) - n FROM generate_series(1, 200) n', ARRAY[-2, -1, 1, 2], 'also by an amount');
SELECT is_empty($$
    SELECT n FROM generate_series(0, 99) n
    WHERE mask_number((32767 - n)::smallint, 1) < 0 OR mask_number(-9223372036854775807 + n, 1) > 0
       OR mask_number(1.7e308::float8 - n * 1e305::float8, 1) NOT BETWEEN 0 AND 1.7976931348623157e308
       OR mask_number(100.5::real + n) NOT BETWEEN (100.5 + n) * 0.8999 AND (100.5 + n) * 1.1001
    $$, 'it stays within each type');
SELECT lives_ok($$SELECT mask_number((n * 0.01)::numeric(3, 2))::numeric(3, 2) FROM generate_series(-999, 999) n$$,
    'and within the precision that it was declared with');
SELECT is(ARRAY[mask_number('NaN'::numeric), mask_number('Infinity'::numeric), mask_number(NULL::numeric)],
    '{NaN,Infinity,NULL}', 'what is no number stays');
SELECT throws_ok('SELECT mask_number(1, 10)', '22023', NULL, 'a percentage is not taken for a fraction');

SELECT set_eq(format($$SELECT mask_date(date '2024-01-01' + n, %s) - (date '2024-01-01' + n) FROM generate_series(1, 200) n$$, bound),
    ARRAY[-2, -1, 1, 2], 'mask_date takes ' || bound) FROM unnest(ARRAY['2', '''2 days''', 'interval ''48 hours''']) bound;
SELECT is_empty($$
    SELECT t FROM generate_series(timestamptz '2024-01-01', '2024-02-01', '1 hour') t, mask_date(t, '1 hour') m
    WHERE m = t OR abs(extract(epoch FROM m - t)) > 3600
    $$, 'and moves timestamps');
SELECT is(mask_date(timestamp '2024-03-09 10:00', subject => 7) - mask_date(date '2024-03-05', subject => '7'), '4 days 10:00',
    'the dates of a subject keep their distances');
SELECT lives_ok($$
    SELECT mask_date(date '5874897-12-31' - n)::text::date, mask_date(timestamp '294276-12-31' - n * interval '1 hour', 9000)::text::timestamp
    FROM generate_series(0, 30) n $$, 'the calendar is not left');
SELECT is(mask_date(date 'infinity'), 'infinity', 'infinity stays');
SELECT throws_ok($$SELECT mask_date(current_date, '1 hour')$$, '22023', NULL, 'a bound that would move nothing is refused');

CREATE ROLE pgtap_reader;
SET ROLE pgtap_reader;
SELECT is(mask('a'), '*', 'anyone may mask');
SELECT throws_ok('SELECT ' || call, '42501', NULL, 'but not ' || call)
FROM unnest(ARRAY['pseudonym(1)', 'mask_pattern(1)', 'mask_number(1)', 'mask_date(current_date)',
    'set_masking_secret(repeat(''x'', 20))', '* FROM masking_secret']) call;
RESET ROLE;
GRANT USAGE ON TYPE masking TO pgtap_reader;
SET ROLE pgtap_reader;
SELECT is(pseudonym(timestamptz '2024-03-05 10:00+00'), :'moment', 'unless granted');
RESET ROLE;

CREATE TABLE numbers AS SELECT n, date '2024-01-01' + n AS day FROM generate_series(1, 100) n;
SET LOCAL parallel_setup_cost = 0;
SET LOCAL min_parallel_table_scan_size = 0;
SELECT is((SELECT count(*) FROM numbers WHERE pseudonym(day) = pseudonym('2024-01-08')), 1::bigint, 'in a parallel query too');

SELECT * FROM finish();
ROLLBACK;
