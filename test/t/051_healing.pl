# Gaps in capture are noticed and healed with no person's help, and tables stay readable meanwhile.
use v5.36;
use List::Util qw(pairs);
use Replication::Test;
use Test::More;

my (undef, $target_server) = start_servers();

my $TABLES = <<~'SQL';
	CREATE TABLE keyed (id serial PRIMARY KEY, n int NOT NULL);
	INSERT INTO keyed (n) SELECT generate_series(1, 200);
	CREATE TABLE keyless AS SELECT n / 2 AS n FROM keyed;
	SQL
my $CHANGES = <<~'SQL';
	DELETE FROM keyed WHERE id = (SELECT min(id) FROM keyed);
	UPDATE keyed SET n = n + 1000 WHERE id = (SELECT max(id) FROM keyed);
	INSERT INTO keyed (n) SELECT -max(id) FROM keyed;
	UPDATE keyless SET n = n + 1 WHERE n % 10 = 0;
	SQL

# SLOT stands for the name that the flow gives its objects.
my %DISTURBANCES = (
	log => [
		'a dropped slot' => "SELECT pg_drop_replication_slot('SLOT'); $CHANGES",
		'a slot made again' => "SELECT pg_drop_replication_slot('SLOT'); $CHANGES"
		  . "SELECT pg_create_logical_replication_slot('SLOT', 'pgoutput')",
		'an advanced slot' => "$CHANGES SELECT pg_replication_slot_advance('SLOT', pg_current_wal_flush_lsn())",
		'a dropped publication' => "DROP PUBLICATION SLOT; $CHANGES",
		'a publication made again' =>
			"DROP PUBLICATION SLOT; $CHANGES CREATE PUBLICATION SLOT FOR TABLE keyed, keyless",
		'a publication narrowed for a while' => "ALTER PUBLICATION SLOT SET (publish = 'insert'); $CHANGES"
		  . "ALTER PUBLICATION SLOT SET (publish = 'insert, update, delete, truncate')",
		'a table taken out and put back' =>
		  "ALTER PUBLICATION SLOT DROP TABLE keyed; $CHANGES ALTER PUBLICATION SLOT ADD TABLE keyed",
		'another replica identity for a while' => 'CREATE UNIQUE INDEX other ON keyed (n);'
		  . "ALTER TABLE keyed REPLICA IDENTITY USING INDEX other; $CHANGES ALTER TABLE keyed REPLICA IDENTITY DEFAULT",
	],
	trigger => [
		'a dropped schema' => "DROP SCHEMA SLOT CASCADE; $CHANGES",
		'triggers disabled for a while' =>
		  "ALTER TABLE keyed DISABLE TRIGGER USER; $CHANGES ALTER TABLE keyed ENABLE TRIGGER USER",
	]);

sub running_flow ($name, $capture, %options)
{
	my $flow = new_flow($name, capture => $capture, %options);
	$flow->source->sql($TABLES);
	return $flow->add_schema('public')->start->sync;
}

sub disturb ($flow, $sql)
{
	my $name = $flow->target->sql('SELECT capture_name FROM replication.flow_states');
	return $flow->source->sql($sql =~ s/SLOT/$name/gr);
}

