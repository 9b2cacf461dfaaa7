# Tables that a flow creates in another PostgreSQL, as a role that only owns the database there.
use v5.36;
use Replication::Test;
use Replication::Test::Remote;
use Replication::Test::Replay qw(sample_changes sample_tables);
use Test::More;

my ($source_server, $hub_server) = start_servers(target => "replication.window_memory = 1MB\nreplication.poll_interval = 100ms");

sub remote_flow ($name, $creation, %options)
{
	my $remote = $source_server->new_database("${name}_remote", $creation);
	return Replication::Test::Remote->new(
		$name,
		source => $source_server->new_database($name),
		target => $hub_server->new_database($name),
		remote => $remote->as($source_server->new_owner($remote)),
		%options);
}

my $COLUMNS = <<~'SQL';
	SELECT attrelid::regclass::text, attname, format_type(atttypid, atttypmod), attcollation::regcollation
	FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
	WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'c') AND attnum > 0
	SQL
my $LABELS = 'SELECT enumtypid::regtype::text, array_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum GROUP BY 1';

my $HAS_ICU = q{SELECT count(*) FROM pg_collation WHERE collname = 'en-x-icu'};

if ($source_server->database('postgres')->sql($HAS_ICU))
{
	my $flow = remote_flow('caseless', '');
	$flow->source->sql(<<~'SQL');
		CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		CREATE TABLE tag (name text COLLATE caseless PRIMARY KEY);
		INSERT INTO tag VALUES ('sql');
		SQL
	$flow->add_schema('public')->start->sync->source->sql(q{UPDATE tag SET name = 'SQL'});
	$flow->converges('a nondeterministic collation need not exist where the rows only pass');
	$flow->finish;
}

for my $capture (captures())
{
	my $flow = remote_flow('sample', '', capture => $capture);
	$flow->source->sql(sample_tables() . <<~'SQL');
		CREATE INDEX ON orders (amount);
		CREATE EXTENSION citext;
		CREATE TYPE span AS RANGE (subtype = float8);
		CREATE TABLE "Odd ""one""" ("user" citext PRIMARY KEY, "a'b" text COLLATE "POSIX", s span, p positive[]);
		INSERT INTO "Odd ""one""" VALUES ('Ada', 'x', '[1,2.5)', '{1,2}'), ('Bo', NULL, NULL, NULL);
		SQL
	$flow->add_schema('public')->start->converges('the load');
	$flow->is($flow->differences([ $COLUMNS, $COLUMNS ], [ $LABELS, $LABELS ]), '', 'types and collations are created');
	$flow->is(
		$flow->remote->sql(q{SELECT string_agg(indexname, ' ' ORDER BY indexname) FROM pg_indexes WHERE tablename = 'orders'}),
		'orders_amount_idx orders_pkey',
		'and the key and indexes');

	$flow->source->sql(q{UPDATE "Odd ""one""" SET "user" = 'ADA' WHERE "user" = 'ada'; UPDATE "Odd ""one""" SET s = 'empty'});
	for my $step (sample_changes())
	{
		$flow->source->sql($step->{sql});
		$flow->converges($step->{name});
	}
	$flow->is($flow->verdict, '0|0|0', 'verify finds every type equal');

	$flow->remote->sql(<<~'SQL');
		DELETE FROM orders WHERE id = 7; UPDATE orders SET amount = -1 WHERE id IN (8, 9);
		INSERT INTO keyless SELECT * FROM keyless;
		SQL
	$flow->is($flow->verdict, '1|1|2', 'verify finds what was changed there');
	$flow->call('repair')->converges('repair mends it');
	$flow->finish;
}

my $flow = remote_flow('shapes', '', target_schema => 'copy');
my $remote = $flow->remote;
$flow->source->sql(<<~'SQL');
	CREATE TYPE mood AS ENUM ('sad', 'glad');
	CREATE TABLE t (id int PRIMARY KEY, a text, b text, n int NOT NULL, m mood);
	INSERT INTO t SELECT n, 'a' || n, 'b' || n, n, 'sad' FROM generate_series(1, 20000) n;
	CREATE TABLE bag (n int, t text, j json);
	INSERT INTO bag SELECT n % 5000, NULL, '{"a":  1}' FROM generate_series(1, 20000) n;
	CREATE TABLE pair (n int, t text);
	CREATE TABLE archive AS SELECT (1, 'one')::pair AS was;
	SQL
$flow->add_schema('public')->start->sync;
$remote->sql(q{ALTER TABLE copy.t ADD mine text DEFAULT 'default'; UPDATE copy.t SET mine = 'kept'});

