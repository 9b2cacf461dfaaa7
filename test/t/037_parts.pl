# A transaction that the source sends in parts arrives whole, once, and only if it commits.
# Needs: postgresql-14
use v5.36;
use PostgreSQL::Test::Utils qw(slurp_file);
use Replication::Test;
use Test::More;

# Backlogs of 512 kB to 64 MB are peeked at, and 500 rows fill a part.
my ($source_server, $target_server) = start_servers(target => <<~'CONF');
	replication.decoding_memory = '64kB'
	replication.max_peek_size = '64MB'
	CONF

my $OUR_SLOT = q{pg_replication_slots JOIN pg_stat_replication_slots USING (slot_name) WHERE database = current_database()};
my @PAIRS = map { [ "TABLE $_", "TABLE $_" ] } qw(keyed keyless);

sub synced_flow ($name, %options)
{
	my $flow = new_flow($name, capture => 'log', %options);
	$flow->source->sql(<<~'SQL');
		CREATE TABLE keyed (id serial PRIMARY KEY, v text); CREATE TABLE keyless (id int, v text);
		CREATE TABLE other (id int)
		SQL
	return $flow->add_table('keyed')->add_table('keyless')->start->sync;
}

# The keyless table shows what is applied twice.
sub rows ($value, $count = 5000)
{
	return <<~"SQL";
		INSERT INTO keyed (v) SELECT '$value' FROM generate_series(1, $count);
		INSERT INTO keyless SELECT generate_series(1, $count), '$value';
		SQL
}

sub held_files () { return glob $target_server->data_dir . '/base/pgsql_tmp/*' }
sub count_of ($flow, $value) { return $flow->target->sql("SELECT count(*) FROM keyless WHERE v = '$value'") }

