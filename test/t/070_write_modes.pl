# soft_delete, append and history, their stamps, and on_delete.
use v5.36;
use Replication::Test;
use Test::More;

start_servers(source => 'track_commit_timestamp = on');

my %TABLES = (
	mirrored => [],
	soft => [ write_mode => 'soft_delete' ],
	appended => [ write_mode => 'append' ],
	versioned => [ write_mode => 'history' ],
	archived => [ on_delete => 'ignore' ],
	archived_versions => [ write_mode => 'history', on_delete => 'ignore' ]
);
my %PICTURES = (
	mirrored => q{id || v, ' ' ORDER BY id},
	soft => q{id || v || change_type, ' ' ORDER BY id},
	appended => q{id || v || change_type, ' ' ORDER BY id, change_seq},
	versioned => q{id || v || CASE WHEN valid_to IS NULL THEN '*' ELSE '' END, ' ' ORDER BY id, valid_from}
);
@PICTURES{qw(archived archived_versions)} = @PICTURES{qw(mirrored versioned)};

# Runs SQL on each table, which it calls "t".
sub on_each ($flow, $sql)
{
	return $flow->source->sql(join ";\n", map { $sql =~ s/\bt\b/$_/gr } sort keys %TABLES);
}

sub holds ($flow, $when, %expected)
{
	$flow->sync;
	$flow->is($flow->target->sql("SELECT string_agg($PICTURES{$_}) FROM $_"), $expected{$_}, "$_ $when")
	  for sort keys %expected;
	return;
}

