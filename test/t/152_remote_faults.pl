# Another PostgreSQL that crashes, is down, refuses us or is restored, while we crash too.
use v5.36;
use Replication::Test;
use Replication::Test::Bank qw(open_bank read_balances);
use Replication::Test::Page qw(run_page);
use Replication::Test::Remote;
use Test::More;

my ($source_server, $hub_server) = start_servers(target => 'wal_level = logical');
my $remote_server = Replication::Test::Server->launch('remote');
my $proxy = Replication::Test::Proxy->new($remote_server);

my $reports = $remote_server->new_database('reports');
$reports->sql("CREATE ROLE loader LOGIN PASSWORD 'secret'; ALTER DATABASE @{[ $reports->name ]} OWNER TO loader");
my $guide = $hub_server->new_database('guide');
run_page(
	'docs/remote-postgresql.md',
	databases => { target => $guide, remote => $reports },
	replace => {
		q{host 'reports-db', dbname 'reports'} =>
		  "host '127.0.0.1', port '@{[ $remote_server->port ]}', dbname '@{[ $reports->name ]}'"
	});
$guide->sql(q{SELECT replication.drop_flow('to_reports')});
$guide->wait_for('SELECT count(*) FROM replication.flow_status', 0);

my $flow = Replication::Test::Remote->new(
	'bank',
	source => $source_server->new_database('bank'),
	target => $hub_server->new_database('bank'),
	remote => $reports->as('loader'),
	remote_via => $proxy);
my ($source, $remote) = ($flow->source, $flow->remote);
my $writers = open_bank($flow);
my $SESSIONS = q{FROM pg_stat_activity WHERE application_name = 'replication bank'};

sub stays_balanced ($name)
{
	my $faults = '';
	my ($before) = read_balances($flow->with(target => $remote));
	$flow->wait_until(
		'more transactions to arrive',
		sub {
			my ($transactions, $fault) = read_balances($flow->with(target => $remote));
			$faults .= $fault;
			return $transactions > $before + 100;
		});
	return is($faults, '', "readers see whole transactions $name");
}

$flow->add_schema('public')->call('alter_flow', max_load_rate => 20_000)->start->wait_for_rows_loaded(20_000);
$remote_server->crash_and_restart;
$flow->call('alter_flow', reset => ['max_load_rate'])->sync;
stays_balanced('after a load that was cut');

$hub_server->crash_and_restart;
stays_balanced('after our crash');
$remote_server->crash_and_restart;
stays_balanced('after its crash');

$remote_server->configure(synchronous_standby_names => 'absent');
$remote->wait_for("SELECT count(*) $SESSIONS AND wait_event = 'SyncRep'", 1);
$proxy->cut;
$remote_server->configure(synchronous_standby_names => undef);
$proxy->mend;
stays_balanced('after a commit that we did not hear of');

$remote_server->stop;
$flow->wait_until('a failed connection', sub { $flow->status('last_error') =~ /could not connect/ });
like($flow->status('state, remedy'), qr/^retrying.*that the target is running/, 'a target that is down is tried again');
$remote_server->start;

$remote->as('postgres')->sql("ALTER ROLE loader NOLOGIN; SELECT pg_terminate_backend(pid) $SESSIONS");
$flow->fails_with(qr/could not connect to server "bank_out".*not permitted to log in/, 'one that refuses us fails the flow');
$remote->as('postgres')->sql('ALTER ROLE loader LOGIN');
$flow->resume->sync;
is($flow->verdict, '0|0|0', 'verify works under writes');
$writers->stop;
$flow->converges('nothing was lost or repeated');
is($flow->events('gap') . $flow->events('reconciled'), '', 'and nothing had to be healed');

$remote->sql(<<~'SQL');
	CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(3); RETURN NULL; END';
	CREATE TRIGGER slow AFTER UPDATE ON pgbench_branches EXECUTE FUNCTION slow();
	ALTER TABLE pgbench_branches ENABLE ALWAYS TRIGGER slow;
	SQL
$hub_server->configure('replication.target_timeout' => '2s');
my $retries = $flow->events('retrying');
$source->sql(q{UPDATE pgbench_branches SET filler = 'slow'});
is($flow->sync->events('retrying'), $retries, 'a target that works for longer than the timeout is waited for');
$remote->sql('DROP FUNCTION slow CASCADE');
$proxy->freeze_after(0);
$source->sql(q{UPDATE pgbench_branches SET filler = 'silent'});
$flow->wait_until('a silent target to be given up', sub { $flow->status('last_error') =~ /has not answered|no answer/ });
$proxy->cut;
$proxy->mend;
$hub_server->configure('replication.target_timeout' => undef);
$flow->converges('one that is silent is not');

$flow->pause;
$remote_server->rewind_after(
	sub {
		$source->sql('DELETE FROM pgbench_history WHERE delta > 0');
		$flow->resume->sync->pause;
	});
$flow->resume->converges('a restore is noticed without a further change, and healed');
like($flow->events('gap'), qr/pgbench_history.*lacks changes that it once had/, 'as a gap');

$flow->call('stop_flow')->wait_for_state('stopped')->finish;
is($remote->sql('SELECT count(*) FROM pgbench_accounts'), 100_000, 'the tables stay');
$proxy->stop;
done_testing();
