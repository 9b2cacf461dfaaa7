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

done_testing();
