# DDL on columns and types is followed, loses no target data, and reconciles only if it must.
use v5.36;
use List::Util qw(pairs);
use Replication::Test;
use Test::More;

start_servers();

my $TABLE = <<~'SQL';
	CREATE TYPE mood AS ENUM ('calm');
	CREATE TYPE spot AS (x int);
	CREATE TABLE t (id int PRIMARY KEY, a text, b int, mood mood, spot spot);
	SQL
my $ROWS = q{INSERT INTO t SELECT n, 'a' || n, n * 10, 'calm', ROW(n)::spot FROM generate_series(1, 3) n};

sub running_flow ($name, $capture, %options)
{
	my $flow = new_flow($name, capture => $capture, %options);
	$flow->source->sql($TABLE . $ROWS);
	return $flow->add_schema('public')->start->sync;
}

my @HARMLESS = (
	'a nullable column' => q{ALTER TABLE t ADD c text; UPDATE t SET c = 'c' WHERE id = 1},
	'one amid changes' =>
	  'BEGIN; INSERT INTO t (id) VALUES (4); ALTER TABLE t ADD d int; UPDATE t SET d = 1 WHERE id > 2; COMMIT',
	'a rename' => q{ALTER TABLE t RENAME a TO z; UPDATE t SET z = 'z' WHERE id = 2},
	'a drop' => 'ALTER TABLE t DROP b; INSERT INTO t (id) VALUES (5)',
	'its name used again' => 'ALTER TABLE t ADD b date',
	'an index and a default' => 'CREATE INDEX ON t (d); ALTER TABLE t ALTER d SET DEFAULT 1',
	'a rewrite' => 'VACUUM FULL t',
	map { ("label $_, used at once" => "ALTER TYPE mood ADD VALUE 'm$_'; UPDATE t SET mood = 'm$_'") } 1 .. 5);

sub harmless ($capture, $on_error)
{
	my $flow = running_flow("harmless_$on_error", $capture, on_error => $on_error);
	for my $step (pairs @HARMLESS)
	{
		$flow->source->sql($step->value);
		$flow->converges($step->key);
	}
	$flow->is($flow->events('reconciled'), '', 'none of that needs a reconcile');
	$flow->is($flow->target->sql('SELECT sum(b_old) FROM t'), 60, 'the dropped column is kept');
	$flow->like($flow->events('schema change'), qr/"b" .* no longer fed.*"b" .* to "b_old"/s, 'and events says so');
	return $flow->finish;
}

my @MIGRATIONS = (
	'a label and a column' =>
	  q{ALTER TYPE mood ADD VALUE 'glad'; ALTER TABLE t ADD e int; INSERT INTO t (id, mood, e) VALUES (4, 'glad', 1)},
	'a field' => 'UPDATE t SET b = 1; ALTER TYPE spot ADD ATTRIBUTE y int; UPDATE t SET spot = (1, 2) WHERE id = 1',
	'expand and contract in one transaction' => <<~'SQL',
		BEGIN;
		ALTER TABLE t ADD wide bigint;
		UPDATE t SET wide = id * 5000000000;
		ALTER TABLE t DROP b;
		ALTER TABLE t RENAME wide TO b;
		INSERT INTO t (id, b) VALUES (5, 5);
		COMMIT;
		SQL
	'a type that the old values do not have' =>
		'ALTER TABLE t ALTER a TYPE int USING length(a); UPDATE t SET a = a + 1',
	'no key' => 'ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t (id) VALUES (1), (1)',
	'a new column as the key' => 'ALTER TABLE t ADD serial serial PRIMARY KEY; DELETE FROM t WHERE serial = 2',
	'a key that the old rows repeat' => <<~'SQL');
		BEGIN;
		UPDATE t SET e = serial;
		ALTER TABLE t DROP serial, ADD PRIMARY KEY (e);
		COMMIT;
		SQL

sub migrations ($capture)
{
	my $flow = running_flow('migrated', $capture);
	for my $step (pairs @MIGRATIONS)
	{
		$flow->pause->source->sql($step->value);
		$flow->resume->converges($step->key);
	}
	$flow->is($flow->target->sql('SELECT count(*) FROM pg_constraint WHERE conrelid = $$t$$::regclass AND contype <> $$n$$'), 1,
		'a key again');
	return $flow->finish;
}

