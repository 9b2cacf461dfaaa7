# compare, watermark and change_table on a PostgreSQL source.
use v5.36;
use Replication::Test;
use Replication::Test::Wrapper qw(agrees);
use Test::More;

my ($source_server, $target_server) = start_servers(
	source => 'log_statement = all',
	target => "replication.poll_interval = 100ms\nreplication.comparison_interval = 1h");
my $TABLE = <<~'SQL';
	CREATE TABLE t (id int PRIMARY KEY, v text, stamp bigint);
	INSERT INTO t SELECT g, 'v' || g, g FROM generate_series(1, 100) g;
	SQL
my $CHANGES = q{UPDATE t SET v = 'new' WHERE id < 4; DELETE FROM t WHERE id = 9; INSERT INTO t VALUES (101)};
my @SAME = ([ 'TABLE t', 'TABLE t' ]);

sub reader_flow ($name, $grants, %options)
{
	my $source = $source_server->new_database($name);
	$source->sql("$TABLE CREATE ROLE $name LOGIN; $grants; GRANT SELECT ON ALL TABLES IN SCHEMA public TO $name");
	return new_flow($name, source => $source, user => $name, %options);
}

sub only_select ()
{
	my $flow = reader_flow('reader', '')->add_schema('public')->start->sync;
	$flow->is($flow->status('state, capture'), 'replicating|compare', 'a role that may only read gets compare');
	$flow->source->sql($CHANGES);
	$flow->converges('which follows changes');
	$flow->is($flow->status('inserts, updates, deletes', 'table_status'), '1|3|1', 'and counts them');
	$flow->source->sql('ALTER TABLE t ADD n int DEFAULT 7');
	$flow->converges('and DDL');

	my $deltas = new_flow('deltas', source => $flow->source, user => 'reader', load_type => 'delta_only');
	$deltas->add_table('t')->refuses('start_flow', {}, qr/needs log or trigger/, 'but no delta_only');
	return $flow->finish;
}

sub views ()
{
	my $flow = new_flow('views');
	$flow->source->sql("$TABLE CREATE VIEW v AS SELECT id, upper(v) FROM t; CREATE MATERIALIZED VIEW m AS TABLE t");
	$flow->add_table($_, key => '{id}') for qw(v m);
	$flow->start->sync->source->sql("$CHANGES; REFRESH MATERIALIZED VIEW m");
	$flow->converges('views and materialized views', map { [ ("TABLE $_") x 2 ] } qw(v m));
	agrees($flow, '100 100', 'verify is clean');
	my $logged = new_flow('logged', source => $flow->source, capture => 'log');
	$logged->refuses('add_table', { source_table => 'v' }, qr/changes of view.*'compare'/s, 'the log has no views');
	return $flow->finish;
}

sub own_foreign_table ()
{
	my $flow = new_flow('own', capture => 'compare');
	$flow->source->sql($TABLE);
	$flow->target->sql(q{CREATE FOREIGN TABLE f (id int, v text) SERVER own OPTIONS (table_name 't')});
	$flow->add_table('f', target_table => 'public.t', key => '{id}')->start->sync->source->sql($CHANGES);
	$flow->converges('a foreign table of the user', [ 'SELECT id, v FROM t', 'TABLE t' ]);
	return $flow->finish;
}

