# Orders of events that other tests came upon by chance, each brought about on purpose.
use v5.36;
use Replication::Test;
use Test::More;

start_servers();

sub wait_for_job ($flow, $count)
{
	return $flow->target->wait_for(<<~"SQL");
		SELECT count(*) = $count FROM pg_stat_activity
		WHERE datname = current_database() AND backend_type = 'replication load'
		SQL
}

# A job that releases capture looks at every table, also at one whose target is about to be altered.
sub job_meets_new_projection ($capture)
{
	my $flow = new_flow('bystander', capture => $capture);
	$flow->source->sql(
		'CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1)');
	$flow->add_schema('public')->start->sync;
	wait_for_job($flow, 0);

	my $operator = $flow->target->session('BEGIN; SELECT '
		  . $flow->call_text('alter_table', source_table => 'public.b', projection => 'id, -id AS minus'));
	my $reader = $flow->target->session('BEGIN; TABLE b');

	# The lock keeps new connections waiting, and so the job that the DDL causes.
	my $door = $flow->source->session('ALTER TABLE a ADD n int DEFAULT 1; BEGIN; LOCK pg_db_role_setting');
	wait_for_job($flow, 1);
	$operator->query_safe('COMMIT');
	$door->query_safe('COMMIT');
	wait_for_job($flow, 0);
	$_->quit for $reader, $operator, $door;

	$flow->converges('a job gets past a table that is being reshaped', [ 'SELECT id, -id FROM b', 'TABLE b' ]);
	return $flow->finish;
}

sub verify_meets_idle_source ($capture)
{
	my $flow = new_flow('idle', capture => $capture);
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)');
	$flow->add_schema('public')->start->sync;
	$flow->is($flow->target->sql('SELECT * FROM ' . $flow->call_text('verify')),
		'public.t|1|0|0|0', 'verify needs no write on the source to go on');
	return $flow->finish;
}

sub verify_meets_paused_table ($capture)
{
	my $flow = new_flow('behind', capture => $capture);
	$flow->source->sql('CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)');
	$flow->add_schema('public')->start->sync->call('pause_table', source_table => 'public.b');
	$flow->source->sql('DROP TABLE b');
	$flow->is($flow->target->sql('SELECT * FROM ' . $flow->call_text('verify')),
		'public.a|0|0|0|0', 'verify leaves out a paused table, whose drop is not followed yet');
	return $flow->finish;
}

# The worker is held between two windows while the definition changes and a caller begins to wait.
sub wait_meets_former_definition ($capture)
{
	my $flow = new_flow('former', capture => $capture);
	my $target = $flow->target;
	my $is_blocked = sub ($table) { "SELECT count(*) = 1 FROM pg_locks WHERE relation = '$table'::regclass AND NOT granted" };
	my $is_waiting = q{SELECT count(*) = 1 FROM pg_stat_activity WHERE query ~ '^CALL' AND state = 'active'};
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY)');
	$flow->add_schema('public')->start->sync->call('pause_table', source_table => 'public.t');
	$flow->source->sql('INSERT INTO t VALUES (1)');
	$flow->sync;

	my ($door, $reader, $waiter) =
	  map { $target->session($_) } 'BEGIN; LOCK replication.fed_columns', 'BEGIN; LOCK t IN SHARE MODE', 'SELECT';
	$target->sql('CREATE SCHEMA news');
	$target->wait_for($is_blocked->('replication.fed_columns'));
	$flow->call('resume_table', source_table => 'public.t');
	$waiter->query_until(qr/calling/, "\\echo calling\n" . $flow->sync_text . ";\n");
	$target->wait_for("$is_waiting AND wait_event = 'Extension'");
	$door->quit;
	$target->wait_for($is_blocked->('t'));
	$flow->is($target->sql($is_waiting), 't', 'wait_for_sync waits for a table that was resumed just before');
	$_->quit for $reader, $waiter;
	$flow->converges('which then has its row');
	return $flow->finish;
}

# A new slot waits for two generations of transactions, and decodes what commits during the second.
sub slot_meets_ddl ()
{
	my $flow = new_flow('newborn', capture => 'log');
	my $source = $flow->source;
	my $await_slot = sub ($session)
	{
		my $pid = $session->query_safe('SELECT pg_backend_pid()');
		$source->wait_for(
			"SELECT count(*) > 0 FROM pg_replication_slots WHERE $pid = ANY (pg_blocking_pids(active_pid))");
	};
	$source->sql('CREATE TABLE t (id int PRIMARY KEY)');
	my $first = $source->session('BEGIN; INSERT INTO t VALUES (1)');
	$flow->add_schema('public')->start;
	$await_slot->($first);
	my $second = $source->session('BEGIN; INSERT INTO t VALUES (2)');
	$first->query_safe('COMMIT');
	$await_slot->($second);
	$source->sql(q{CREATE TYPE mood AS ENUM ('fine')});
	$second->query_safe('COMMIT');
	$_->quit for $first, $second;
	$flow->converges('DDL may commit while the slot is created');
	return $flow->finish;
}

for my $capture (captures())
{
	$_->($capture) for \&job_meets_new_projection, \&verify_meets_idle_source, \&verify_meets_paused_table,
	  \&wait_meets_former_definition;
}
slot_meets_ddl();
done_testing();
