# Derived tables under local statements: the kinds of query, transactions, DDL, rights, and dumps.
use v5.36;
use IPC::Run;
use Replication::Test;
use Replication::Test::Derived qw(derive install_checks);
use Replication::Test::Server;
use Test::More;

my $server = Replication::Test::Server->launch('target',
	"shared_preload_libraries = 'replication'\nwal_level = logical\nmax_prepared_transactions = 2\njit = off");
my $template = install_checks($server->new_database('shop'));
$template->sql(<<~'SQL');
	CREATE TABLE customers (id int PRIMARY KEY, name text, region text);
	CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES customers ON DELETE CASCADE, amount numeric, note text);
	INSERT INTO customers VALUES (1, 'Ada', 'north'), (2, 'Bo', 'south'), (3, 'Cy', NULL);
	INSERT INTO orders VALUES (1, 1, 10), (2, 1, 2.50), (3, 2, 7), (4, NULL, 1);
	SQL

my $BY_REGION = 'SELECT region, count(*) AS n, sum(amount) AS total FROM orders o JOIN customers c ON c.id = o.customer GROUP BY 1';

sub shop ($sql = derive('sales', $BY_REGION))
{
	my $database = $server->new_database('shop', 'TEMPLATE ' . $template->name);
	$database->sql($sql);
	return $database;
}

# Each of the statements is followed by a check.
sub follows ($database, $name, @statements)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is($database->error(join '', map { "$_\n;SELECT verify();\n" } @statements), '', $name);
}

sub refused ($database, $sql, $pattern)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like($database->error($sql), $pattern, 'refused: ' . substr $sql =~ s/\s+/ /gr, 0, 100);
}

sub recomputes ($database) { return $database->sql('SELECT sum(recomputes - 1) FROM replication.derived_tables') }