sub watermark ()
{
	my $flow = new_flow('marked', capture => 'watermark');
	my ($source, $target) = ($flow->source, $flow->target);
	$source->sql($TABLE);
	$flow->refuses('add_table', { source_table => 't', watermark => 'stamp' }, qr/has no key/, 'it needs a key');
	$flow->refuses('add_table', { source_table => 't', key => '{id}', watermark => 'x' }, qr/"x" does not exist/,
		'and its column');
	$flow->add_table('t', key => '{id}', watermark => 'stamp', filter => q{v <> 'out'})->start->sync;

	my $late = $source->session(q{BEGIN; INSERT INTO t VALUES (101, 'late', 101)});
	$source->sql(<<~'SQL');
		DELETE FROM t WHERE id = 1;
		UPDATE t SET v = 'out', stamp = 102 WHERE id = 2;
		INSERT INTO t VALUES (102, 'tie', 100), (103, 'early', 103);
		SQL
	$target->wait_for('SELECT sum(id) FROM t WHERE id NOT BETWEEN 3 AND 100', 1 + 102 + 103);
	$late->query_safe('COMMIT');
	$late->quit;
	$target->wait_for('SELECT v FROM t WHERE id = 101', 'late');
	$flow->is($flow->status('inserts, updates, deletes', 'table_status'),
		'3|0|1', 'polls find ties, late commits and rows that leave the filter');
	$flow->like($source_server->log_text, qr/FROM public\.t WHERE \(\(stamp >= 100/, 'the source gets the condition');
	agrees($flow, 101, 'a caller who waits gets deletes too');

	$target_server->configure('replication.comparison_interval' => '100ms', 'replication.poll_overlap' => '100ms');
	$flow->sync->source->sql(q{DELETE FROM t WHERE id = 3; ALTER TABLE t ADD n int});
	$target->wait_for('SELECT count(*) FROM t WHERE id = 3', 0);
	pass('and so does a periodic comparison');
	$flow->wait_until('the floor to rise', sub { $source_server->log_text =~ /stamp >= 103/ });
	$target_server->configure('replication.comparison_interval' => '1h', 'replication.poll_overlap' => undef);
	$flow->converges('a new remote column is imported', [ q{SELECT * FROM t WHERE v <> 'out'}, 'TABLE t' ]);

	$source->sql('ALTER TABLE t RENAME stamp TO version');
	$flow->fails_with(qr/watermark column "stamp" does not exist/, 'the watermark is renamed');
	$flow->call('alter_table', source_table => 't', watermark => 'version');
	$flow->converges('and named anew', [ (q{SELECT id, version FROM t WHERE v <> 'out'}) x 2 ]);
	$flow->finish;
	return $target->wait_for('SELECT count(*) FROM pg_foreign_table', 0);
}

sub add_logged_table ($flow, $key, %options)
{
	$flow->add_table('t', key => $key, change_table => 't_log', %options);
	$flow->refuses('start_flow', {}, qr/_log does not exist.*CREATE TRIGGER/s, 'the change table must exist');
	return $flow->source->sql(
		$flow->target->sql('SELECT remedy FROM ' . $flow->call_text('check_flow') . q{ WHERE severity = 'error'}));
}

sub change_table ()
{
	my $flow = new_flow('logged_keys', capture => 'change_table', write_mode => 'append');
	my $source = $flow->source;
	$source->sql($TABLE);
	add_logged_table($flow, '{id,stamp}');
	$flow->start->sync;
	$source->sql(<<~'SQL');
		INSERT INTO t SELECT g, 'many', g FROM generate_series(1001, 2200) g;
		UPDATE t SET v = 'new' WHERE id < 4;
		UPDATE t SET v = v WHERE id = 4;
		UPDATE t SET stamp = 0 WHERE id = 5;
		DELETE FROM t WHERE id = 9;
		SQL
	$flow->sync->is(
		$flow->target->sql(q{SELECT change_type, count(*) FROM t GROUP BY 1 ORDER BY 1}),
		"D|2\nI|1201\nL|100\nU|3", 'a write mode gets real changes');
	$flow->is($source->sql('SELECT count(*) FROM t_log'), 0, 'the entries are removed');
	agrees($flow, 1299, 'verify is clean');

	my $other = new_flow('other_log', source => $source, capture => 'change_table');
	add_logged_table($other, '{id}', change_table => 'other_log');
	$other->start->converges('another flow gets a change table of its own', @SAME);
	$other->drop;

	$flow->add_table('t_log', key => '{change_id}', change_table => 'public.t_log');
	$flow->like($flow->result('check_flow'), qr/^warning.*named twice/m, 'a shared change table is pointed out');
	return $flow->drop;
}

sub wider_type ($capture)
{
	my $flow = new_flow('wider', capture => $capture, write_mode => 'append');
	$flow->source->sql("$TABLE ALTER TABLE t ADD price numeric(6, 2)");
	$capture eq 'watermark' ? $flow->add_table('t', key => '{id}', watermark => 'stamp') : add_logged_table($flow, '{id}');
	$flow->start->sync->source->sql('ALTER TABLE t ALTER price TYPE numeric; INSERT INTO t VALUES (101, NULL, 101, 1.2345)');
	$flow->target->wait_for('SELECT count(*) > 0 FROM t WHERE id = 101');
	$flow->is($flow->target->sql('SELECT price FROM t WHERE id = 101'), '1.2345', 'a poll does not round to a former type');
	return $flow->drop;
}

sub read_only_change_table ()
{
	my $flow = reader_flow('guest', '', capture => 'change_table');
	my ($source, $target) = ($flow->source, $flow->target);
	add_logged_table($flow, '{id}');
	$source->sql('GRANT SELECT ON t_log TO guest');
	$flow->start->sync->source->sql($CHANGES);
	$flow->wait_until('the refusal', sub { $flow->events('change table') =~ /entries stay.*permission denied/ });

	my $late = $source->session(q{BEGIN; INSERT INTO t VALUES (201, 'late')});
	$source->sql(q{INSERT INTO t VALUES (202, 'early')});
	$target->wait_for('SELECT v FROM t WHERE id = 202', 'early');
	$late->query_safe('COMMIT');
	$late->quit;
	$target->wait_for('SELECT v FROM t WHERE id = 201', 'late');
	$flow->is($flow->differences(@SAME), '', 'a read-only change table is followed, late commits included');
	$flow->like($source_server->log_text, qr/FROM public\.t_log WHERE \(\(change_id >= /, 'from a position');
	return $flow->drop;
}

sub bad_changes ()
{
	my $flow = new_flow('rejecting', capture => 'change_table', on_error => 'quarantine', origin => 'EU');
	$flow->source->sql($TABLE);
	add_logged_table($flow, '{id}', projection => 'id, 100 / stamp AS share');
	$flow->start->sync->source->sql('UPDATE t SET stamp = stamp - 1');
	$flow->sync->is($flow->status('key', 'rejects'), '(id)=(1)', 'a bad row among the changes is set aside');
	$flow->source->sql('UPDATE t SET stamp = 1 WHERE id = 1; DELETE FROM t WHERE id = 2');
	$flow->converges('until it is mended', [ q{SELECT id, 100 / stamp, 'EU' FROM t}, 'TABLE t' ]);
	$flow->is($flow->status('count(*)', 'rejects'), 0, 'which removes its reject');
	return $flow->drop;
}

sub change_of_capture ()
{
	my $flow = new_flow('switched', capture => 'compare');
	$flow->source->sql($TABLE);
	$flow->add_table('t', key => '{id}')->start->sync;
	for my $capture (qw(watermark log))
	{
		$flow->source->sql("UPDATE t SET v = '$capture' WHERE id = 1");
		$flow->call('alter_flow', capture => $capture)->converges("a running flow changes to $capture");
	}
	return $flow->finish;
}

only_select();
views();
own_foreign_table();
watermark();
change_table();
wider_type($_) for qw(watermark change_table);
read_only_change_table();
bad_changes();
change_of_capture();
done_testing();
