# The B-trees that a load builds itself are sound: here, on a standby, and after crash recovery.
use v5.36;
use Replication::Test;
use Test::More;

my (undef, $target_server) = start_servers(target => "wal_consistency_checking = 'btree'");
$target_server->enable_checksums;
my $standby = $target_server->copy('standby', has_streaming => 1);

# Enough rows for three levels.  Among the keys: extremes, nulls, few values, one value, no order.
my $TABLE = <<~'SQL';
	CREATE TABLE t (id int8 PRIMARY KEY, small int2, few int4, one int4, day date, moment timestamptz,
		clock time, nothing int8);
	INSERT INTO t SELECT hashint8extended(n, 0), hashint4(n) % 32768, NULLIF(n % 7 - 3, 2), 5,
		date '2000-01-01' + hashint4(n) % 1000,
		timestamptz '2000-01-01 00:00+00' + (n / 3 - 20000) * interval '1 second',
		time '00:00' + n * interval '0.37 second'
	FROM generate_series(1, 120000) n;
	INSERT INTO t (id, small, few, day, moment) VALUES
		(-9223372036854775808, -32768, -2147483648, '-infinity', '-infinity'),
		(9223372036854775807, 32767, 2147483647, 'infinity', 'infinity'), (0, 0, 0, NULL, NULL);
	SELECT format('CREATE INDEX ON t (%I)', attname) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 1 \gexec
	SQL

sub sound_indexes ($database, $arguments = 'parent_check(indexrelid, true, false)')
{
	return $database->sql("SELECT count(bt_index_$arguments) FROM pg_index WHERE indrelid = 't'::regclass");
}

for my $memory ('64MB', '64kB')
{
	$target_server->configure('replication.window_memory' => $memory);
	my $flow = new_flow('trees', load_type => 'initial_only');
	$flow->source->sql($TABLE);
	$flow->target->sql('CREATE EXTENSION amcheck');
	$flow->add_schema('public')->start->converges("the load, with $memory");
	$flow->is(sound_indexes($flow->target), 8, 'every index passes amcheck');

	my $size = q{SELECT pg_indexes_size('t')};
	$flow->source->sql('REINDEX TABLE t');
	cmp_ok($flow->target->sql($size), '<', 1.03 * $flow->source->sql($size), "they are as small as the server's own");

	$target_server->wait_for_catchup($standby);
	is(sound_indexes($standby->database($flow->target->name), 'check(indexrelid, true)'), 8, 'so they do on a standby');
	$target_server->crash_and_restart;
	$flow->is(sound_indexes($flow->target), 8, 'and after a crash');

	$flow->target->sql(<<~'SQL');
		UPDATE t SET few = 1, one = 6, nothing = 1 WHERE small % 16 = 0;
		DELETE FROM t WHERE small % 4 = 1;
		VACUUM t;
		SQL
	$flow->is(sound_indexes($flow->target), 8, 'and after writes and vacuum');
	$flow->finish;
}

my $flow = new_flow('twins', load_type => 'initial_only');
$flow->source->sql(<<~'SQL');
	CREATE TABLE t (id int PRIMARY KEY, code int);
	INSERT INTO t SELECT n, CASE n WHEN 30000 THEN 17 ELSE n END FROM generate_series(1, 30000) n;
	SQL
$flow->add_table('public.t', key => '{code}')->start;
$flow->fails_with(qr/[(]code[)]=[(]17[)]/, 'a key that repeats is named');
$flow->finish;
done_testing();