sub test_kinds ()
{
	my @queries = (
		$BY_REGION,
		'SELECT * FROM orders WHERE amount > 2 ORDER BY id',
		'SELECT 1 AS one FROM orders',
		'SELECT a.id, b.id AS other FROM orders a, orders b WHERE a.customer = b.customer AND a.id < b.id',
		'SELECT c.id, c.name, count(o.*), avg(amount), min(amount), max(note) FROM customers c LEFT JOIN orders o ON customer = c.id GROUP BY c.id',
		'SELECT id, name, amount FROM customers FULL JOIN orders USING (id)',
		'SELECT count(*) AS n, sum(amount), avg(amount), sum(id::bigint) AS ids, avg(id * interval \'1 day\') AS days FROM orders',
		'SELECT sum(amount::float8), string_agg(note, \',\' ORDER BY id), bool_and(id > 1), count(DISTINCT customer) FROM orders GROUP BY id % 2',
		'SELECT id, NULL AS name FROM orders UNION ALL SELECT id * 0.5, name COLLATE "C" FROM customers',
		'SELECT DISTINCT count(*) FROM orders GROUP BY customer HAVING sum(amount) FILTER (WHERE id > 1) > 0',
		'SELECT json_build_object(\'id\', id) AS j, point(id, 1) AS p, generate_series(1, customer) AS copy FROM orders',
		'WITH t AS (SELECT customer, sum(amount) FROM big GROUP BY 1) SELECT label, sum FROM (VALUES (1, \'a\'), (2, \'b\')) v (id, label) LEFT JOIN t ON customer = id',
		'SELECT region, total * 2 AS twice FROM d0 WHERE n > 1',
		'SELECT g, count(id) FROM generate_series(1, 3) g LEFT JOIN orders ON customer = g GROUP BY g');
	my $database = shop('CREATE VIEW big AS SELECT * FROM orders WHERE amount > 2;' . join '',
		map { derive("d$_", $queries[$_]) } 0 .. $#queries);

	follows(
		$database,
		'each kind of query follows each kind of statement',
		'INSERT INTO orders VALUES (5, 3, 0.125, \'a\'), (6, 3, NULL, \'b\')',
		'DELETE FROM orders WHERE id = 5',
		'UPDATE orders SET amount = amount * 2, customer = 2 WHERE id < 3',
		'UPDATE customers SET region = \'north\' WHERE id = 2',
		"COPY orders FROM STDIN;\n7\t1\tNaN\tx\n8\t2\tInfinity\ty\n\\.",
		'DELETE FROM orders WHERE id IN (7, 8)',
		'INSERT INTO orders VALUES (9, 1, 1e20); DELETE FROM orders WHERE id = 9',
		'WITH c AS (INSERT INTO customers VALUES (4, \'Di\', \'west\') RETURNING id) INSERT INTO orders SELECT 10, id, 3 FROM c',
		'INSERT INTO orders VALUES (10, 1, 4), (11, 4, 5) ON CONFLICT (id) DO UPDATE SET amount = excluded.amount',
		'MERGE INTO orders o USING customers c ON o.id = c.id WHEN MATCHED AND c.id = 3 THEN DELETE WHEN MATCHED THEN UPDATE SET note = name',
		'UPDATE orders SET note = (SELECT string_agg(md5(n::text), \'\') FROM generate_series(1, 400) n) WHERE id = 1',
		'BEGIN; UPDATE orders SET amount = 9 WHERE id = 1; CLUSTER orders USING orders_pkey; COMMIT',
		'SET session_replication_role = replica; UPDATE orders SET amount = 8; RESET session_replication_role',
		'DELETE FROM customers WHERE id = 2');
	is(recomputes($database), 0, 'all without recomputing');
	follows($database, 'TRUNCATE is followed',
		'BEGIN; INSERT INTO orders VALUES (20, 1, 1); TRUNCATE orders; INSERT INTO orders VALUES (21, 1, 3); COMMIT',
		'TRUNCATE customers CASCADE');
	return;
}

sub test_values ()
{
	my $database = shop(<<~'SQL' . derive('spelt', 'SELECT word, count(*), min(n) FROM words GROUP BY word')
		CREATE SCHEMA types; CREATE EXTENSION citext SCHEMA types; CREATE TYPE mood AS ENUM ('good');
		CREATE TABLE words (word types.citext, n numeric, at timestamptz, mood mood DEFAULT 'good');
		CREATE TABLE l (id int, v int); CREATE TABLE r (id int, v int); INSERT INTO l VALUES (1, 1); INSERT INTO r VALUES (1, 2);
		SET search_path = public, types; SET TimeZone = 'Asia/Tokyo';
		SQL
		  . derive('days', q{SELECT at::date AS day, mood::text, word IS DISTINCT FROM 'A' AS other FROM words})
		  . derive('ratio', 'SELECT 6 / (l.v - r.v) AS q FROM l JOIN r USING (id)'));

	is($database->sql(<<~'SQL'), "A|1|1.00\n2024-01-02|fine|f", 'values are spelt as in the rows left, under the creator\'s settings');
		SET TimeZone = 'UTC';
		INSERT INTO words VALUES ('a', 1.0, '2024-01-01 20:00'), ('A', 1.00, '2024-01-01 20:00');
		DELETE FROM words WHERE word::text = 'a'; ALTER TYPE mood RENAME VALUE 'good' TO 'fine';
		TABLE spelt; TABLE days;
		SQL
	is($database->sql(q{INSERT INTO words VALUES ('a', 1.0); DELETE FROM words WHERE word::text = 'A'; TABLE spelt}),
		'a|1|1.0', 'whichever spelling goes');
	is($database->sql('BEGIN; UPDATE l SET v = 2; UPDATE r SET v = 1; COMMIT; TABLE ratio'),
		6, 'an expression that fails only for an old row with a new one does no harm');
	refused($database, 'UPDATE r SET v = 2', qr/division by zero.*derived table public.ratio/s);
	return;
}

sub test_transactions ()
{
	my $database = shop();
	my $total = q{SELECT total FROM sales WHERE region = 'south'};

	is($database->sql(<<~"SQL"), "8\n10\n8\n12\nsouth\t4\t20\n36\n36", 'a transaction sees its own changes, however it reads');
		CREATE FUNCTION south() RETURNS numeric STABLE LANGUAGE plpgsql AS \$\$ BEGIN RETURN ($total); END \$\$;
		PREPARE south AS $total;
		BEGIN; INSERT INTO orders VALUES (10, 2, 1); EXECUTE south;
		SAVEPOINT s; INSERT INTO orders VALUES (11, 2, 2); EXECUTE south; ROLLBACK TO s; EXECUTE south;
		INSERT INTO orders VALUES (12, 2, 4); SELECT DISTINCT south() FROM generate_series(1, 2);
		INSERT INTO orders VALUES (13, 2, 8); DELETE FROM customers WHERE id = 1; COPY sales TO STDOUT;
		INSERT INTO orders VALUES (14, 2, 16); SET TRANSACTION READ ONLY; $total; COMMIT; $total;
		SQL
	follows(
		$database,
		'savepoints, two-phase commit, and reads from triggers',
		'BEGIN; INSERT INTO orders VALUES (20, 2, 1); SAVEPOINT s; SELECT verify(); ROLLBACK TO s; COMMIT',
		'BEGIN; SET LOCAL work_mem = 64; INSERT INTO orders SELECT n, 2, n FROM generate_series(100, 3000) n; SAVEPOINT s;'
		  . 'DELETE FROM orders; SELECT verify(); ROLLBACK TO s; DELETE FROM orders WHERE id > 110; COMMIT',
		'DO $$ BEGIN FOR n IN 1..60 LOOP BEGIN INSERT INTO orders VALUES (-n, CASE WHEN n % 7 = 0 THEN 2 ELSE 99 END, n);'
		  . 'EXCEPTION WHEN foreign_key_violation THEN IF n % 10 = 0 THEN PERFORM verify(); END IF; END; END LOOP; END $$',
		q{BEGIN; INSERT INTO orders VALUES (21, 3, 1); PREPARE TRANSACTION 'p'; SELECT verify(); COMMIT PREPARED 'p'},
		'CREATE FUNCTION checks() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM verify(); RETURN NEW; END $$;'
		  . 'CREATE TRIGGER a BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION checks();'
		  . 'CREATE TRIGGER b AFTER UPDATE OR DELETE ON orders FOR EACH ROW EXECUTE FUNCTION checks();'
		  . 'UPDATE orders SET amount = amount + 1; DELETE FROM customers WHERE id = 3; DROP FUNCTION checks CASCADE');

	my $first = $database->session('BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO orders VALUES (30, 2, 100)');
	follows($database, 'an open writer holds up no other', q{UPDATE customers SET region = 'east'});
	$first->query_safe('COMMIT');
	follows($database, 'and commits although its snapshot is old', '');
	$first->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO orders VALUES (31, 2, 100)');
	$database->sql(q{UPDATE customers SET region = 'west'});
	$first->query_safe(
		'DO $$ BEGIN PERFORM FROM sales; ASSERT false; EXCEPTION WHEN serialization_failure THEN NULL; END $$; COMMIT');
	follows($database, 'but cannot read a mix of two snapshots', '');

	$first->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM orders');
	$database->sql('UPDATE orders SET amount = 5');
	is($first->query_safe('SELECT coalesce(wrong(), \'equal\'); COMMIT'), 'equal', 'an old snapshot sees the table of its time');
	$first->quit;
	return;
}

sub test_readers ()
{
	my $database = shop(derive('totals', 'SELECT sum(amount) FROM orders') . derive('twice', 'SELECT sum * 2 AS sum FROM totals')
		  . q{CREATE FUNCTION total() RETURNS numeric STABLE PARALLEL SAFE LANGUAGE plpgsql AS 'BEGIN RETURN (TABLE twice) / 2; END'});

	is($database->sql(<<~'SQL'), "20.5\n83\n83\n83\n1\n4", 'a statement or cursor does not see its own changes, or later ones');
		BEGIN; WITH u AS (UPDATE orders SET amount = total() RETURNING amount) SELECT DISTINCT trim_scale(amount) FROM u;
		UPDATE orders SET amount = amount + 1 WHERE id = 1;
		WITH u AS (UPDATE orders SET amount = total() RETURNING amount) SELECT DISTINCT trim_scale(amount) FROM u;
		UPDATE orders SET amount = 20.75; DECLARE c CURSOR FOR SELECT trim_scale(total()) FROM orders; FETCH c;
		UPDATE orders SET amount = 0.25; SELECT FROM twice LIMIT 0; FETCH c; SELECT trim_scale(total());
		UPDATE orders SET amount = 1; DECLARE h CURSOR WITH HOLD FOR SELECT trim_scale(total()); COMMIT; FETCH h;
		SQL
	is($database->sql(<<~'SQL'), "8\n12", 'parallel workers see what the transaction has changed');
		SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0;
		SET parallel_leader_participation = off;
		BEGIN; UPDATE orders SET amount = 2; SELECT max(sum) FROM totals;
		UPDATE orders SET amount = 3; SELECT DISTINCT trim_scale(total()) FROM orders; COMMIT;
		SQL
	follows($database, 'deferred triggers, procedures and CLOSE ALL', <<~'SQL', <<~'SQL');
		CREATE FUNCTION tip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE orders SET amount = total(); RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER tip AFTER INSERT ON customers INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION tip();
		BEGIN; UPDATE orders SET amount = 5; INSERT INTO customers VALUES (9); CLOSE ALL;
		DO 'BEGIN ASSERT total() = 20; END'; COMMIT
		SQL
		DO $$ DECLARE n int; BEGIN FOR n IN SELECT id FROM orders LOOP
			BEGIN UPDATE orders SET amount = n; PERFORM total() / (n % 2); EXCEPTION WHEN division_by_zero THEN END;
			UPDATE orders SET amount = amount + 1; IF n = 3 THEN ROLLBACK; ELSE COMMIT; END IF;
		END LOOP; END $$
		SQL
	return;
}

sub test_triggers ()
{
	my $database = shop();
	my ($port, $name) = ($server->port, $database->name);

	is($database->sql(<<~"SQL"), "2\n2", 'a trigger on a derived table may leave a cursor open, and write a foreign table');
		CREATE TABLE log (region text); CREATE TABLE notes (id int REFERENCES orders INITIALLY DEFERRED);
		CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '$port', dbname '$name');
		CREATE USER MAPPING FOR postgres SERVER here;
		CREATE FOREIGN TABLE far (region text) SERVER here OPTIONS (table_name 'log');
		CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS \$\$ DECLARE c refcursor;
			BEGIN OPEN c FOR TABLE log; INSERT INTO far VALUES (new.region);
			INSERT INTO notes VALUES (3); RETURN NULL; END \$\$;
		CREATE TRIGGER tell AFTER UPDATE ON sales FOR EACH ROW EXECUTE FUNCTION tell();
		UPDATE orders SET amount = 1 WHERE id = 3; UPDATE orders SET amount = 2 WHERE id = 3;
		SELECT count(*) FROM log; SELECT count(*) FROM notes
		SQL
	refused($database, 'TRUNCATE notes; UPDATE orders SET id = 33, amount = 3 WHERE id = 3', qr/violates foreign key/);
	return;
}

