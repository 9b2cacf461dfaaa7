# Orders of events that other tests came upon by chance, each brought about on purpose.
use v5.36;
use Replication::Test;
use Test::More;

start_servers(target => 'replication.poll_interval = 100ms');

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

sub begin_call ($session, $call)
{
	return $session->query_until(qr/calling/, "\\echo calling\nSELECT $call;\n");
}

sub deadlocks ($flow)
{
	return scalar(() = $flow->target->server->log_text =~ /deadlock detected/g);
}

sub two_tables ($name)
{
	my $flow = new_flow($name, capture => 'log');
	$flow->source->sql("CREATE TABLE $_ (id int PRIMARY KEY); INSERT INTO $_ VALUES (1)") for qw(a b);
	return $flow->add_schema('public')->start->sync;
}

# The worker has counted the changes of one table, and waits to write the other.
sub forced_drop_meets_window ()
{
	my $flow = two_tables('forced');
	my ($target, $before) = ($flow->target, deadlocks($flow));
	my $drop = $flow->call_text('drop_flow', force => 'true');
	$flow->source->sql('INSERT INTO a VALUES (2)');
	$target->sql("BEGIN; SELECT $drop; ROLLBACK");
	$flow->converges('a flow goes on after a forced drop that is rolled back');

	my $removal = $flow->status(q{string_agg(removal_sql, ';')}, 'source_objects');
	my $holder = $target->session('BEGIN; SELECT FROM b FOR UPDATE');
	$flow->source->sql('BEGIN; INSERT INTO a VALUES (3); DELETE FROM b; COMMIT');
	$flow->wait_for_blocker;
	$flow->is($target->error("SET lock_timeout = '2s'; SELECT $drop"), '', 'a forced drop waits for no lock of the worker');
	$holder->quit;
	$flow->wait_until('the worker to leave', sub { !$flow->worker_pids });
	$flow->is(deadlocks($flow), $before, 'nor deadlocks with it');
	$flow->is($target->sql(join ' UNION ALL ', map { "SELECT '$_' FROM replication.$_" }
		  qw(flow_states table_states table_counts throughput_log)), '', 'and leaves no state');
	$flow->source->wait_for('SELECT count(*) FROM pg_replication_slots WHERE active', 0);
	return $flow->source->sql($removal);
}

# The worker stores the new names of "a" and "b", which a transaction changes in the other order.
sub calls_meet_renames ()
{
	my $flow = two_tables('renamed');
	my $before = deadlocks($flow);
	my $operator = $flow->target->session('BEGIN; SELECT ' . $flow->call_text('pause_table', source_table => 'b'));
	$flow->source->sql('BEGIN; ALTER TABLE a RENAME TO a2; ALTER TABLE b RENAME TO b2; COMMIT');
	$flow->wait_for_state('retrying');
	$flow->like($flow->status('last_error'), qr/another transaction is changing the flow/, 'the worker gives way');
	$operator->query_safe('SELECT ' . $flow->call_text($_->[0], source_table => $_->[1]))
	  for [ pause_table => 'a' ], [ resume_table => 'a' ], [ resume_table => 'b' ];
	$operator->query_safe('COMMIT');
	$operator->quit;
	$flow->converges('and follows the DDL after the commit');
	$flow->is(deadlocks($flow), $before, 'without a deadlock');
	return $flow->finish;
}

# Both have looked at the target, and the call is the second to ask for the lock that alters it.
sub rehearsal_meets_ddl ()
{
	my $flow = two_tables('rehearsed');
	my $target = $flow->target;
	my $door = $target->session(<<~'SQL');
		CREATE FUNCTION knock() RETURNS event_trigger LANGUAGE plpgsql AS
			$$ BEGIN PERFORM pg_advisory_xact_lock(1) WHERE current_query() ~ 'alter_table'; END $$;
		CREATE EVENT TRIGGER knock ON ddl_command_start EXECUTE FUNCTION knock();
		SELECT pg_advisory_lock(1);
		SQL
	my $operator = $target->session;
	begin_call($operator, $flow->call_text('alter_table', source_table => 'a', projection => 'id, -id AS minus'));
	$target->wait_for(q{SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted}, 1);
	$flow->source->sql('ALTER TABLE a ADD n int; INSERT INTO a VALUES (2)');
	$flow->wait_for_blocker;
	$_->quit for $door, $operator;
	$flow->converges('alter_table gets past a worker that alters the same target',
		[ 'SELECT id, -id FROM a', q{SELECT id, (to_jsonb(a) ->> 'minus')::int FROM a} ]);
	return $flow->finish;
}

