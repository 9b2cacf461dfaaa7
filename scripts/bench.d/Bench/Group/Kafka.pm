# Drains to librdkafka's mock cluster, which shares the machine and keeps messages in memory.
# Needs: kcat wal2json
package Bench::Group::Kafka;

use v5.36;
use Bench::Catalog qw(benchmark entry);
use Bench::Outbound qw(time_outbound wal2json);
use Carp;
use List::Util qw(sum);
use Replication::Test::Kafka;

my %KEYS = (pgbench_accounts => 'aid', pgbench_branches => 'bid', pgbench_tellers => 'tid', pgbench_history => undef);

sub works ($class, $scale) { return }

sub contests ($class)
{
	my $ours = { entry('pgbench', 'replication to Kafka', \&_measure)->%*, needs_extension => 1 };
	return benchmark('kafka_drain', 'Drain pgbench transactions to Kafka (a mock)', $ours, wal2json('pgbench', 2));
}

sub _measure ($trial)
{
	my $kafka = Replication::Test::Kafka->new;
	my $flow = $kafka->outbound_flow('bench', {}, source => $trial->source, target => $trial->target);
	my $figures = time_outbound($trial, $flow->add_schema('public'));
	$flow->drop;

	my $transactions = $trial->source->sql('SELECT count(*) FROM pgbench_history');
	for my $table (sort keys %KEYS)
	{
		my $loaded = $KEYS{$table} ? $trial->source->sql("SELECT count(*) FROM $table") : 0;
		_check($trial->source, $kafka, $table, $loaded + $transactions);
	}
	return $figures;
}

# The mock keeps the last 5 MB of a partition.  So offsets tell how many messages have come, and the
# last one that is left of each key must be a row of the source.
sub _check ($source, $kafka, $table, $expected)
{
	my $lines = $kafka->kcat('', qw(-C -e -q -f %p\t%o\t%s\n -t), "public.$table");
	my %ends;
	while ($lines =~ /^(\d+)\t(\d+)/mg) { $ends{$1} = $2 + 1 }
	my $count = sum(0, values %ends);
	croak "the topic of $table has had $count messages, and not $expected" if $count != $expected;

	my $key = $KEYS{$table} ? "message -> '$KEYS{$table}'" : 'position';
	my $wrong = $source->sql(<<~"SQL" . "$lines\\.\n" . <<~"SQL");
		CREATE TEMP TABLE messages (partition int, position bigint, message jsonb);
		COPY messages FROM STDIN;
		SQL
		SELECT count(*) FROM (
			SELECT (jsonb_populate_record(NULL::$table, message)).*
			FROM (SELECT DISTINCT ON ($key) message FROM messages ORDER BY $key, position DESC) latest
			EXCEPT ALL TABLE $table) wrong
		SQL
	croak "$wrong messages differ from the rows of $table" if $wrong ne '0';
	return;
}

1;
