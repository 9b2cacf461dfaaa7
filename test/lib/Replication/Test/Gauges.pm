# Samples what must not grow while flows run: memory, open files, our tables and the sources' backlog.
#
#     my $gauges = Replication::Test::Gauges->new(source => $source, target => $target);
#     $gauges->sample for 1 .. 30;
#     is($gauges->risen($_), '', "$_ stays flat") for $gauges->kinds;
package Replication::Test::Gauges;

use v5.36;
use List::Util qw(max min pairs);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More ();

# The rise that is put down to caches and chance, in kB or in pieces.
my %SLACK = (
	memory => 1024,
	descriptors => 3,
	processes => 1,
	temporary_files => 0,
	tables => 512,
	trigger_logs => 256,
	backlog => 2048);

my $PROCESSES = <<~'SQL';
	SELECT pid, concat_ws(' ', backend_type, nullif(application_name, '')) FROM pg_stat_activity
	WHERE backend_type ~ '^replication' OR application_name ~ '^replication'
	SQL

my $SIZES = <<~'SQL';
	SELECT CASE nspname WHEN 'replication' THEN 'tables' ELSE 'trigger_logs' END,
		CASE nspname WHEN 'replication' THEN relname ELSE nspname END, sum(pg_total_relation_size(c.oid))::int8 / 1024
	FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname ~ '^replication' AND relkind = 'r' GROUP BY 1, 2
	UNION ALL SELECT 'backlog', slot_name, (pg_current_wal_lsn() - restart_lsn)::int8 / 1024 FROM pg_replication_slots
	SQL

# Takes names and databases, each of another server.
sub new ($class, %databases)
{
	return bless { databases => \%databases, samples => [] }, $class;
}

sub kinds ($self)
{
	my @kinds = sort keys %SLACK;
	return @kinds;
}

# Prints the readings that differ from the last ones.
sub sample ($self)
{
	my %sample;
	for my $place (keys $self->{databases}->%*)
	{
		my $database = $self->{databases}{$place};
		$sample{ $_->[0] }{"$place $_->[1]"} = $_->[2] for _sizes($database), _processes($database);
	}
	for my $kind ($self->kinds)
	{
		my ($now, $before) = map { $_->{$kind} // {} } \%sample, $self->{samples}[-1] // {};
		my @changed = grep { $now->{$_} != ($before->{$_} // -1) } sort keys %$now;
		Test::More::note("  $kind: " . join ', ', map { "$_ = $now->{$_}" } @changed) if @changed;
	}
	push $self->{samples}->@*, \%sample;
	return;
}

sub _rows ($database, $query)
{
	return map { [ split /\|/ ] } split /\n/, $database->sql($query);
}

sub _sizes ($database)
{
	my @files = glob $database->server->data_dir . '/{base/pgsql_tmp/*,pg_replslot/*/*.spill}';
	return _rows($database, $SIZES), [ temporary_files => 'files', scalar @files ];
}

sub _processes ($database)
{
	my @processes = _rows($database, $PROCESSES);
	return [ processes => 'count', scalar @processes ], map { _process(@$_) } @processes;
}

# Nothing, for a process that has just ended.
sub _process ($pid, $name)
{
	local $SIG{__DIE__} = 'DEFAULT';
	my ($private) = (eval { slurp_file("/proc/$pid/status") } // '') =~ /^RssAnon:\s*(\d+)/m or return;

	# PostgreSQL itself keeps the files of living tables open, up to a limit.
	my @descriptors = grep { (readlink($_) // '') !~ m{/(?:base/\d+|global)/\d+\w*\z} } glob "/proc/$pid/fd/*";
	return [ memory => "$name $pid", $private ], [ descriptors => "$name $pid", scalar @descriptors ];
}

# The values of each gauge of a kind that was there for all samples.
sub series ($self, $kind)
{
	my %series;
	for my $sample ($self->{samples}->@*)
	{
		push $series{ $_->key }->@*, $_->value for pairs(($sample->{$kind} // {})->%*);
	}
	return { map { $_ => $series{$_} } grep { $series{$_}->@* == $self->{samples}->@* } keys %series };
}

# Describes the gauges whose lowest value in the last third of the samples is above their highest in
# the first, or returns ''.  So a sawtooth is flat.  $leniency multiplies the slack.
sub risen ($self, $kind, $leniency = 1)
{
	my $series = $self->series($kind);
	my $third = int($self->{samples}->@* / 3);
	my $faults = %$series ? '' : "nothing was measured\n";
	for my $name (sort keys %$series)
	{
		my @values = $series->{$name}->@*;
		Test::More::note("$kind of $name: " . min(@values) . ' to ' . max(@values));
		my $rise = min(@values[ -$third .. -1 ]) - max(@values[ 0 .. $third - 1 ]);
		$faults .= "$name: @values\n" if $rise > $SLACK{$kind} * $leniency;
	}
	return $faults;
}

1;
