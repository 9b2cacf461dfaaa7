# Files stay exact while the source is written to, and crashes, reloads and new options come at random.
# REPLICATION_SOAK is the number of seconds to go on for, under each capture.
# Needs: duckdb pyarrow
use v5.36;
use Replication::Test;
use Replication::Test::Lake;
use Test::More;

my $LEAST_STEPS = 4;

my $WRITES = <<~'SQL';
	\set id random(1, 2000)
	\set other random(1, 2000)
	BEGIN;
	INSERT INTO t VALUES (:id, 0) ON CONFLICT (id) DO UPDATE SET v = t.v + 1;
	UPDATE t SET id = :other WHERE id = :id AND v % 3 = 0 AND NOT EXISTS (SELECT FROM t WHERE id = :other);
	DELETE FROM t WHERE id = :other AND v % 5 = 1;
	COMMIT;
	SQL

my ($source_server, $target_server) = start_servers(target => Replication::Test::Lake->duckdb_setting);
seed_random();

sub pick (@choices) { return $choices[ rand @choices ] }

sub some_worker ($flow)
{
	my @workers;
	$flow->wait_until('a worker', sub { @workers = $flow->worker_pids });
	return pick(@workers);
}

my %steps = (
	crash => sub ($flow, $lake) { $target_server->crash_and_restart },
	end => sub ($flow, $lake) { $flow->target->sql('SELECT pg_terminate_backend(' . some_worker($flow) . ')') },
	pause => sub ($flow, $lake) { $flow->pause->resume },
	rewrite => sub ($flow, $lake) { $flow->source->sql('ALTER TABLE t ALTER v TYPE int USING v + 1') },
	options => sub ($flow, $lake) {
		$flow->target->sql(
			sprintf q{ALTER SERVER %s OPTIONS (SET format '%s', SET group_by '%s', SET file_size '%dkB')},
			$lake->server_name,
			pick(qw(parquet csv json jsonl)),
			pick(qw(none date hour)),
			pick(4, 16, 1024));
	});

for my $capture (captures())
{
	my $source = $source_server->new_database('random');
	$source->sql('CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT generate_series(1, 1000), 0');
	my $lake = Replication::Test::Lake->on_disk->below(
		'random',
		format => 'parquet',
		group_by => 'none',
		file_size => '4kB',
		file_age => 0);
	my $writers = $source->start_writers($WRITES, qw(--rate 200));
	my $flow =
	  $lake->flow($source, $target_server->new_database('random'), capture => $capture)->add_table('public.t')->start;

	my $end = time + ($ENV{REPLICATION_SOAK} // 0);
	for (my $count = 0; $count < $LEAST_STEPS || time < $end; $count++)
	{
		# Each step strikes while files are being written.
		my $listing = sub { join ' ', glob $lake->folder . '/public/t/{initial,delta,delta/*,delta/*/*}/part-*' };
		my $before = $listing->();
		$flow->wait_until('another file', sub { $listing->() ne $before });
		my $step = pick(sort keys %steps);
		note $step;
		$steps{$step}->($flow, $lake);
	}
	$writers->stop;
	$lake->replays($flow, 'each change is there once', 't');
	$flow->finish;
}

done_testing();
