# Every kind of source with every kind of target: a load, and then a backlog of mixed changes.
# Kafka, BigQuery and the OData service are mocks on the same machine, whose time counts too.
# Needs: duckdb kcat mariadb pyarrow
package Bench::Group::Pairs;

use v5.36;
use Bench::Catalog qw(benchmark entry);
use Carp;
use POSIX qw(ceil);
use Replication::Test::Pair;

sub works ($class, $scale)
{
	return (pairs => { name => 'pairs', rows => ceil(20_000 * $scale), setup => '' });
}

sub contests ($class)
{
	my @contests;
	for my $from (Replication::Test::Pair->sources)
	{
		push @contests, map { _contests($from, $_) } Replication::Test::Pair->targets;
	}
	return @contests;
}

sub _entry ($from, $to)
{
	return { entry('pairs', "$from to $to", sub ($trial) { _measure($trial, $from, $to) })->%*, needs_extension => 1 };
}

# One trial gives both figures.  A source is compared with log capture, and a target with a local table.
sub _contests ($from, $to)
{
	my $plainer = { entry => _entry($to eq 'local' ? 'log' : $from, 'local'), goal => 0.1 };
	my $contest = benchmark("pairs_${from}_$to", "From $from to $to", _entry($from, $to), $plainer);
	return map { +{ %$contest, unit => "ms to $_", floor => undef } } qw(load drain);
}

sub _measure ($trial, $from, $to)
{
	$trial->target->server->configure('replication.duckdb_library' => $ENV{REPLICATION_DUCKDB}) if $to eq 'parquet';
	my %databases = (model => $trial->source, hub => $trial->target);
	my $pair = Replication::Test::Pair->new(%databases, from => $from, to => $to, rows => $trial->work->{rows});
	my $load = _time($trial, $pair->flow, 'start_flow');
	$pair->change;
	my $drain = _time($trial, $pair->flow, 'resume_flow');

	my $differences = $pair->differences;
	croak "from $from to $to, the target is wrong:\n$differences" if $differences;
	$pair->drop;
	return { 'ms to load' => $load, 'ms to drain' => $drain };
}

sub _time ($trial, $flow, $function)
{
	my $sql = 'SELECT ' . $flow->call_text($function) . '; ' . $flow->sync_text;
	return 1000 * $trial->timed(sub { $flow->target->sql($sql) })->{s};
}

1;
