# Flows of each kind run side by side through writes, DDL and crashes.  Nothing grows, and nothing is lost.
# REPLICATION_SOAK is the number of seconds to go on for.
#
# Time passes in stretches of about a quarter of an hour.  The first third of each is rough, with crashes
# and pauses.  In the rest no worker ends, so that a leak can show.
# Needs: pyarrow
use v5.36;
use List::Util qw(max shuffle);
use Replication::Test;
use Replication::Test::Derived qw(derive install_checks);
use Replication::Test::Gauges;
use Replication::Test::Lake;
use Replication::Test::Remote;
use Test::More;
use Time::HiRes qw(sleep time);

my $SECONDS = $ENV{REPLICATION_SOAK} // 0;
my $STRETCHES = max(1, int($SECONDS / 900));
my $STEP_SECONDS = 10;

# A new process's caches and heap grow for its first dozen pieces of DDL.  A short run does not wait that out.
my ($WARM_UP_ROUNDS, $LENIENCY) = $SECONDS < 600 ? (0, 5) : (10, 1);

my $TABLES = <<~'SQL';
	CREATE TABLE branches (id int PRIMARY KEY, region text);
	INSERT INTO branches SELECT n, 'region ' || n % 3 FROM generate_series(0, 9) n;
	CREATE TABLE accounts (id int PRIMARY KEY, branch int, balance int, note text);
	INSERT INTO accounts SELECT n, n % 10, 0 FROM generate_series(1, 500) n;
	CREATE TABLE sales (id bigserial PRIMARY KEY, at timestamptz NOT NULL, amount int);
	CREATE TABLE keyless (account int, amount int);
	SQL

my $WRITES = <<~'SQL';
	\set id random(1, 500)
	\set amount random(1, 100)
	BEGIN;
	INSERT INTO accounts VALUES (:id, :id % 10, 0) ON CONFLICT (id) DO UPDATE SET balance = accounts.balance + :amount;
	UPDATE accounts SET note = (SELECT string_agg(md5(n || '.' || :id), '') FROM generate_series(1, 100) n)
		WHERE id = :id AND :amount = 1;
	DELETE FROM accounts WHERE id = :id AND :amount > 90;
	INSERT INTO sales (at, amount) VALUES (now(), :amount);
	DELETE FROM keyless WHERE account = :id AND amount < 50;
	INSERT INTO keyless VALUES (:id, :amount);
	COMMIT;
	SQL

my ($source_server, $target_server) = start_servers(target => <<~'CONF');
	max_worker_processes = 24
	replication.comparison_interval = 5s
	CONF
my $remote_server = Replication::Test::Server->launch('remote');
my ($source, $target, $remote) = map { $_->new_database('soak') } $source_server, $target_server, $remote_server;
my $lake = Replication::Test::Lake->on_disk->below('soak', format => 'jsonl', file_age => '2s');
my (%flows, $writers);
seed_random();

sub pick (@choices) { return $choices[ rand @choices ] }
sub some_flow (@names) { return $flows{ pick(@names ? @names : sort keys %flows) } }

sub inbound_flow ($name, %options)
{
	return new_flow($name, source => $source, target => $target, target_schema => $name, %options);
}

sub start_flows ()
{
	$flows{logged} = inbound_flow('logged', capture => 'log', target_schema => 'public')->add_schema('public');
	$flows{triggered} = inbound_flow('triggered', capture => 'trigger')->add_schema('public');
	$flows{history} = inbound_flow('history', capture => 'log', write_mode => 'history')->add_table('accounts');
	$flows{polled} = inbound_flow('polled', capture => 'compare')->add_table('accounts');
	$flows{remote} =
	  Replication::Test::Remote->new('remote', source => $source, target => $target, remote => $remote, capture => 'log')
	  ->add_schema('public');
	$_->start->sync for @flows{ sort keys %flows };

	install_checks($target)->sql(derive('regions', <<~'QUERY') . <<~'SQL' . $lake->server_sql . <<~'SQL');
		SELECT region, count(a.id), sum(balance), max(balance) FROM branches b LEFT JOIN accounts a ON a.branch = b.id GROUP BY 1
		QUERY
		SELECT replication.create_stream('triggered.sales');
		SELECT replication.create_window('takings', 'SELECT count(*), sum(amount) FROM triggered.sales', size => '10 seconds');
		SQL
		SELECT replication.create_flow('chained', target => 'soak_lake');
		SQL
	$flows{chained} = $flows{logged}->with(name => 'chained', source => $target, options => {});
	return $flows{chained}->add_table('accounts')->add_table('regions')->start->sync;
}

