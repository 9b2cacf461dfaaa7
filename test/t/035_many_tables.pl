# What a call or a view reads must not grow with the tables that it is not about.
use v5.36;
use Replication::Test;
use Test::More;

my $TABLES = 300;
my ($source_server) = start_servers(
	source => 'log_connections = on',
	target => "autovacuum = off\nmax_locks_per_transaction = 10\nmax_connections = 20");
my $flow = new_flow('many', load_type => 'initial_only', capture => 'log');
my $target = $flow->target;

$flow->source->sql(<<~"SQL");
	CREATE SCHEMA more;
	SELECT format('CREATE TABLE t%s (id int)', n) FROM generate_series(1, $TABLES) n \\gexec
	SELECT format('CREATE TABLE more.m%s (id int)', n) FROM generate_series(1, 30) n \\gexec
	SQL
$flow->add_schema('public')->start->sync;

# The rows that $sql reads from the extension's tables, in a transaction that is rolled back.
sub rows_read ($sql)
{
	return $target->sql(<<~"SQL");
		BEGIN;
		\\o /dev/null
		$sql;
		\\o
		SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 'replication'::regnamespace;
		ROLLBACK;
		SQL
}

sub adding ($first, $last)
{
	return "SELECT replication.add_table('many', 'more.m' || n) FROM generate_series($first, $last) n";
}

for my $statistics ('without', 'with')
{
	cmp_ok(rows_read("SELECT replication.$_"), '<', $TABLES / 4, "$_ reads few rows, $statistics statistics")
	  for "add_table('many', 'more.m1')", "alter_table('many', 't7', filter => 'id > 0')", "pause_table('many', 't7')",
	  "resume_table('many', 'public.t7')", "remove_table('many', 't7')", "preview('many', 't7')";
	$target->sql('ANALYZE');
}

my $connections = sub { scalar(() = $source_server->log_text =~ /connection authorized/g) };
my $before = $connections->();
$target->sql(adding(1, 20));
is($connections->() - $before, 1, 'the calls of one statement share a connection');
$flow->sync;

my $revision = 'SELECT revision FROM replication.flows';
is( $target->sql(
		"BEGIN; $revision \\gset\n\\o /dev/null\nSAVEPOINT s; @{[ adding(21, 22) ]}; ROLLBACK TO s; @{[ adding(21, 25) ]};\n"
		  . "\\o\nSELECT ($revision) - :revision; ROLLBACK"),
	1,
	'and a transaction makes one revision, also after a rollback to a savepoint');

is($target->sql(<<~'SQL'), "more.m21\nmore.m22", 'a call that follows a failed one works');
	DO $$ DECLARE name text; result text; BEGIN
		FOREACH name IN ARRAY '{more.m21,more.absent,more.m22}'::text[] LOOP
			BEGIN result := replication.add_table('many', name)::text; EXCEPTION WHEN undefined_table THEN END;
		END LOOP;
	END $$;
	SELECT source_table FROM replication.table_status WHERE source_table ~ 'm2[1-9]|absent' ORDER BY 1;
	SQL
$flow->sync;

$target->sql(q{SELECT replication.create_flow('lost', source => 'many', target_schema => 'lost')});
$target->sql(q{CREATE SERVER away FOREIGN DATA WRAPPER postgres_fdw}
	  . qq{ OPTIONS (host '127.0.0.1', port '@{[ $source_server->port ]}', dbname 'postgres');}
	  . q{CREATE USER MAPPING FOR CURRENT_USER SERVER away OPTIONS (user 'postgres');}
	  . q{SELECT replication.create_flow('away', source => 'away', target_schema => 'away')});
like(
	$target->error(q{SELECT replication.add_table(f, 't1') FROM unnest('{lost,away}'::text[]) f}),
	qr/table public.t1 does not exist on server "away"/,
	'each flow of a statement asks its own source');

$target->sql('ALTER TABLE t9 RENAME TO renamed');
$flow->refuses('add_table', { source_table => 'more.m30', target_table => $_ }, qr/have the same target/, "$_ is taken")
  for 'public.t8', 'renamed';

# A state of "replicating" is known only after a look at every table.
$flow->call('alter_flow', load_type => 'initial_and_delta')->sync;
$target->sql('VACUUM');
cmp_ok(rows_read("TABLE replication.$_"), '<', 10 * $TABLES, "$_ reads each table a few times")
  for qw(flow_status table_status load_progress);

# Here the server has room for about 500 locks.
$flow->pause->source->sql("SELECT format('INSERT INTO t%s VALUES (1)', n) FROM generate_series(1, $TABLES) n \\gexec");
$flow->resume->sync;
is($flow->status('sum(inserts)', 'table_status'), $TABLES, 'a backlog for all tables arrives');
cmp_ok($target->sql('SELECT max(count) FROM (SELECT count(*) FROM replication.table_counts GROUP BY xmin::text) windows'),
	'<', 100, 'in windows that leave most locks to others');

# A stopped flow is forgotten by the caller, while its worker may still be writing the tables' states.
$flow->call('stop_flow')->wait_for_state('stopped')->wait_until('the worker to leave', sub { !$flow->worker_pids });
my $holder = $target->session('BEGIN; SELECT FROM replication.table_states WHERE table_id = 99 FOR UPDATE');
$flow->call('stop_flow')->wait_for_blocker;
my $dropper = $target->session;
$dropper->query_until(qr/begun/, "\\echo begun\nSELECT replication.drop_flow('many');\n");
$target->wait_for(q{SELECT wait_event_type FROM pg_stat_activity WHERE query ~ '^SELECT replication.drop_flow'}, 'Lock');
$_->quit for $holder, $dropper;
unlike($target->server->log_text, qr/deadlock detected/, 'drop_flow does not deadlock with it');
$flow->is($flow->status('count(*)') . $flow->leftovers, '0', 'and leaves nothing');

done_testing();