sub started_flow ($capture)
{
	my $flow = new_flow('modes', capture => $capture);
	on_each($flow, q{CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')});
	$flow->add_table("public.$_", $TABLES{$_}->@*) for sort keys %TABLES;
	return $flow->start->sync;
}

# The changes are a backlog, so that one window holds them all.
sub test_changes ($flow)
{
	holds($flow, 'after the load', soft => '1aL 2bL 3cL', appended => '1aL 2bL 3cL', versioned => '1a* 2b* 3c*');
	on_each($flow->pause, <<~'SQL');
		UPDATE t SET v = 'd' WHERE id = 1; UPDATE t SET v = 'a' WHERE id = 1;
		DELETE FROM t WHERE id = 2;
		DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (3, 'e');
		INSERT INTO t VALUES (4, 'f'); DELETE FROM t WHERE id = 4;
		BEGIN; INSERT INTO t VALUES (5, 'x'); UPDATE t SET v = 'g' WHERE id = 5; COMMIT
		SQL
	holds(
		$flow->resume, 'after changes',
		mirrored => '1a 3e 5g',
		soft => '1aU 2bD 3eI 4fD 5gI',
		appended => '1aL 1dU 1aU 2bL 2bD 3cL 3cD 3eI 4fI 4fD 5gI',
		versioned => '1a 1d 1a* 2b 3c 3e* 4f 5g*',
		archived => '1a 2b 3e 4f 5g',
		archived_versions => '1a 1d 1a* 2b* 3c 3e* 4f* 5g*'
	);
	return;
}

sub test_reload ($flow)
{
	my $reader = $flow->target->session('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	on_each($flow, q{BEGIN; TRUNCATE t; INSERT INTO t VALUES (1, 'a'), (3, 'h'), (6, 'i'); COMMIT});
	holds(
		$flow, 'after a truncate and reload',
		mirrored => '1a 3h 6i',
		soft => '1aU 2bD 3hU 4fD 5gD 6iI',
		appended => '1aL 1dU 1aU 2bL 2bD 3cL 3cD 3eI 3hU 4fI 4fD 5gI 5gD 6iI',
		versioned => '1a 1d 1a* 2b 3c 3e 3h* 4f 5g 6i*',
		archived => '1a 2b 3h 4f 5g 6i',
		archived_versions => '1a 1d 1a* 2b* 3c 3e 3h* 4f* 5g* 6i*'
	);
	$flow->is($reader->query_safe("SELECT string_agg($PICTURES{mirrored}) FROM mirrored"),
		'1a 3e 5g', 'an older snapshot keeps its rows');
	$reader->quit;
	return;
}

sub test_key_change ($flow)
{
	on_each($flow, 'UPDATE t SET id = 2 WHERE id = 6');
	holds(
		$flow, 'after a row takes a deleted key',
		soft => '1aU 2iI 3hU 4fD 5gD 6iD',
		versioned => '1a 1d 1a* 2b 2i* 3c 3e 3h* 4f 5g 6i',
		archived => '1a 2i 3h 4f 5g 6i'
	);
	$flow->is($flow->target->sql('SELECT sum(missing + extra + different) FROM ' . $flow->call_text('verify')),
		0, 'verify finds nothing in any mode');
	return;
}

# The change is made well before it commits, and applied well after.
sub test_stamps ($flow, $capture)
{
	my ($before, $after) = split /\n/, $flow->pause->source->sql(<<~'SQL');
		BEGIN; SELECT clock_timestamp();
		UPDATE soft SET v = 's' WHERE id = 1; UPDATE appended SET v = 's' WHERE id = 1;
		UPDATE versioned SET v = 's' WHERE id = 1;
		SELECT clock_timestamp(); COMMIT
		SQL
	$before = $after = $flow->source->sql('SELECT pg_xact_commit_timestamp(xmin) FROM soft WHERE id = 1')
	  if $capture eq 'log';
	$flow->is($flow->resume->sync->target->sql(<<~"SQL"), 4, 'rows carry the time of the source');
		SELECT count(*) FROM (SELECT change_date FROM soft UNION ALL SELECT change_date FROM appended
			UNION ALL SELECT unnest(ARRAY[valid_from, valid_to]) FROM versioned) s (stamp)
		WHERE stamp BETWEEN '$before' AND '$after'
		SQL
	return;
}

sub test_sequence ($flow)
{
	$flow->pause->source->sql(join ';', map { "INSERT INTO @{[ $_ % 2 ? 'soft' : 'appended' ]} VALUES ($_)" } 11 .. 16);
	$flow->is($flow->resume->sync->target->sql(<<~'SQL'), '11 12 13 14 15 16', 'change_seq follows the commits');
		SELECT string_agg(id::text, ' ' ORDER BY change_seq) FROM (TABLE soft UNION ALL TABLE appended) s WHERE id > 10
		SQL
	return;
}

sub test_keyless ($flow)
{
	$flow->source->sql('CREATE TABLE bag (n int); INSERT INTO bag VALUES (1), (1)');
	$flow->refuses('add_table', { source_table => 'bag', write_mode => $_ }, qr/has no key/, "$_ needs a key")
	  for qw(history soft_delete);
	$flow->add_table('public.bag', write_mode => 'append')->sync;
	$flow->source->sql('UPDATE bag SET n = 2 WHERE ctid = (SELECT min(ctid) FROM bag)');
	$flow->is($flow->sync->target->sql(q{SELECT string_agg(n || change_type, ' ' ORDER BY change_seq) FROM bag}),
		'1L 1L 1D 2I', 'without a key, an update is a delete and an insert');
	return;
}

sub test_new_mode ($flow)
{
	$flow->source->sql('CREATE TABLE late (id int PRIMARY KEY, n int); INSERT INTO late VALUES (1, 1)');
	$flow->add_table('public.late', write_mode => 'mirror')->sync;
	my %history = (source_table => 'late', write_mode => 'history');
	$flow->refuses('alter_table', \%history, qr/allows only one version/, 'a mirror cannot hold a history');
	$flow->refuses('alter_table', { %history, write_mode => 'append' }, qr/new target_table/, 'nor changes');
	$flow->call('alter_table', %history, target_table => 'late_versions')->sync->source->sql('UPDATE late SET n = 2');
	$flow->is($flow->sync->target->sql('SELECT count(*) FROM late_versions'), 2, 'a new target can');
	return;
}

sub test_new_key ($flow)
{
	$flow->source->sql('CREATE TABLE coded (code text PRIMARY KEY); INSERT INTO coded VALUES (1), (2)');
	$flow->add_table('public.coded', write_mode => 'soft_delete')->sync;
	$flow->source->sql('ALTER TABLE coded DROP CONSTRAINT coded_pkey, ADD id serial PRIMARY KEY');
	$flow->fails_with(qr/contains null values/, 'kept rows that lack a new key stop the flow');
	$flow->like($flow->status('remedy'), qr/kept rows from before/, 'and the remedy names them');
	$flow->target->sql(q{DELETE FROM coded WHERE id IS NULL});
	$flow->resume->converges('it goes on without them', [ ('SELECT id, code FROM coded') x 2 ]);
	return;
}

for my $capture (captures())
{
	my $flow = started_flow($capture);
	test_changes($flow);
	test_reload($flow);
	test_key_change($flow);
	test_stamps($flow, $capture);
	test_sequence($flow) if $capture eq 'log';
	test_keyless($flow);
	test_new_mode($flow);
	test_new_key($flow);
	$flow->finish;
}
done_testing();