# A reader's statement fails if it ever finds a row too many or too few.
sub disturbances ($capture)
{
	my $flow = running_flow('disturbed', $capture);
	my $readers = $flow->target->start_writers('SELECT 1 / (count(*) BETWEEN 199 AND 200)::int FROM keyed',
		qw(--rate 200));
	for my $disturbance (pairs $DISTURBANCES{$capture}->@*)
	{
		disturb($flow->pause, $disturbance->value);
		$flow->resume->converges($disturbance->key);
		$flow->source->sql($CHANGES);
		$flow->converges('and changes flow again');
	}
	$flow->is(eval { $readers->stop && '' } // $@, '', 'readers saw the whole table throughout');
	$flow->is($flow->target->sql('SELECT count(DISTINCT xmin::text) FROM keyed WHERE id BETWEEN 50 AND 150'),
		1, 'equal rows were left alone');

	my $removal = $capture eq 'log' ? 'ALTER PUBLICATION SLOT DROP TABLE keyed'
		: 'ALTER TABLE keyed DISABLE TRIGGER USER';
	disturb($flow, "$removal; $CHANGES");
	$flow->wait_until('healing', sub { $flow->differences eq '' });
	$flow->like($flow->events('reconcile'), qr/keyed: capture .* removed[^\n]*\z/, 'healing needs no wait_for_sync');

	removal_during_sync($flow->sync, $removal);
	return $flow->finish;
}

# The reconcile waits to mend a row.  Two changes in turn show that the caller's review has passed meanwhile.
sub removal_during_sync ($flow, $removal)
{
	my $target = $flow->target;
	my $holder = $target->session('UPDATE keyed SET n = 0 WHERE id = 70; BEGIN; SELECT FROM keyed FOR UPDATE');
	$flow->call('alter_table', source_table => 'keyed', filter => 'id > 0')->wait_for_blocker;
	disturb($flow, "$removal; UPDATE keyed SET id = 1000000 WHERE id = 60");

	my $caller = $target->session('SET client_min_messages = error');
	$caller->query_until(qr/sent/, "\\echo sent\n" . $flow->sync_text . ";\n");
	$target->wait_for(q{SELECT wait_event FROM pg_stat_activity WHERE query ~ '^CALL' AND state = 'active'}, 'Extension');
	for my $n (-1, -2)
	{
		$flow->source->sql("INSERT INTO keyless VALUES ($n)");
		$target->wait_for("SELECT count(*) FROM keyless WHERE n = $n", 1);
	}
	$holder->quit;
	$caller->query_safe('SELECT');
	$flow->is($flow->differences([ ('SELECT id FROM keyed WHERE id > 0') x 2 ]),
		'', 'wait_for_sync notices capture that was removed during a sync');
	return $caller->quit;
}

sub invalidated_slot ()
{
	my $flow = running_flow('invalid', 'log')->pause;
	$flow->source->server->configure(max_slot_wal_keep_size => 0);
	$flow->source->sql("$CHANGES SELECT pg_switch_wal(); CHECKPOINT;" x 2);
	$flow->is($flow->source->sql('SELECT wal_status FROM pg_replication_slots'), 'lost', 'the slot is invalidated');
	$flow->source->server->configure(max_slot_wal_keep_size => undef);
	$flow->resume->converges('and replaced');
	return $flow->finish;
}

sub stop_and_start ($capture)
{
	my $flow = running_flow('stopped', $capture)->call('stop_flow')->wait_for_state('stopped');
	$flow->is($flow->leftovers, '', 'stop_flow removes capture');
	$flow->source->sql("$CHANGES ALTER TABLE keyed ADD note text; CREATE TABLE later AS SELECT 1 AS n");
	$flow->start->converges('the next start makes up for changes and DDL');
	$flow->like($flow->events('reconciled'), qr/keyed: of 200 rows, 1 were missing, 1 extra and 1 diff/,
		'by difference');
	return $flow->finish;
}

sub gap_without_a_load ($capture)
{
	my $flow = running_flow('delta', $capture, load_type => 'delta_only')->pause;
	disturb($flow, $DISTURBANCES{$capture}[1]);
	$flow->resume->fails_with(qr/changes to public.key.* were lost/, 'a gap stops a delta_only table');
	$flow->call('stop_flow')->wait_until('the stop', sub { $flow->status('state') eq 'stopped' })->start->sync;
	$flow->source->sql('INSERT INTO keyless VALUES (-1)');
	$flow->converges('the remedy works', [ 'SELECT -1', 'SELECT n FROM keyless WHERE n < 0' ]);
	return $flow->finish;
}

# With its WAL writer stopped, a crash of the target loses what we did not flush.
sub crash_after_acknowledgement ()
{
	my $flow = running_flow('acknowledged', 'log');
	my $wal_writer = $flow->target->sql(q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'});
	kill 'STOP', $wal_writer;
	my $lsn = $flow->source->sql("$CHANGES SELECT pg_current_wal_lsn()");
	$flow->source->wait_for("SELECT confirmed_flush_lsn >= '$lsn' FROM pg_replication_slots");
	$target_server->kill_and_restart($wal_writer);
	$flow->converges('what was acknowledged survives a crash');
	$flow->is($flow->events('gap'), '', 'with no gap to heal');
	return $flow->finish;
}

# Decoding fails for ever on a change that is older than its publication.
sub publication_before_slot ()
{
	my $flow = new_flow('ordered', capture => 'log');
	$flow->source->sql($TABLES);
	my $writer = $flow->source->session('BEGIN; SELECT pg_current_xact_id()');
	$flow->add_schema('public')->start->wait_for_state('waiting');
	$flow->is($flow->source->sql('SELECT count(*) FROM pg_publication'), 1, 'the publication precedes the slot');
	$writer->query_safe("$CHANGES COMMIT");
	$writer->quit;
	$flow->converges('so writes in between do no harm');
	return $flow->finish;
}

for my $capture (captures())
{
	$_->($capture) for \&disturbances, \&stop_and_start, \&gap_without_a_load;
	next unless $capture eq 'log';
	$_->() for \&invalidated_slot, \&crash_after_acknowledgement, \&publication_before_slot;
}
done_testing();
