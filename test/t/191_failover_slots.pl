# From 17 on, a flow goes on with a promoted standby that has kept its slot, and reads nothing again.
# Needs: postgresql-17 postgresql-18
use v5.36;
use Replication::Test;
use Test::More;

my ($round, $primary) = 0;

sub change ($flow)
{
	$round++;
	$flow->source->sql("INSERT INTO keyless VALUES ($round); UPDATE keyed SET v = 'round $round' WHERE id % 10 = 0");
	return $flow;
}

sub running_flow ($name)
{
	my $source = $primary->new_database($name);
	my $owner = $primary->new_owner($source, 'REPLICATION');
	my $flow = new_flow($name, source => $source->as($owner), user => $owner, capture => 'log');
	$flow->source->sql(<<~'SQL');
		CREATE TABLE keyed (id int PRIMARY KEY, v text);
		CREATE TABLE keyless (n int);
		INSERT INTO keyed SELECT generate_series(1, 100);
		SQL
	return $flow->add_schema('public')->start->sync;
}

# A standby can keep a slot only once that has moved past what the standby has already cleaned up.
sub standby_with_slot ($flow, $name)
{
	$primary->database('postgres')->sql("SELECT pg_create_physical_replication_slot('$name', true)");
	my $standby = $primary->copy($name, has_streaming => 1);
	$primary->wait_for_catchup($standby);
	$standby->configure(
		primary_conninfo => 'host=' . $primary->host . ' port=' . $primary->port . ' dbname=postgres user=postgres',
		primary_slot_name => $name,
		hot_standby_feedback => 'on',
		sync_replication_slots => 'on');
	my $copy = $standby->database('postgres');
	$flow->wait_until(
		'the standby to keep the slot',
		sub {
			$primary->database('postgres')->sql('SELECT pg_log_standby_snapshot()');
			$flow->sync;
			$copy->sql('SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary');
		});
	return $standby;
}

sub point_at ($flow, $server)
{
	$flow->target->sql(sprintf q{ALTER SERVER %s OPTIONS (SET port '%d')}, $flow->name, $server->port);
	return $flow->with(source => $server->database($flow->source->name));
}

sub rereadings ($flow)
{
	return $flow->status(q{count(*) FILTER (WHERE event IN ('gap', 'reconcile', 'adopted'))}, 'events');
}

sub standby_has_all ($major)
{
	my $flow = running_flow("kept_$major");
	my $standby = standby_with_slot($flow, "successor$major");
	$primary->configure(synchronized_standby_slots => "successor$major");
	change($flow)->sync->pause;
	change($flow);
	$primary->wait_for_catchup($standby);
	$primary->stop('immediate');

	$flow = point_at($flow, $standby)->resume->wait_for_state('retrying');
	$standby->promote;
	$primary = $standby;
	$primary->configure(primary_slot_name => undef, sync_replication_slots => undef);
	change($flow)->converges('the flow goes on by itself, with the changes from before and after');
	$flow->like($flow->events('failover'), qr/promoted standby/, 'an event says so');
	$flow->pause->resume;
	change($flow)->converges('it knows the new source from then on');
	$flow->is(rereadings($flow), 0, 'nothing is read again');
	return $flow->finish;
}

sub standby_is_behind ($major)
{
	my $flow = running_flow("behind_$major");
	my $standby = standby_with_slot($flow, "laggard$major");
	$standby->promote;
	change($flow)->sync;
	$primary->stop('immediate');

	$standby->database('postgres')->sql('SELECT pg_switch_wal(); CREATE TABLE busy (); SELECT pg_switch_wal()');
	$flow = point_at($flow, $standby);
	$flow->fails_with(qr/is not the source/, 'a standby that lacks what was applied holds the flow, slot or not');
	$flow->call('resume_flow', adopt => 'true')->converges('once adopted, the target equals it');
	$flow->finish;
	return $standby->stop;
}

($primary) = start_servers(source_major => 17);
standby_has_all(17);
standby_is_behind(17);
$primary = start_source(18);
standby_has_all(18);
done_testing();
