# The launcher runs the flows of every database, with no call to wake it.
use v5.36;
use Replication::Test;
use Test::More;

my ($source_server, $target_server) = start_servers();
my $admin = $target_server->database('postgres');
my $round = 0;

sub running_flow ($name, %options)
{
	my $flow = new_flow($name, %options);
	$flow->source->sql('CREATE TABLE t (n int)');
	return $flow->add_table('public.t', target_table => "public.$name")->start->sync;
}

# Does not call wait_for_sync, which would wake the flow.
sub all_follow ($when, @flows)
{
	$round++;
	$_->source->sql("INSERT INTO t VALUES ($round)") for @flows;
	for my $flow (@flows)
	{
		my $table = $flow->name;
		$flow->wait_until('the new row', sub { $flow->target->sql("SELECT count(*) FROM $table WHERE n = $round") });
		$flow->is($flow->differences([ 'TABLE t', "TABLE $table" ]), '', "runs $when");
	}
	return;
}

for my $capture (captures())
{
	my @flows = map { running_flow($_, capture => $capture) } qw(east west);
	push @flows, running_flow('beside', capture => $capture, target => $flows[0]->target);
	my $paused = running_flow('resting', capture => $capture)->pause;
	all_follow('from its start', @flows);

	$target_server->restart;
	all_follow('after a restart', @flows);
	$target_server->crash_and_restart;
	all_follow('after a crash', @flows);
	$paused->is($paused->status('state'), 'paused', 'stays paused through both');

	my $ended =
	  $admin->sql(q{SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE backend_type ~ '^replication'});
	cmp_ok($ended, '>', scalar @flows, 'the launcher and the workers were terminated');
	all_follow('after the launcher and workers are terminated', @flows);

	like(
		$admin->error('DROP DATABASE ' . $_->target->name),
		qr/still holds objects on its source.*drop_flow.*FORCE/s,
		'a database is not dropped under a flow') for $flows[0], $paused;
	my $forced = splice @flows, 1, 1;
	my $removal = $forced->status(q{string_agg(removal_sql, ';')}, 'source_objects');
	is($admin->error('DROP DATABASE ' . $forced->target->name . ' WITH (FORCE)'), '', 'unless by force');
	$forced->source->wait_for('SELECT count(*) FROM pg_replication_slots WHERE active AND database = current_database()', 0);
	$forced->source->sql($removal);

	$_->finish for @flows, $paused;
	$paused->wait_until('the workers to exit', sub { !$paused->worker_pids });
	my $name = $paused->target->name;
	is($admin->error("CREATE DATABASE ${name}_copy TEMPLATE $name"), '', 'a database without flows can be a template');
	is($admin->error("DROP DATABASE $name"), '', 'and can be dropped');
}

# One slot is the launcher's, so the flow has a single one for its load and its stream.
$target_server->append_conf('postgresql.conf', "max_worker_processes = 2\nmax_logical_replication_workers = 0");
$target_server->restart;
for my $capture (captures())
{
	my $flow = new_flow('cramped', capture => $capture);
	$flow->source->sql('CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 1000)');
	$flow->add_table('public.t')->start->converges('loads with a single worker slot');
	$flow->finish;
}
done_testing();
