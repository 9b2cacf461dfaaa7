# Each source that is not PostgreSQL, with outbound targets.  "scripts/bench pairs" checks all pairs.
# Needs: duckdb kcat mariadb pyarrow
use v5.36;
use Replication::Test;
use Replication::Test::Kafka;
use Replication::Test::Lake;
use Replication::Test::Pair;
use Test::More;

my %TARGETS = (
	mariadb => [qw(remote shards kafka)],
	kafka => [qw(remote shards parquet)],
	csv => [qw(remote bigquery)],
	watermark => [qw(shards parquet)],
	odata => [qw(remote shards kafka)]);

my ($source_server, $target_server) = start_servers(target => Replication::Test::Lake->duckdb_setting);
my $model = $source_server->new_database('model');

for my $from (sort keys %TARGETS)
{
	for my $to ($TARGETS{$from}->@*)
	{
		my $hub = $target_server->new_database('hub');
		my $pair = Replication::Test::Pair->new(from => $from, to => $to, rows => 200, model => $model, hub => $hub);
		$pair->flow->start->sync;
		$pair->change;
		$pair->flow->resume->sync->is($pair->differences, '', "from $from to $to");
		$pair->drop;
	}
}

subtest 'events on shards' => sub {
	my $kafka = Replication::Test::Kafka->new->produce('clicks', 0, ('{"n": 1}') x 2);
	my $flow = $kafka->inbound_flow('clicks', $target_server->new_database('hub'));
	$model->sql('CREATE TABLE clicks (n int, kafka_partition int, kafka_offset bigint)');
	$flow->target->sql('CREATE SERVER shard ' . Replication::Test::Pair->link_sql('shard', $model) . <<~'SQL');
		CREATE FOREIGN TABLE clicks (n int) SERVER shard
		SQL
	$flow->refuses(add_table => { source_table => 'clicks' }, qr/needs a key/, 'a repeat could not be told');

	$flow->target->sql('ALTER FOREIGN TABLE clicks ADD kafka_partition int, ADD kafka_offset bigint');
	$flow->add_table('clicks')->start->sync;
	$flow->is($model->sql('SELECT * FROM clicks ORDER BY 3'), "1|0|0\n1|0|1", 'their places are a key');
	$flow->drop;
};

subtest 'updates that fill an empty remote table' => sub {
	my $kafka = Replication::Test::Kafka->new->produce('latest', 0, map { qq({"n": $_}) } 1 .. 5000, 1);
	my $hub = $target_server->new_database('hub');
	$hub->sql('CREATE EXTENSION replication CASCADE; CREATE SERVER remote ' . Replication::Test::Pair->link_sql('remote', $model));
	my $flow = $kafka->inbound_flow('latest', $hub, target => 'remote');
	$flow->add_table('latest', projection => q{(message ->> 'n')::int AS n}, key => ['n'])->start->sync->drop;

	my $statistics = q{FROM pg_stat_user_tables WHERE relname = 'latest'};
	$model->wait_for("SELECT n_tup_ins $statistics", 5000);
	cmp_ok($model->sql("SELECT pg_stat_get_blocks_fetched(relid) $statistics"), '<', 20_000, 'do not scan it for each row');
};

done_testing();
