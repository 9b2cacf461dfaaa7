# partition_by, max_load_rate, load_workers and source_encoding.
use v5.36;
use Replication::Test;
use Test::More;

my ($source_server) = start_servers();

my %SCHEMES = (
	by_month => [ q{RANGE (day, '1 month')}, 4, 5 ],
	by_number => [ 'RANGE (id, 50)', 3, 4 ],
	by_list => [ 'LIST (region)', 3, 5 ],
	by_hash => [ 'HASH (id, 4)', 4, 4 ]
);

sub has_partitions ($flow, $step, $when)
{
	$flow->converges($when, map { [ "TABLE $_", "SELECT id, day, region FROM $_" ] } keys %SCHEMES);
	$flow->is(
		$flow->target->sql("SELECT count(*) FROM pg_partition_tree('$_') WHERE isleaf"),
		$SCHEMES{$_}[$step],
		"$_ has its partitions $when"
	)for sort keys %SCHEMES;
	return;
}

sub test_partitions ($capture)
{
	my $flow = new_flow('partitions', capture => $capture);
	$flow->source->sql(<<~"SQL") for keys %SCHEMES;
		CREATE TABLE $_ (id int PRIMARY KEY, day date, region text);
		INSERT INTO $_ SELECT n, date '2024-01-01' + n, 'r' || n % 3 FROM generate_series(1, 100) n;
		SQL
	$flow->refuses('add_table', { source_table => 'by_list', partition_by => $_ }, qr/partition/, "refuses $_")
	  for 'LIST (nothing)', 'SIDEWAYS (id)';
	$flow->add_table($_, partition_by => $SCHEMES{$_}[0]) for keys %SCHEMES;
	has_partitions($flow->start, 1, 'after the load');

	$flow->source->sql(<<~"SQL") for keys %SCHEMES;
		INSERT INTO $_ VALUES (-7, '1999-12-31', 'it''s');
		UPDATE $_ SET day = '1999-12-01', region = NULL WHERE id = 5; UPDATE $_ SET id = -8 WHERE id = 6;
		DELETE FROM $_ WHERE id = 7;
		SQL
	has_partitions($flow, 2, 'after rows come and move');
	return $flow->finish;
}

# Each row names the process that loaded it.  They wait at their first rows until all have come.
sub test_pace ($capture, $workers)
{
	my $flow = new_flow('paced', capture => $capture, max_load_rate => 2000, load_workers => $workers);
	my $target = $flow->target;
	$flow->source->sql(q{CREATE TABLE t AS SELECT n, repeat('x', 200) FROM generate_series(1, 6000) n; ANALYZE});
	$target->sql(<<~'SQL');
		CREATE FUNCTION loader() RETURNS int LANGUAGE sql AS 'SELECT pg_backend_pid() FROM pg_advisory_xact_lock_shared(1)'
		SQL
	$flow->add_table('t', projection => '*, public.loader() AS loader');
	my $gate = $target->session('SELECT pg_advisory_lock(1)');
	$flow->start->target->wait_for("SELECT count(*) >= $workers FROM pg_locks WHERE locktype = 'advisory' AND NOT granted");
	$gate->quit;
	$flow->is($flow->sync->target->sql('SELECT count(DISTINCT loader) FROM t'), $workers, "loads with $workers load_workers");
	$flow->is($flow->status(q{load_duration > '2.5 seconds'}, 'table_status'), 't',
		'at max_load_rate for all together');
	$flow->converges('exactly');
	return $flow->finish;
}

sub legacy_flow ($capture, $label, %options)
{
	my $source = $source_server->new_database('legacy', "ENCODING '$label' TEMPLATE template0");
	$source->sql(
		q{CREATE TABLE t (id int PRIMARY KEY, v text, a text[]); INSERT INTO t VALUES (1, E'\x80\xe9', ARRAY[E'\xfc'])}
	);
	return new_flow('legacy', capture => $capture, source => $source, %options)->add_table('t')->start;
}

sub test_encoding ($capture, $label)
{
	my $flow = legacy_flow($capture, $label, source_encoding => 'WIN1252')->sync;
	my $right = q{SELECT count(*) FROM t WHERE v = U&'\20ac\00e9' AND a = ARRAY[U&'\00fc']};
	$flow->source->sql('INSERT INTO t SELECT 2, v, a FROM t');
	$flow->is($flow->sync->target->sql($right), 2, "WIN1252 in a $label database is converted, loaded or streamed");
	$flow->is($flow->target->sql('SELECT missing + extra + different FROM ' . $flow->call_text('verify')),
		0, 'and verifies');

	$flow->source->sql(q{INSERT INTO t VALUES (3, E'\x81')});
	$flow->fails_with(qr/0x81.*\(id\)=\(3\)/s, 'a byte without a meaning stops the flow');
	$flow->call('alter_flow', on_error => 'quarantine')->resume->sync;
	$flow->is($flow->status('key', 'rejects'), '(id)=(3)', 'or goes into quarantine');
	return $flow->finish;
}

for my $capture (captures())
{
	test_partitions($capture);
	test_pace($capture, $_) for 1, 3;
	test_encoding($capture, $_) for qw(SQL_ASCII LATIN1);

	my $flow = legacy_flow($capture, 'SQL_ASCII');
	$flow->fails_with(qr/invalid byte sequence.*\(id\)=\(1\)/s, 'bytes of an unknown encoding are not guessed at');
	$flow->call('alter_flow', source_encoding => 'WIN1252')->resume->sync;
	$flow->is($flow->target->sql('SELECT ascii(v) FROM t'), 0x20ac, 'until source_encoding names it');
	$flow->finish;
}
done_testing();