sub test_functions ()
{
	my $database = shop('CREATE FUNCTION tax(n numeric) RETURNS numeric IMMUTABLE RETURN n * 2;'
		  . 'CREATE VIEW taxed AS SELECT tax(amount) FROM orders;' . derive('taxes', 'SELECT sum(tax) FROM taxed'));

	follows($database, 'a new definition of a function is followed',
		'CREATE OR REPLACE FUNCTION tax(n numeric) RETURNS numeric IMMUTABLE RETURN n * 3');
	refused($database, $_, qr/function whose result can change.*derived table "taxes"/s)
	  for 'CREATE OR REPLACE FUNCTION tax(n numeric) RETURNS numeric RETURN random()', 'ALTER FUNCTION tax STABLE';
	return;
}

# Each client keeps to rows of its own, so only the derived tables could make one fail.
sub test_writers ()
{
	my $database = shop(derive('sales', $BY_REGION) . derive('names', 'SELECT DISTINCT name FROM customers')
		  . derive('amounts', 'SELECT max(amount) FROM orders'));
	my @changes = (
		'UPDATE orders SET amount = amount + 1 WHERE id = :client_id + 1',
		'UPDATE customers SET name = random(), region = (random() * 2)::int WHERE id = :client_id + 1');
	my $writers = $database->start_writers(<<~"SQL", qw(--client 3 --verbose-errors));
		\\if random(0, 1)
		BEGIN ISOLATION LEVEL REPEATABLE READ;
		$changes[0];
		$changes[1];
		\\else
		BEGIN;
		$changes[1];
		$changes[0];
		\\endif
		COMMIT;
		SQL

	$database->wait_for('SELECT min(increments) > 300 FROM replication.derived_tables');
	is($database->sql('SELECT wrong()'), '', 'writers change the inputs in either order');
	follows($database, 'while derived tables come and go', (derive('more', $BY_REGION), 'DROP TABLE more') x 5);
	$writers->stop;
	unlike($server->log_text, qr/deadlock detected|could not serialize access due/, 'and none fails for it');
	return;
}