# A stream of binary values must be opened again for such a column, in the middle of a transaction.
sub column_of_an_extension ($capture)
{
	my $flow = running_flow('textual', $capture);
	$flow->source->sql(<<~'SQL');
		CREATE EXTENSION hstore;
		BEGIN; INSERT INTO t (id) VALUES (4); ALTER TABLE t ADD h hstore; UPDATE t SET h = 'a => 1'; COMMIT;
		SQL
	$flow->converges('a column that can only come as text is added amid changes');
	return $flow->finish;
}

# Values go by position, so the field cannot stay on the target as a dropped column does.
sub dropped_field ($capture)
{
	my $flow = running_flow('fieldless', $capture);
	$flow->source->sql('ALTER TYPE spot ADD ATTRIBUTE y text');
	$flow->sync->source->sql(q{ALTER TYPE spot DROP ATTRIBUTE x; UPDATE t SET spot = ROW('y') WHERE id = 1});
	$flow->fails_with(qr/type public.spot differs/, 'a composite that loses a field stops the flow');
	$flow->target->sql('ALTER TYPE spot DROP ATTRIBUTE x');
	$flow->resume->converges('until the target gives it up too');
	return $flow->finish;
}

sub during_a_load ($capture)
{
	my $flow = new_flow('loading', capture => $capture, max_load_rate => 1000);
	$flow->source->sql('CREATE TABLE t AS SELECT n AS id, n, n AS gone FROM generate_series(1, 20000) n');
	$flow->add_schema('public')->start->wait_for_rows_loaded(1);
	$flow->source->sql('ALTER TABLE t ADD c int DEFAULT 7, DROP gone; ALTER TABLE t RENAME n TO m');
	my $loaded = $flow->status('rows_loaded', 'table_status');
	$flow->wait_for_rows_loaded($loaded + 1)->source->sql('ALTER TABLE t ADD PRIMARY KEY (id), ALTER m TYPE text');
	$flow->call('alter_flow', reset => ['max_load_rate'])->converges('DDL during a load');
	return $flow->finish;
}

sub own_target ($capture)
{
	my $flow = new_flow('own', capture => $capture);
	$flow->source->sql($TABLE . $ROWS);
	$flow->target->sql("$TABLE ALTER TABLE t ALTER b SET NOT NULL, ADD mine text, ADD early int NOT NULL DEFAULT 3");
	$flow->add_table('public.t')->start->sync->target->sql(q{UPDATE t SET mine = 'mine'});
	$flow->source->sql('ALTER TABLE t DROP b; INSERT INTO t (id) VALUES (4)');
	$flow->converges('a NOT NULL column is dropped');
	$flow->source->sql('ALTER TABLE t ADD b int, ADD mine text, ADD early int DEFAULT 3; ALTER TABLE t RENAME a TO z');
	$flow->converges('names are used that the target has');
	$flow->is($flow->target->sql('SELECT sum(b_old), count(mine_old) FROM t'), '60|3', 'its values are kept');
	$flow->like($flow->events('schema change'), qr/existing column "early"/, 'a column added ahead of time is fed');
	return $flow->finish;
}

sub told_to_stop ($capture)
{
	my $flow = running_flow('strict', $capture, on_schema_change => 'stop');
	$flow->source->sql("TRUNCATE t; $ROWS; CREATE INDEX ON t (a); VACUUM FULL t");
	$flow->converges('maintenance is no schema change');
	my @changes = (
		altered => 'ALTER TABLE t ADD c int; UPDATE t SET c = 1',
		created => 'CREATE TABLE u AS SELECT 1 AS n',
		renamed => 'ALTER TABLE u RENAME TO v',
		dropped => 'DROP TABLE v');
	for my $change (pairs @changes)
	{
		$flow->source->sql($change->value);
		$flow->fails_with(qr/was $change->[0], and on_schema_change/, "a table that is $change->[0] stops the flow");
		$flow->target->sql($flow->status('remedy') =~ /(SELECT .*?\))/);
		$flow->resume->converges('the remedy works');
		$flow->call('alter_flow', on_schema_change => 'stop');
	}
	return $flow->finish;
}

for my $capture (captures())
{
	harmless($capture, $_) for qw(stop quarantine);
	$_->($capture) for \&migrations, \&column_of_an_extension, \&dropped_field;
	$_->($capture) for \&during_a_load, \&own_target, \&told_to_stop;
}
done_testing();
