--
-- Data quality
--

CREATE FUNCTION replication.parse_name(name text, convention text DEFAULT NULL,
    OUT title text, OUT given text, OUT family text, OUT suffix text)
IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_parse_name';
COMMENT ON FUNCTION replication.parse_name IS 'Splits a person''s name, by rules and word lists.';

CREATE FUNCTION replication.extract_entities(content text, date_order text DEFAULT NULL, decimal_mark text DEFAULT NULL)
RETURNS TABLE (kind text, value text, normalized text, currency text, start int)
IMMUTABLE PARALLEL SAFE ROWS 5 LANGUAGE c AS 'MODULE_PATHNAME', 'repl_extract_entities';
COMMENT ON FUNCTION replication.extract_entities IS
    'Finds e-mail addresses, phone numbers, URLs, IBANs, dates and amounts in text, by rules.';

CREATE FUNCTION replication.match_groups(source "any", key text, rules "any", blocking "any" DEFAULT NULL::text,
    order_by text DEFAULT NULL, neighbors int DEFAULT NULL, max_block_size int DEFAULT 5000)
RETURNS TABLE (key text, group_id bigint, group_size bigint)
STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_match_groups';
COMMENT ON FUNCTION replication.match_groups IS
    'Groups the rows of a table or query that rules over rows a and b link, directly or through others.';

CREATE FUNCTION replication.value_pattern(value text)
RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_value_pattern';
COMMENT ON FUNCTION replication.value_pattern IS 'Writes 9 for each digit, and A or a for each letter.';

CREATE FUNCTION replication.profile(source "any", max_patterns int DEFAULT 5)
RETURNS TABLE (column_name text, data_type text, rows bigint, nulls bigint, blanks bigint, distinct_values bigint,
    min text, max text, patterns jsonb)
STABLE STRICT ROWS 20 LANGUAGE c AS 'MODULE_PATHNAME', 'repl_profile';
COMMENT ON FUNCTION replication.profile IS
    'For each column of a table or query: nulls, distinct values, range and common patterns.';