# PL/pgSQL keeps what a call in a simple expression has kept, until the transaction ends.
sub calls_share_a_connection ()
{
	my $flow = new_flow('shared');
	my ($source, $target) = ($flow->source, $flow->target);
	my $ours = q{FROM pg_stat_activity WHERE datname = current_database() AND application_name ~ '^replication'};
	$source->sql(join '', map { "CREATE TABLE $_ (id int PRIMARY KEY);" } 'a' .. 'f');
	my $session = $target->session(<<~'SQL');
		CREATE FUNCTION add(name text) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
			RETURN 'added' || replication.add_table('shared', name)::text;
		END $$;
		CREATE FUNCTION try(name text) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
			RETURN add(name);
		EXCEPTION WHEN OTHERS THEN RETURN SQLERRM;
		END $$;
		SQL
	my $first = sub ($table) { $session->query_safe("BEGIN; SELECT try('$table')") };
	my $then = sub ($table, $change = 'SELECT') {
		$session->query_safe($change);
		my $outcome = $session->query_safe("SELECT try('$table')");
		$session->query_safe('ROLLBACK');
		return $outcome;
	};

	$first->('a');
	$source->sql('CREATE TABLE later (id int PRIMARY KEY)');
	$flow->is($then->('later'), 'added', 'a later call sees a new table');
	$first->('a');
	$flow->like($then->('b', q{ALTER SERVER shared OPTIONS (SET dbname 'postgres')}),
		qr/public.b does not exist/, 'and an altered server');
	$first->('a');
	$flow->like($then->('b', q{ALTER USER MAPPING FOR CURRENT_USER SERVER shared OPTIONS (SET user 'nobody')}),
		qr/could not connect/, 'and an altered user mapping');
	$first->('a');
	$flow->like($then->('b', 'CREATE ROLE stranger; SET ROLE stranger'), qr/must be owner|permission denied/, 'and another role');
	$first->('a');
	$source->sql("SELECT pg_terminate_backend(pid, 60000) $ours");
	$flow->is($then->('b'), 'added', 'and gets over a connection that has been lost meanwhile');

	$first->('a');
	$session->query_safe(q{SELECT try('absent') FROM generate_series(1, 5)});
	$source->wait_for("SELECT count(*) $ours", 0);
	$session->query_safe(q{SELECT try('b'); COMMIT});
	$source->wait_for("SELECT count(*) $ours", 0);
	pass('no connection outlasts an error that is caught, or the transaction');
	$session->quit;
	return $flow->finish;
}

# Polls are far more frequent than reviews, so they are what meets the DDL.
sub polls_meet_ddl ()
{
	my $flow = new_flow('polled', capture => 'compare');
	$flow->source->sql('CREATE TABLE t AS SELECT 0 AS n0');
	$flow->add_schema('public')->start->sync;
	for my $n (1 .. 5)
	{
		$flow->source->sql("ALTER TABLE t RENAME n@{[ $n - 1 ]} TO n$n");
		$flow->target->wait_for("SELECT n$n FROM t", 0);
		$flow->sync;
	}
	$flow->is($flow->events('retrying'), '', 'a worker that has caught up gets past any number of such errors');
	return $flow->finish;
}

for my $capture (captures())
{
	$_->($capture) for \&job_meets_new_projection, \&verify_meets_idle_source, \&verify_meets_paused_table,
	  \&wait_meets_former_definition;
}
$_->() for \&slot_meets_ddl, \&forced_drop_meets_window, \&calls_meet_renames, \&rehearsal_meets_ddl,
  \&calls_share_a_connection, \&polls_meet_ddl;
done_testing();