sub test_effort ()
{
	my $database = shop(<<~'SQL' . derive('sales', $BY_REGION) . derive('pairs', 'SELECT a.id FROM orders a JOIN orders b USING (note)'));
		INSERT INTO customers SELECT n, 'c', 'r' || n % 50 FROM generate_series(4, 2000) n;
		INSERT INTO orders SELECT n, 1 + n % 2000, n, n FROM generate_series(5, 20000) n; ANALYZE;
		SQL

	is($database->sql(<<~'SQL'), '0', 'a small change scans no table, although the user made no index');
		BEGIN; UPDATE customers SET region = 'r1' WHERE id = 9; UPDATE orders SET amount = 0, note = 'x' WHERE id = 77;
		SELECT FROM sales, pairs LIMIT 0;
		SELECT sum(seq_tup_read) FROM pg_stat_xact_user_tables; COMMIT;
		SQL
	is($database->sql(q{SELECT count(*) FROM sales WHERE xmin = (SELECT xmin FROM orders WHERE id = 77)
		OR age(xmin) < age((SELECT xmin FROM orders WHERE id = 77))}), 3, 'and writes only the groups that it changes');
	follows($database, 'a long value fits our index', q{UPDATE orders SET note = (SELECT string_agg(md5(n::text), '')
		FROM generate_series(1, 400) n) WHERE id = 1});
	follows($database, 'a change to a hundredth of two tables is followed',
		q{BEGIN; UPDATE customers SET region = 'r2' WHERE id <= 20; DELETE FROM orders WHERE id > 19800; COMMIT});
	is(recomputes($database), 0, 'nothing was recomputed so far');
	follows($database, 'a change to all rows is followed', q{UPDATE orders SET amount = 1, note = note || 'x'});
	is($database->sql(q{SELECT recomputes FROM replication.derived_tables WHERE name = 'pairs'}),
		2, 'by recomputing, where it changes both sides of a join');
	return;
}

