# The targets of Replication::Test::Pair.  Each has "differences", and in "flow" arguments for create_flow.
package Replication::Test::Pair::Targets;

use v5.36;
use List::Util qw(pairkeys);
use POSIX qw(ceil);
use Replication::Test::BigQuery;
use Replication::Test::Compare qw(compare);
use Replication::Test::Kafka;
use Replication::Test::Lake;
use Replication::Test::Replay qw(replay_differences);

my @KINDS = (
	local => \&_local,
	remote => \&_remote,
	shards => \&_shards,
	parquet => \&_parquet,
	kafka => \&_kafka,
	bigquery => \&_bigquery);

sub kinds () { return pairkeys @KINDS }
sub make ($kind, $pair) { return {@KINDS}->{$kind}->($pair) }

sub _table ($pair, $database, %flow)
{
	return { flow => \%flow, differences => sub { compare($pair->model, $database, [ 'TABLE t', 'TABLE t' ]) } };
}

sub _records ($pair, $server, $records)
{
	my $replay = sub { replay_differences($pair->model, { t => [ $records->() ] }, upserts => $pair->has_events) };
	return { flow => { target => $server }, differences => $replay };
}

sub _local ($pair) { return _table($pair, $pair->hub) }

sub _remote ($pair)
{
	my $remote = $pair->new_database;
	$pair->hub->sql('CREATE SERVER remote ' . $pair->link_sql('remote', $remote));
	return _table($pair, $remote, target => 'remote');
}

sub _shards ($pair)
{
	$pair->hub->sql($pair->table_sql =~ s/;/ PARTITION BY HASH (id)/r);
	for my $i (0, 1)
	{
		my $shard = $pair->new_database;
		$shard->sql($pair->table_sql('PRIMARY KEY (id)'));
		$pair->hub->sql("CREATE SERVER shard$i " . $pair->link_sql("shard$i", $shard, q{, batch_size '1000'}) . <<~"SQL");
			CREATE FOREIGN TABLE t$i PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER $i)
				SERVER shard$i OPTIONS (table_name 't')
			SQL
	}
	return _table($pair, $pair->hub);
}

sub _parquet ($pair)
{
	my $lake = Replication::Test::Lake->on_disk->below($pair->name, format => 'parquet');
	$pair->hub->sql($lake->server_sql);
	return _records($pair, $lake->server_name, sub { map { $_->{records}->@* } $lake->files });
}

# The mock keeps 5 MB of a partition.
sub _kafka ($pair)
{
	my $kafka = Replication::Test::Kafka->new->order(topic => 'public.t', ceil($pair->rows / 5000));
	$pair->hub->sql($kafka->server_sql('bus'));
	return _records($pair, 'bus', sub { map { $_->{value} // () } $kafka->messages('public.t') });
}

sub _bigquery ($pair)
{
	my $mock = Replication::Test::BigQuery->new;
	$pair->hub->sql($mock->server_sql('sales'));
	return _records($pair, 'bq_sales', sub { $mock->records('sales.t') });
}

1;
