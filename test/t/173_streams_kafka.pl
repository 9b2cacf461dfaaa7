# A stream without retention takes a Kafka topic: each message counts once.  The flow and the
# stream have one background worker between them.
# Needs: kcat
use v5.36;
use Replication::Test;
use Replication::Test::Kafka;
use Replication::Test::Server;
use Test::More;

my $server = Replication::Test::Server->launch('target',
	"shared_preload_libraries = 'replication'\nmax_logical_replication_workers = 0\nmax_worker_processes = 2");
my $database = $server->new_database('clicks');
my $kafka = Replication::Test::Kafka->new->with_front;

sub produce ($partition, @minutes)
{
	return $kafka->produce('clicks', $partition,
		map { sprintf '{"at": "2020-01-01T%02d:%02d:00Z", "page": "p%d"}', $_ / 60, $_ % 60, $partition } @minutes);
}

sub counts ($flow, $expected, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$flow->sync;
	$database->wait_for(q{SELECT NOT EXISTS (SELECT FROM hours_state WHERE fresh)});
	return $flow->is($database->sql('SELECT count(*), sum(n) FROM hours'), $expected, $name);
}

$kafka->front(topics => { clicks => { partitions => 2 } });
produce($_, 0 .. 299) for 0, 1;
my $flow = $kafka->inbound_flow('clicks', $database);
$database->sql(<<~'SQL');
	SELECT replication.create_stream('clicks', 'at timestamptz, page text');
	SELECT replication.create_window('hours', 'SELECT page, count(*) AS n FROM clicks GROUP BY page', size => '1 hour');
	SQL
counts($flow->add_table('clicks')->start, '10|600', 'a backlog, whichever partition is read first');

produce(0, 300 .. 309);
$server->crash_and_restart;
counts($flow, '11|610', 'through a crash');

$flow->call('stop_flow')->wait_for_state('stopped');
produce(1, 310 .. 319);
counts($flow->start, '12|620', 'and a stop');
$flow->drop;
done_testing();