sub test_partitions ()
{
	my $database = shop(<<~'SQL' . derive('sums', 'SELECT v, sum(id) FROM p GROUP BY v') . derive('one', 'SELECT * FROM p1'));
		CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
		CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
		CREATE TABLE p2 (v text, id int NOT NULL); INSERT INTO p2 VALUES ('b', 11), ('a', 12);
		CREATE TABLE child (id int REFERENCES p ON UPDATE CASCADE ON DELETE CASCADE);
		SQL

	follows(
		$database,
		'partitions come, go and trade rows',
		q{INSERT INTO p VALUES (1, 'a'), (2, 'b'); INSERT INTO child VALUES (1)},
		'ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (10) TO (20)',
		q{CREATE TABLE p3 PARTITION OF p DEFAULT; INSERT INTO p3 VALUES (25, 'c')},
		'UPDATE p SET id = 13 WHERE id = 1',
		'UPDATE p SET id = 26 WHERE id = 13',
		'UPDATE p SET id = 3 WHERE id = 26; DROP TABLE child',
		q{ALTER TABLE p DETACH PARTITION p2; INSERT INTO p2 VALUES ('z', 15)},
		'TRUNCATE p1',
		'DROP TABLE p3');
	$database->sql('CREATE TABLE p5 PARTITION OF p DEFAULT;' . derive('pairs', 'SELECT v FROM p JOIN orders USING (id)'));

	my ($writer, $truncator) = map { $database->session($_) }
	  'UPDATE orders SET id = -id WHERE id < 3; DELETE FROM orders WHERE id = 3; BEGIN; DELETE FROM orders', 'BEGIN; TRUNCATE p5';
	$writer->query_until(qr/sent/, "\\echo sent\nCOMMIT;\n");
	$database->wait_for('SELECT count(*) FROM pg_locks WHERE NOT granted', 1);
	$truncator->query_safe('COMMIT');
	is($writer->query_safe('SELECT count(*) FROM orders; SELECT verify()') =~ s/\s+//gr, 0, 'truncating a partition deadlocks no writer');
	$_->quit for $truncator, $writer;
	refused($database, 'ALTER TABLE p DETACH PARTITION p1 CONCURRENTLY', qr/derived table public.sums.*HINT/s);
	refused($database, 'CREATE UNLOGGED TABLE p4 PARTITION OF p FOR VALUES FROM (40) TO (50)', qr/derived table public.sums/);
	return;
}

sub test_ddl ()
{
	my $database = shop(derive('sales', $BY_REGION) . 'CREATE VIEW v AS SELECT id FROM customers;'
		  . 'CREATE VIEW rate AS SELECT 1 AS rate;' . derive('ids', 'SELECT * FROM v, rate'));
	my $change = 'UPDATE orders SET amount = amount + 1';

	refused($database, $_, qr/derived table public.sales depends.*HINT.*drop_derived_table/s)
	  for 'ALTER TABLE orders DROP amount', 'ALTER TABLE orders ALTER amount TYPE int', 'ALTER TABLE orders SET UNLOGGED',
	  'CREATE TABLE more () INHERITS (orders)';
	refused($database, "CREATE OR REPLACE VIEW $_", qr/derived table public.ids depends/)
	  for 'v AS SELECT id FROM orders', 'rate AS SELECT 2 AS rate';
	refused($database, $_, qr/table sales (depends|requires)/)
	  for 'DROP TABLE orders', 'DROP TRIGGER replication_derived_1_0_insert ON orders';
	refused($database, $_, qr/derived table "sales".*HINT/s)
	  for 'DELETE FROM sales', 'TRUNCATE sales', 'ALTER TABLE sales ADD x int', 'ALTER TABLE sales ALTER n TYPE int';
	follows(
		$database,
		'other DDL is followed',
		"ALTER TABLE orders DISABLE TRIGGER ALL; $change; ALTER TABLE orders ENABLE TRIGGER ALL",
		"BEGIN; $change; ALTER TABLE orders DROP note, ADD extra int DEFAULT random(); $change; COMMIT",
		"CREATE UNIQUE INDEX ON sales (region); CREATE PUBLICATION everything FOR ALL TABLES; $change",
		"ALTER TABLE sales RENAME total TO sum; ALTER TABLE customers RENAME region TO area; $change",
		"CREATE SCHEMA s; ALTER TABLE customers SET SCHEMA s; ALTER TABLE sales RENAME TO \"Sales\"; $change",
		"ALTER SCHEMA s RENAME TO t; $change",
		"BEGIN; $change;" . derive('again', 'SELECT sum(amount) FROM orders') . "$change; COMMIT",
		"BEGIN; $change; DROP TABLE again; COMMIT");
	check_drops($database, '"Sales"', 't.customers');
	return;
}

sub test_row_types ()
{
	my $database = shop(<<~'SQL');
		CREATE TYPE place AS (city text, zip int); CREATE TABLE stop (at place);
		CREATE TABLE trips (id int PRIMARY KEY, goal place, route stop[]) PARTITION BY HASH (id);
		CREATE TABLE all_trips PARTITION OF trips FOR VALUES WITH (MODULUS 1, REMAINDER 0);
		INSERT INTO trips SELECT n, p, ARRAY[ROW(p)::stop]
		FROM generate_series(1, 1000) n, LATERAL (SELECT ROW('c' || n % 400, n % 3)::place p) _;
		ANALYZE trips;
		SQL
	$database->sql(derive('goals', 'SELECT goal, count(*) FROM trips GROUP BY 1')
		  . derive('routes', 'SELECT DISTINCT route FROM trips')
		  . derive('documents', 'SELECT to_jsonb(goal) FROM trips')
		  . derive('pairs', 'SELECT a.id, b.id AS other FROM trips a JOIN trips b USING (goal)'));
	my $change = 'INSERT INTO trips SELECT (SELECT max(id) + 1 FROM trips), goal, route FROM trips WHERE id = 1';
	follows(
		$database,
		'the attributes of a composite type may change',
		map { ($_, $change) } 'ALTER TYPE place ADD ATTRIBUTE street text',
		'ALTER TYPE place RENAME ATTRIBUTE city TO town',
		'ALTER TYPE place DROP ATTRIBUTE zip',
		'ALTER TABLE stop ADD minutes int');

	my $files = q{SELECT array_agg(relfilenode ORDER BY oid) FROM pg_class WHERE relname ~ '^own_'};
	my $before = $database->sql(<<~"SQL");
		CREATE FUNCTION same(bigint) RETURNS bigint IMMUTABLE RETURN \$1;
		CREATE INDEX own_stop ON stop (hash_record_extended(ROW(minutes), 0));
		CREATE INDEX own_result ON goals (hash_record_extended(ROW(same(count)), 0));
		$files
		SQL
	is($database->sql("ALTER TYPE place ADD ATTRIBUTE floor int; $files"), $before, "the user's own indexes are left alone");
	return;
}

sub test_virtual_columns ()
{
	return if $server->major < 18;
	my $database = shop('ALTER TABLE orders ADD payer int GENERATED ALWAYS AS (customer + 1) VIRTUAL');
	follows(
		$database,
		'a virtual generated column may be joined and grouped by',
		derive('payers', 'SELECT payer, max(name) FROM orders JOIN customers c ON c.id = payer GROUP BY 1'),
		'UPDATE orders SET customer = 1 WHERE id = 3');
	return;
}

sub check_drops ($database, $sales, $customers)
{
	$database->sql("SELECT replication.drop_derived_table('$sales'); DROP TABLE $customers CASCADE");
	is($database->sql(<<~'SQL'), '', 'dropping a derived table or its input leaves nothing behind');
		SELECT relname::text FROM pg_class WHERE relname ~ '^(replication_)?derived_\d' OR relname = 'ids'
		UNION ALL SELECT tgname FROM pg_trigger WHERE tgname ~ '^replication_derived'
		UNION ALL SELECT reason FROM replication.derivations
		SQL
	return;
}

sub test_schedules ()
{
	my $ranks = 'SELECT id, rank() OVER (ORDER BY amount) FROM orders';
	my $database = shop(derive('ranks', $ranks, '1 day') . derive('top', 'SELECT id FROM ranks WHERE rank = 5'));
	my %reasons = (
		$ranks => 'window function',
		'WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT n + 1 FROM r, orders WHERE n = id) TABLE r' => 'recursive',
		'SELECT id, now() FROM orders' => 'function whose result can change',
		'SELECT id FROM orders LIMIT 1' => 'LIMIT',
		'SELECT grouping(id) FROM orders GROUP BY id' => 'GROUPING',
		'SELECT rank(customer) WITHIN GROUP (ORDER BY id) FROM orders GROUP BY customer' => 'WITHIN GROUP',
		'SELECT oid FROM pg_class' => 'not a local, logged table');

	refused($database, derive('x', $_), qr/DETAIL: [^\n]*$reasons{$_}.*HINT: .*schedule/s) for sort keys %reasons;
	refused($database, derive('x', $_), qr/query of a derived table/) for 'DELETE FROM orders', 'SELECT 1; SELECT 2', 'SELECT';
	refused($database, derive('x', $ranks, 'often'), qr/not a valid schedule/);
	is($database->sql(q{SELECT maintenance, reason, next_refresh > now() FROM replication.derived_tables WHERE name = 'ranks'}),
		'scheduled|The query has a window function.|t', 'the view says how a table is kept, and why');
	is($database->sql(<<~'SQL'), "4\n9\n1", 'a refresh writes just the differences, and feeds what is derived from them');
		INSERT INTO orders VALUES (9, 1, 99); SELECT count(*) FROM ranks;
		SELECT FROM replication.refresh_derived_table('ranks'); TABLE top;
		SELECT count(*) FROM ranks WHERE xmin = (SELECT xmin FROM ranks WHERE id = 9)
		SQL

	$database->sql(derive('often', 'SELECT 10 / count(*) AS n FROM customers', '1 second') . 'DELETE FROM customers');
	$database->wait_for(q{SELECT last_error ~ 'division by zero' FROM replication.derived_tables WHERE name = 'often'});
	$database->sql('INSERT INTO customers VALUES (1)');
	$database->wait_for(q{SELECT n, last_error FROM often, replication.derived_tables WHERE name = 'often'}, '10|');
	pass('a scheduled refresh reports its error, and goes on');

	my $copy = $database->restored_copy;
	$copy->sql('INSERT INTO customers VALUES (2)');
	$copy->wait_for('TABLE often', 5);
	pass('also after a restore');
	$_->sql('DROP TABLE often') for $database, $copy;
	return;
}

sub test_restore ()
{
	my $copy = shop(
		'CREATE DOMAIN given AS int NOT NULL; CREATE TABLE p (n given) PARTITION BY LIST (n); CREATE TABLE p1 PARTITION OF p DEFAULT;'
		  . 'CREATE SCHEMA zone;' . derive('zone.nulls', 'SELECT n, max(id) FROM customers LEFT JOIN p ON n = id GROUP BY n')
		  . derive('lists', 'SELECT ARRAY[n]::int[] AS one, count(*) FROM customers LEFT JOIN p ON n = id GROUP BY 1')
		  . derive('sales', $BY_REGION)
		  . derive('ids', 'SELECT id, name, count(n) FROM customers LEFT JOIN p ON n = id GROUP BY id'))->restored_copy;

	follows($copy, 'a restored table is kept', 'UPDATE orders SET amount = 3 WHERE id = 2', 'DELETE FROM customers WHERE id = 2',
		'SET session_replication_role = replica; INSERT INTO p VALUES (1)');
	is(recomputes($copy), 0, 'incrementally');
	refused($copy, derive('unsafe', $_), qr/cannot hold type \S*given\[\].*Cast the array to integer\[\]/s)
	  for 'SELECT ARRAY[n] FROM customers LEFT JOIN p ON n = id',
	  'SELECT count(*) FROM customers LEFT JOIN p ON n = id GROUP BY ARRAY[n]';

	my $messages;
	IPC::Run::run([ 'pg_dump', '--format=custom', '--file', my $dump = $server->basedir . '/dump', $copy->connstr ]);
	IPC::Run::run([ 'pg_restore', '--clean', '--if-exists', '--dbname', $copy->connstr, $dump ], '2>', \$messages);
	is($messages, '', 'pg_restore --clean replaces derived tables');
	follows($copy, 'which are kept again', 'INSERT INTO p VALUES (3); UPDATE orders SET amount = 4');
	refused($copy, 'DROP TABLE orders', qr/table sales depends/);
	check_drops($copy, 'sales', 'customers');
	is(shop()->sql(q{BEGIN; UPDATE orders SET amount = 1; DROP EXTENSION replication CASCADE; COMMIT;
		DELETE FROM orders; SELECT to_regclass('sales')}),
		'', 'derived tables go with the extension');
	return;
}

sub test_rights ()
{
	my $database = shop(<<~'SQL');
		CREATE ROLE analyst LOGIN; CREATE ROLE clerk LOGIN; CREATE SCHEMA analyst AUTHORIZATION analyst;
		GRANT SELECT (id, amount) ON orders TO analyst; GRANT INSERT ON orders TO clerk;
		ALTER DEFAULT PRIVILEGES FOR ROLE analyst GRANT SELECT ON TABLES TO clerk;
		CREATE VIEW hidden AS SELECT id FROM orders;
		SQL
	my ($analyst, $clerk) = map { $database->as($_) } qw(analyst clerk);
	my $query = 'SELECT who(), sum(amount) FROM orders';

	$analyst->sql(q{CREATE FUNCTION who() RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN current_user; END'});
	refused($analyst, derive('mine', $query), qr/lacks the TRIGGER privilege/);
	$database->sql('GRANT TRIGGER ON orders TO analyst');
	refused($analyst, derive('mine', 'SELECT note FROM orders'), qr/may not read/);
	refused($analyst, derive('mine', 'SELECT note FROM orders', '1 day'), qr/permission denied/);
	refused($analyst, derive('mine', 'TABLE hidden'), qr/permission denied for view hidden/);
	refused($analyst, derive('public.mine', $query), qr/permission denied for schema/);
	$analyst->sql(derive('mine', $query));
	$clerk->sql('INSERT INTO orders VALUES (5, 1, 0.5)');
	is($analyst->sql('TABLE mine'), 'analyst|21.00', 'the query runs as its owner, whoever writes');
	is($clerk->sql(q{SELECT count(*) FROM replication.derived_tables UNION ALL SELECT count(*) FROM pg_class
		WHERE relname ~ '^derived_\d' AND has_table_privilege(oid, 'SELECT')}), "0\n0", 'others see neither it nor its parts');
	$database->sql('GRANT USAGE ON SCHEMA analyst TO clerk');
	refused($clerk, "SELECT replication.${_}_derived_table('analyst.mine')", qr/must be owner/) for qw(refresh drop);

	my $id = $database->sql('SELECT id FROM replication.derivations');
	refused($clerk, "SELECT replication.note_change($id, 0, NULL, 'orders'::regclass, NULL::record, ROW(1.0))", qr/only for the triggers/);

	$database->sql(derive('above', 'SELECT sum FROM analyst.mine'));

	my $reader = $analyst->session('TABLE mine');
	$database->sql('ALTER TABLE orders ENABLE ROW LEVEL SECURITY');
	like(($database->attempt('INSERT INTO orders VALUES (6, 1, 100)'))[2], qr/WARNING.*row-level security/s,
		'a writer is warned, not stopped, when the owner has lost a right');
	is($analyst->sql('SET row_security = off; SELECT sum, left(last_error, 9) FROM mine, replication.derived_tables'),
		'21.00|suspended', 'and nothing leaks');
	refused($database, $_, qr/is out of date.*owner of "mine"/s) for 'COPY analyst.mine TO STDOUT', 'TABLE above';
	is($reader->query_safe(q{DO $$ BEGIN PERFORM FROM mine; ASSERT false; EXCEPTION WHEN SQLSTATE '55000' THEN END $$; SELECT 1}),
		1, 'also for those who have read it before');
	$reader->quit;
	$database->sql('ALTER TABLE orders DISABLE ROW LEVEL SECURITY');
	is($analyst->sql(q{SELECT FROM replication.refresh_derived_table('mine'); TABLE mine}), 'analyst|121.00', 'a refresh resumes it');
	is($database->sql(<<~'SQL'), '124.00', 'and so does the next change');
		REVOKE SELECT (amount) ON orders FROM analyst; INSERT INTO orders VALUES (8, 1, 1);
		GRANT SELECT (amount) ON orders TO analyst; INSERT INTO orders VALUES (9, 1, 2); TABLE above; DROP TABLE above
		SQL
	is($database->sql('ALTER TABLE analyst.mine OWNER TO postgres; DELETE FROM orders WHERE id = 6;'
		  . q{SELECT DISTINCT relowner::regrole FROM pg_class WHERE relname ~ '^derived_\d'}), 'postgres', 'its parts change owner with it');
	$analyst->sql(derive('other', $query));
	is($database->sql('DROP OWNED BY analyst CASCADE; INSERT INTO orders VALUES (7); SELECT count(*) FROM replication.derivations'),
		0, 'and go with what it needs');
	return;
}

sub test_without_preloading ()
{
	my $database = shop();

	$server->append_conf('postgresql.conf', "shared_preload_libraries = ''");
	$server->restart;
	refused($database, "$_ orders", qr/shared_preload_libraries/) for 'DELETE FROM', 'TRUNCATE';
	return;
}

test_kinds();
test_values();
test_transactions();
test_readers();
test_triggers();
test_functions();
test_writers();
test_effort();
test_partitions();
test_ddl();
test_row_types();
test_virtual_columns();
test_schedules();
test_restore();
test_rights();
test_without_preloading();

done_testing();