# A file goes when a peek gives way to the stream.
sub held_bytes ()
{
	my $bytes;
	wait_until('parts in a file', sub { length($bytes = eval { join '', map { slurp_file($_) } held_files() } // '') > 100_000 });
	return $bytes;
}

sub finish ($flow)
{
	$flow->is($flow->status(q{count(*) FILTER (WHERE event IN ('gap', 'reconcile', 'retrying'))}, 'events'),
		0, 'with nothing read again');
	wait_until('the files to be removed', sub { !held_files() });
	return $flow->finish;
}

sub side_by_side ($flow)
{
	my ($early, $late, $undone) = map { $flow->source->session('BEGIN;' . rows($_)) } qw(early late undone);
	$flow->source->sql(rows('small', 1));
	$flow->converges('a small transaction passes large open ones', @PAIRS);
	$flow->is(scalar(my @files = held_files()), 3, 'which wait in files');
	$undone->query('ROLLBACK');
	$late->query(rows('late') . q{UPDATE keyed SET v = 'later' WHERE v = 'small'; COMMIT});
	$flow->converges('each arrives when it commits', @PAIRS);
	$early->query(q{UPDATE keyed SET v = 'last' WHERE v = 'later'; DELETE FROM keyless WHERE id % 2 = 0; COMMIT});
	$flow->converges('and in that order', @PAIRS);
	$_->quit for $early, $late, $undone;
	$flow->source->wait_for("SELECT stream_txns >= 3 FROM $OUR_SLOT");
	$flow->is($flow->source->sql("SELECT spill_bytes FROM $OUR_SLOT"), 0, 'the source keeps nothing on disk');
	return finish($flow);
}

sub layouts ($flow)
{
	my $change = 'ALTER TABLE keyed ADD extra int; ALTER TABLE keyless ADD extra int;';
	$flow->source->sql("BEGIN; $change" . rows('undone') . 'ROLLBACK;' . rows('plain', 1));
	$flow->converges('a layout that is rolled back is never seen', @PAIRS);
	$flow->source->sql('BEGIN;' . rows('before') . $change . rows('after') . 'COMMIT;');
	$flow->source->sql('UPDATE keyed SET extra = 1 WHERE id % 1000 = 0');
	$flow->converges('one that commits holds for later transactions', @PAIRS);
	$flow->source->sql('BEGIN;' . rows('before') . 'TRUNCATE keyless;' . rows('after') . 'COMMIT');
	$flow->converges('a truncation takes what came before it', @PAIRS);
	$flow->source->sql(<<~"SQL");
		BEGIN;
		INSERT INTO keyed (v) SELECT string_agg(md5(n::text), '') FROM generate_series(1, 600000) n GROUP BY n % 3;
		@{[ rows('prepared') ]} PREPARE TRANSACTION 'p'
		SQL
	$flow->is(count_of($flow->sync, 'prepared'), 0, 'a prepared transaction waits');
	$flow->source->sql(q{COMMIT PREPARED 'p'});
	$flow->converges('until it commits, with values larger than a part', @PAIRS);
	return finish($flow);
}

# The source has the first rows on disk when it starts to send parts, and reports no rollback of them.
sub savepoints ($flow)
{
	my $session = $flow->source->session('BEGIN;' . rows('kept', 1) . 'SAVEPOINT s;' . rows('undone', 20_000));
	my $middle = $flow->source->sql('INSERT INTO other VALUES (1); SELECT pg_current_wal_lsn()');
	$flow->sync->source->wait_for("SELECT confirmed_flush_lsn >= '$middle' FROM $OUR_SLOT");
	$flow->pause;
	$session->query(rows('undone'));
	$session->query('ROLLBACK TO s;' . rows('kept') . 'SAVEPOINT t;' . rows('released') . 'RELEASE t; COMMIT');
	$session->quit;
	$flow->resume->converges('what a savepoint undoes stays out', @PAIRS);

	my $backlog = rows('plain') . 'BEGIN;' . rows('kept') . 'SAVEPOINT s;' . rows('undone') . 'ROLLBACK TO s; COMMIT;';
	$flow->pause->resume->sync->source->sql($backlog);
	$flow->converges('also in a running flow', @PAIRS);
	$flow->pause->source->sql(rows('small', 50) x 100 . $backlog . rows('small', 50) x 100);
	$flow->resume->converges('and amid a backlog', @PAIRS);
	return finish($flow);
}

# A source that comes upon rows whose savepoint is already undone drops all that it has gathered, news of DDL too.
sub undone_elsewhere ($flow)
{
	my $elsewhere = 'INSERT INTO other SELECT generate_series(1, 5000);';
	$flow->source->sql('CREATE TABLE late (id int PRIMARY KEY)');
	my $session = $flow->source->session("BEGIN; SAVEPOINT s; $elsewhere");
	$flow->add_table('late')->sync->pause;
	$session->query("$elsewhere ROLLBACK TO s; INSERT INTO late VALUES (1); COMMIT");
	$session->quit;
	$flow->resume->converges('a table that was added while a savepoint was open gets its rows', [ ('TABLE late') x 2 ]);
	return finish($flow);
}

sub backlog ($flow)
{
	my ($spanning, $open) = map { $flow->pause->source->session('BEGIN;' . rows($_)) } qw(spanning open);
	$flow->source->sql(rows('small', 50) x 100 . rows('large') . rows('small', 50) x 100);
	$spanning->query(rows('spanning') . 'COMMIT');
	$flow->resume->converges('a backlog that ends within a transaction', @PAIRS);
	$open->query(rows('open') . 'COMMIT');
	$flow->converges('leaves that to the stream', @PAIRS);
	$_->quit for $spanning, $open;
	return finish($flow);
}

sub crashes ($flow)
{
	my $session = $flow->source->session('BEGIN;' . rows('survives'));
	$flow->sync;
	$target_server->crash_and_restart;
	$flow->sync;
	$session->query(rows('survives') . 'COMMIT; BEGIN;' . rows('lost'));
	$flow->converges('a crash of the target between parts', @PAIRS);

	# The last commit that the flow is sent has nothing for it, and the slot falls back behind that.
	$flow->source->sql('INSERT INTO other SELECT generate_series(1, 5000)');
	my $end = $flow->source->sql('SELECT pg_current_wal_lsn()');
	$flow->source->wait_for("SELECT confirmed_flush_lsn >= '$end' FROM $OUR_SLOT");
	$flow->source->server->crash_and_restart;
	$session->quit;
	$flow->converges('a crash of the source is not taken for a rewind', @PAIRS);
	return $flow->finish;
}

sub little_room ($flow)
{
	$flow->target->sql("ALTER DATABASE @{[ $flow->target->name ]} SET temp_file_limit = '1MB'");
	$flow->pause->resume->sync->source->sql(q{INSERT INTO keyed (v) SELECT md5(n::text) FROM generate_series(1, 50000) n});
	$flow->converges('a transaction that temp_file_limit has no room for comes whole', @PAIRS);
	return finish($flow);
}

sub masked ($flow)
{
	$flow->call('alter_table', source_table => 'keyed', projection => 'id, pseudonym(v) AS v')->sync;
	my $session = $flow->source->session(q{BEGIN; INSERT INTO keyed (v) SELECT 'hushhush' FROM generate_series(1, 5000)});
	$flow->sync;
	$flow->is(index(held_bytes(), 'hushhush'), -1, 'a masked value cannot be read in the file');
	$session->query('COMMIT');
	$session->quit;
	$flow->is($flow->sync->target->sql(q{SELECT count(*) FROM keyed WHERE v = replication.pseudonym('hushhush')}),
		5000, 'and is read back');

	$session = $flow->source->session(q{BEGIN; INSERT INTO keyed (v) SELECT 'hushhush' FROM generate_series(1, 5000)});
	$flow->pause->call('remove_table', source_table => 'keyed')->resume;
	$flow->is(index(held_bytes(), 'hushhush'), -1, 'nor once its table has left the flow');
	$session->quit;
	return $flow->drop;
}

sub left_out ($flow)
{
	$flow->call('alter_table', source_table => 'keyed', projection => 'id, v')->sync;
	my $session = $flow->source->session(
		q{BEGIN; ALTER TABLE keyed ADD secret text; INSERT INTO keyed (secret) SELECT 'hushhush' FROM generate_series(1, 5000)});
	$flow->source->sql('INSERT INTO other VALUES (1)');
	$flow->is(index(held_bytes(), 'hushhush'), -1, 'a new column that the projection lacks cannot be read in the file');
	$session->query('COMMIT');
	$session->quit;
	$flow->converges('and stays out', [ 'SELECT id, v FROM keyed', 'TABLE keyed' ]);
	return $flow->finish;
}

my %SCENES = (
	side_by_side => \&side_by_side,
	layouts => \&layouts,
	savepoints => \&savepoints,
	undone_elsewhere => \&undone_elsewhere,
	backlog => \&backlog,
	crashes => \&crashes,
	left_out => \&left_out,
	little_room => \&little_room,
	masked => \&masked);
$SCENES{$_}->(synced_flow($_)) for sort keys %SCENES;

start_source(14);
$SCENES{$_}->(synced_flow("${_}_14")) for qw(side_by_side crashes);
done_testing();