# The chained flow comes last, after the one that feeds it.
sub sync_all ()
{
	$_->sync for @flows{ reverse sort keys %flows };
	return;
}

my %rough_steps = (
	'the target crashes' => sub { $target_server->crash_and_restart },
	'the remote crashes' => sub { $remote_server->crash_and_restart },
	'the source crashes' => sub {
		$writers->stop;
		$source_server->crash_and_restart;
		$writers->start;
	},
	'a flow pauses' => sub { some_flow()->call('pause_flow')->wait_for_state('paused')->resume },
	'a worker is ended' => sub {
		my $pid = wait_until('a worker', sub { pick(some_flow()->worker_pids) });
		$target->sql("SELECT pg_terminate_backend($pid)");
	});

my %calm_steps = (
	'a column comes or goes' => sub {
		state $count = 0;
		$source->sql('ALTER TABLE accounts ' . ($count++ % 2 ? 'DROP extra' : "ADD extra int DEFAULT $count"));
	},
	'a table comes and one goes' => sub {
		state $count = 0;
		$source->sql("DROP TABLE IF EXISTS passing_$count");
		$count++;
		$source->sql("CREATE TABLE passing_$count (id int PRIMARY KEY); INSERT INTO passing_$count VALUES (1), (2)");
	},
	'a table is rewritten' => sub { $source->sql('ALTER TABLE accounts ALTER balance TYPE int USING balance / 2') },
	'a table is truncated' => sub { $source->sql('TRUNCATE keyless') },
	'many rows change' => sub { $source->sql('UPDATE accounts SET balance = balance + 1') },
	'a table pauses' => sub {
		my $flow = some_flow(qw(logged triggered history remote));
		$flow->call('pause_table', source_table => 'accounts')->sync->call('resume_table', source_table => 'accounts');
	},
	'a flow is verified' => sub { verifies(some_flow(qw(logged triggered history remote))->sync) });

sub verifies ($flow)
{
	return $flow->is($target->sql('SELECT sum(missing + extra + different) FROM ' . $flow->call_text('verify')),
		0, 'verify is clean');
}

# Takes every step, and then more until the time is up.  A step that dies does not end the run.
sub run_steps ($steps, $seconds, $gauges)
{
	my $end = time + $seconds;
	my @names = shuffle sort keys %$steps;
	while (my $name = shift(@names) // (time < $end && pick(sort keys %$steps)))
	{
		my $next = time + ($seconds > 0 ? $STEP_SECONDS : 0);
		note sprintf '%ds: %s', time - $^T, $name;
		eval { $steps->{$name}->(); 1 } or fail("$name: $@");
		sleep max(0, $next - time);
		$gauges->sample;
	}
	return;
}

sub new_gauges () { return Replication::Test::Gauges->new(source => $source, target => $target, remote => $remote) }

sub run_stretch ($seconds)
{
	run_steps({ %rough_steps, %calm_steps }, $seconds / 3, new_gauges());
	ok(eval { sync_all(); 1 }, 'all flows recover') or diag $@;

	# This worker may not have used its connection since the source last crashed, and would end when it does.
	$flows{polled}->call('pause_flow')->wait_for_state('paused')->resume->sync;
	for (1 .. $WARM_UP_ROUNDS)
	{
		$calm_steps{$_}->() for shuffle sort keys %calm_steps;
		sync_all();
	}

	my $gauges = new_gauges();
	run_steps(\%calm_steps, $seconds * 2 / 3, $gauges);
	is(scalar(grep { /replication flow/ } keys $gauges->series('memory')->%*), scalar keys %flows, 'each worker has lasted');
	is($gauges->risen($_, $LENIENCY), '', "no rise in $_") for $gauges->kinds;
	return;
}

$source->sql($TABLES);
start_flows();
$writers = $source->start_writers($WRITES, qw(--rate 20));
run_stretch($SECONDS / $STRETCHES) for 1 .. $STRETCHES;
$writers->stop;

sync_all();
verifies($flows{$_}) for grep { $_ ne 'chained' } sort keys %flows;
$flows{$_}->converges('the tables are equal') for qw(logged triggered remote);
is($target->sql('SELECT wrong()'), '', 'the derived table equals its query');
$target->sql(q{SELECT replication.flush_stream('triggered.sales')});
is( $flows{triggered}->differences(
		[
			q{SELECT date_bin('10 seconds', at, '2001-01-01Z'), count(*), sum(amount) FROM sales GROUP BY 1},
			'SELECT window_start, count, sum FROM takings' ]),
	'',
	'the window has counted each sale once');
$lake->replays($flows{chained}, 'the files hold each change once', qw(accounts regions));

done_testing();