my $reader = $remote->session('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$flow->source->sql(<<~'SQL');
	UPDATE t SET a = a || '!'; DELETE FROM t WHERE id % 3 = 0; UPDATE t SET b = b || '?';
	INSERT INTO t SELECT n, NULL, NULL, n FROM generate_series(3, 9000, 3) n;
	UPDATE bag SET t = 'x' WHERE n < 4000; DELETE FROM bag WHERE ctid IN (SELECT min(ctid) FROM bag GROUP BY n);
	SQL
$flow->converges('changes that do not fit into memory');
is($remote->sql('SELECT mine, count(*) FROM copy.t GROUP BY 1 ORDER BY 1'),
	"default|3000\nkept|13334", 'a column of the target keeps its values, and new rows get its default');
$flow->source->sql('TRUNCATE bag');
$flow->converges('TRUNCATE');
is($reader->query_safe('SELECT count(*) FROM copy.bag'), 20000, 'an older snapshot keeps its rows');
$reader->quit;

$flow->source->sql(q{ALTER TYPE mood ADD VALUE 'fine' BEFORE 'glad'; UPDATE t SET m = 'fine' WHERE id = 1});
$flow->converges('a new label that is used at once');
$flow->call('alter_flow', on_error => 'quarantine')->sync;
$flow->source->sql(q{ALTER TYPE mood ADD VALUE 'low' BEFORE 'sad'; UPDATE t SET m = 'low' WHERE id = 2});
$remote->wait_for('SELECT m FROM copy.t WHERE id = 2', 'low');
is($flow->status('count(*)', 'rejects'), 0, 'such a row is not put in quarantine');
$flow->source->sql(q{ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'; ALTER TYPE mood ADD VALUE 'unused'});
$flow->converges('a renamed label');
is($remote->sql('SELECT enum_range(NULL::copy.mood)'), '{low,blue,fine,glad,unused}', 'labels keep their order');

$flow->source->sql(<<~'SQL');
	ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b;
	UPDATE t SET a = 'after the swap' WHERE id = 1;
	SQL
$flow->converges('columns that swap their names');
$flow->source->sql('ALTER TABLE t DROP b; ALTER TABLE t ADD b date; ALTER TABLE t ALTER a TYPE int USING length(a)');
$flow->converges('a column that is replaced, and one whose values do not fit its new type');
is($remote->sql('SELECT b_old, a_old, mine FROM copy.t WHERE id = 1'), 'a1!|after the swap|kept', 'no value is lost');

$flow->source->sql('ALTER TABLE t DROP id, ADD k serial PRIMARY KEY; INSERT INTO t (n) VALUES (0)');
$flow->converges('another key');
is( $remote->sql(q{SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'copy.t'::regclass AND contype = 'p'}),
	'PRIMARY KEY (k)', 'it is the primary key there');

$remote->sql('ALTER TABLE copy.t DROP n; DROP TABLE copy.bag');
$flow->source->sql('UPDATE t SET n = -1 WHERE k = 1; INSERT INTO bag VALUES (1)');
$flow->converges('a column and a table that were dropped there come back');
$flow->source->sql('DROP TABLE bag; CREATE TABLE bag (other date); INSERT INTO bag VALUES (now())');
$flow->converges('a source table that is created again');
is($remote->sql('SELECT n FROM copy.bag_dropped'), 1, 'the former one\'s rows are kept');
$flow->finish;

$flow = remote_flow('latin', q{ENCODING LATIN1 TEMPLATE template0}, on_error => 'quarantine');
$flow->source->sql(<<~'SQL');
	CREATE TABLE "größe" (name text PRIMARY KEY, j jsonb, list text[]);
	INSERT INTO "größe" VALUES ('ä', '["ö"]', '{ü}'), ('b', '["日"]', NULL);
	CREATE TABLE plain (id int PRIMARY KEY, t text);
	INSERT INTO plain VALUES (1, 'é'), (2, '日');
	SQL
$flow->add_schema('public')->start->sync->source->sql(q{INSERT INTO plain VALUES (3, '本'), (4, 'ß'); UPDATE "größe" SET j = '"ï"' WHERE name = 'ä'});
$flow->converges(
	'another encoding',
	[ q{SELECT convert_to(t, 'UTF8') FROM plain WHERE id IN (1, 4)}, q{SELECT convert_to(t, 'UTF8') FROM plain} ],
	[ q{SELECT 1}, q{SELECT 1 FROM "größe" WHERE (name, j, list) = ('ä', '"ï"', '{ü}')} ]);
is($flow->status(q{string_agg(key, ' ' ORDER BY key)}, 'rejects'), '(id)=(2) (id)=(3) (name)=(b)', 'text that it cannot hold makes bad rows');
$flow->finish;

for my $capture (qw(compare watermark))
{
	$flow = remote_flow('polled', '', capture => $capture);
	$flow->source->sql(<<~'SQL');
		CREATE TABLE t (id bigint, code text, version int, PRIMARY KEY (id, code));
		INSERT INTO t SELECT n, 'it''s ' || n, n FROM generate_series(1, 100) n;
		SQL
	$flow->remote->sql('CREATE TABLE t (id int, code text, version int, PRIMARY KEY (id, code))');
	$flow->add_table('t', $capture eq 'watermark' ? (watermark => 'version', key => [qw(id code)]) : ())->start->sync;
	$flow->source->sql(q{UPDATE t SET version = 200 WHERE id < 5; INSERT INTO t VALUES (0, 'new', 201)});
	$flow->remote->wait_for('SELECT count(*) FROM t WHERE version >= 200', 5);
	$flow->converges('polls compare with the rows there');
	$flow->finish;
}

done_testing();
