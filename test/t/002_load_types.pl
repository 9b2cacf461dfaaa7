# initial_and_delta, initial_only and delta_only.
use v5.36;
use Replication::Test;
use Test::More;

start_servers();

# Syncs a flow over rows 1 to 3, then changes the source.
sub started_flow ($load_type, $capture)
{
	my $flow = new_flow($load_type, capture => $capture, load_type => $load_type);
	$flow->source->sql(
		q{CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')});
	return $flow->add_table('public.t')->start->sync;
}

sub change_source ($flow)
{
	return $flow->source->sql(
		q{INSERT INTO t VALUES (4, 'd'); UPDATE t SET v = 'B' WHERE id = 2; DELETE FROM t WHERE id = 3});
}

sub target_rows ($flow)
{
	return $flow->target->sql(q{SELECT string_agg(id || v, ' ' ORDER BY id) FROM t});
}

for my $capture (captures())
{
	my $flow = started_flow('initial_and_delta', $capture);
	$flow->is(target_rows($flow), '1a 2b 3c', 'loads');
	change_source($flow);
	$flow->is(target_rows($flow->sync), '1a 2B 4d', 'follows');
	$flow->finish;

	$flow = started_flow('initial_only', $capture)->wait_for_state('completed');
	$flow->is(target_rows($flow), '1a 2b 3c', 'loads');
	$flow->is($flow->leftovers, '', 'holds nothing on the source');
	$flow->wait_until('the workers to exit', sub { !$flow->worker_pids });
	change_source($flow);
	$flow->is(target_rows($flow->sync), '1a 2b 3c', 'does not follow');
	$flow->finish;

	$flow = started_flow('delta_only', $capture);
	$flow->is(target_rows($flow), '', 'does not load');
	change_source($flow);
	$flow->is(target_rows($flow->sync), '2B 4d', 'holds the rows that changed');
	$flow->is($flow->status('state, healthy'), 'replicating|t', 'changes to rows that it never had are no fault');

	$flow->source->sql(<<~'SQL');
		CREATE TABLE wide (id int PRIMARY KEY, n int, v text); ALTER TABLE wide ALTER v SET STORAGE EXTERNAL;
		INSERT INTO wide VALUES (1, 0, repeat('x', 5000));
		SQL
	$flow->add_table('public.wide')->sync->source->sql('UPDATE wide SET n = 1');
	$flow->converges('such a row arrives with its untouched TOAST value', [ ('TABLE wide') x 2 ]);
	$flow->finish;
}
done_testing();
