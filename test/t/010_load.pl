# A load that is interrupted, or whose table changes under it, still ends exact.
use v5.36;
use Replication::Test;
use Test::More;

my ($source_server, $target_server) = start_servers(target => "replication.range_size = '64kB'");
my $ROWS = 20_000;

# A build without ICU has the system's locales only, of which this is the one that is always there.
my $HAS_ICU = q{SELECT count(*) FROM pg_collation WHERE collname = 'en-x-icu'};
my $COLLATION = (grep { !$_->database('postgres')->sql($HAS_ICU) } $source_server, $target_server) ? 'C.utf8' : 'en-x-icu';

# Returns when a small part is loaded, and the rest would take 17 seconds.  The keys sort unlike the rows' places.
sub flow_amid_load ($name, $capture, %options)
{
	my $flow = new_flow($name, capture => $capture, max_load_rate => 2000, %options);
	$flow->source->sql(<<~"SQL");
		CREATE TABLE keyed (id text COLLATE "$COLLATION" PRIMARY KEY, n int, pad text) WITH (autovacuum_enabled = off);
		CREATE INDEX ON keyed (n);
		INSERT INTO keyed SELECT translate(md5(n::text), 'ace', 'ACE'), n, repeat('x', 40) FROM generate_series(1, $ROWS) n;
		CREATE TABLE keyless WITH (autovacuum_enabled = off) AS SELECT n % 5000 AS n, pad FROM keyed;
		DELETE FROM keyed WHERE n % 10 = 0;
		DELETE FROM keyless WHERE n % 10 = 0;
		VACUUM keyed, keyless;
		SQL
	return $flow->add_schema('public')->start->wait_for_rows_loaded(2000);
}

# The first rows leave, and the last ones move into free space in pages that have been read.
sub move_rows ($flow)
{
	return $flow->source->sql(<<~"SQL");
		DELETE FROM keyed WHERE n <= 200;
		UPDATE keyed SET id = '0' || id, pad = 'moved' WHERE n > $ROWS - 500;
		UPDATE keyed SET pad = repeat('grown', 200) WHERE n BETWEEN 300 AND 500;
		INSERT INTO keyed SELECT 'new' || n, -n, 'new' FROM generate_series(1, 300) n;
		DELETE FROM keyless WHERE n <= 50;
		UPDATE keyless SET n = n + 1 WHERE n > 4800;
		SQL
}

sub ends_exact ($flow, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$flow->is($flow->status('count(*) > 0', 'load_progress'), 't', 'the load was still under way');
	$flow->call('alter_flow', reset => ['max_load_rate'])->converges($name);
	return $flow->finish;
}

sub resumed_after_crash ($capture)
{
	my $flow = flow_amid_load('resumed', $capture, load_workers => 1);
	$flow->wait_until(
		'rows of "keyed"',
		sub { $flow->status(q{bool_or(source_table = 'public.keyed' AND rows_loaded > 2000)}, 'table_status') eq 't' });
	$flow->is(
		$flow->status(
			'bool_or(percent > 0 AND percent < 100 AND rows_per_second > 0 AND eta IS NOT NULL)',
			'load_progress'),
		't',
		'load_progress shows it');
	my $writer =
	  $flow->target->sql('SELECT xmin::text FROM keyed GROUP BY 1 ORDER BY count(*) DESC LIMIT 1; CHECKPOINT');

	$target_server->stop('immediate');
	move_rows($flow);
	$target_server->start;
	ends_exact($flow, 'a load resumes after the target crashes');
	return $flow->is($flow->target->sql("SELECT count(*) > 0 FROM keyed WHERE xmin = '$writer'"),
		't', 'loaded rows were kept');
}

my %DISTURBANCES = (
	moving_rows => \&move_rows,
	rewritten => sub ($flow) {
		$flow->source->sql(
			'ALTER TABLE keyed ALTER n TYPE int USING n + 0; ALTER TABLE keyless ALTER n TYPE int USING n + 0');
	},
	truncated => sub ($flow) {
		$flow->source->sql(<<~'SQL');
			BEGIN;
			CREATE TEMP TABLE saved AS SELECT * FROM keyed WHERE n % 2 = 1;
			TRUNCATE keyed, keyless;
			INSERT INTO keyed TABLE saved;
			INSERT INTO keyless SELECT n, pad FROM saved;
			COMMIT;
			SQL
	},
	vacuumed => sub ($flow) { $flow->source->sql('VACUUM FULL keyed, keyless') },
	vacuumed_in_pause => sub ($flow) {
		$flow->pause->wait_until('the workers to exit', sub { !$flow->worker_pids });
		$flow->source->sql('CLUSTER keyed USING keyed_pkey; VACUUM FULL keyless');
		$flow->resume;
	},
	source_crash => sub ($flow) { $source_server->crash_and_restart; move_rows($flow) },
	killed_loader => sub ($flow) { $target_server->kill_and_restart(($flow->worker_pids)[0]); move_rows($flow) });

for my $capture (captures())
{
	resumed_after_crash($capture);
	for my $name (sort keys %DISTURBANCES)
	{
		my $flow = flow_amid_load($name, $capture);
		$DISTURBANCES{$name}->($flow);
		ends_exact($flow, 'the load ends exact');
	}
}
done_testing();
