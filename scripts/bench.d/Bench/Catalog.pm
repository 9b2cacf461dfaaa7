# The benchmarks: which work we do, whom we are compared with, and what the goal is.
#
# An entry is a contender on a work.  All figures are costs, and a goal is the least ratio of the
# other's cost to ours.
package Bench::Catalog;

use v5.36;
use Bench::Contenders qw(extension floor idle_flows pgcopydb subscription unreplicated verification);
use Bench::Files qw(comparison file_scan refill);
use Bench::MySQL ();
use Bench::Works qw(works);
use Exporter 'import';
use File::Basename qw(basename dirname);
use List::Util qw(pairmap);
use Module::Load qw(load);

our @EXPORT_OK = qw(benchmark benchmarks built_in entry group in_unit limit ours ourselves);

my @DRAINS = (
	pgbench => 'Drain pgbench transactions',
	scattered => 'Drain scattered one-row updates',
	insert => 'Drain one large insert',
	update => 'Drain one large update of an indexed column');
my @SHAPES = (
	narrow => 'narrow rows',
	columns => '200 columns',
	uuid => 'uuid key',
	text => 'text key',
	composite => 'composite key',
	toast => '48 kB values',
	keyless => 'no key',
	partitioned => 'partitioned target',
	tables => 'many small tables');

# What each write mode holds of the source's present rows.
my $COLUMNS = 'id, customer, amount, placed, status, note';
my @WRITE_MODES = (
	soft_delete => "SELECT $COLUMNS FROM t WHERE change_type <> 'D'",
	append =>
	  "SELECT $COLUMNS FROM (SELECT DISTINCT ON (id) * FROM t ORDER BY id, change_seq DESC) t WHERE change_type <> 'D'",
	history => "SELECT $COLUMNS FROM t WHERE valid_to IS NULL");

my %works;

sub entry ($work, $label, $measure)
{
	return { work => $works{$work}, label => $label, measure => $measure };
}

sub ours ($work, $label = 'replication', %options)
{
	return { entry($work, $label, sub ($trial) { extension($trial, %options) })->%*, needs_extension => 1 };
}

sub with_triggers ($work) { return ours($work, 'trigger capture', flow => { capture => 'trigger' }) }
sub built_in ($work, $goal) { return { entry => entry($work, 'built-in subscription', \&subscription), goal => $goal } }
sub ourselves ($work, $label, $goal) { return { entry => ours($work), label => $label, goal => $goal } }
sub limit ($limit) { return { label => 'limit', limit => $limit, goal => 1 } }

sub benchmark ($name, $title, $ours, @against)
{
	return {
		name => $name,
		title => $title,
		unit => 's',
		ours => $ours,
		against => \@against,
		floor => entry($ours->{work}{name}, 'floor', \&floor) };
}

sub in_unit ($unit, $benchmark)
{
	return { %$benchmark, unit => $unit, $unit =~ /^(?:ms|MB|% of a core)$/ ? (floor => undef) : () };
}

sub group ($group, @benchmarks)
{
	return map { +{ %$_, group => $group } } @benchmarks;
}

# The proxy takes processor time from the servers, so it is in the way on both sides of the ratio.
sub at_a_distance ($work, $title)
{
	return benchmark(
		"distant_$work",
		"$title, 20 ms round trip",
		ours($work, '20 ms', delay_ms => 10),
		{ entry => ours($work, 'no delay', delay_ms => 0), goal => 0.8 });
}

# The filter keeps nearly all rows, and the projection every indexed column.
sub shaped ($work, $title)
{
	my %table = (
		projection => 'id, customer, amount * 0.92 AS amount_eur, placed, upper(status) AS status, note',
		filter => 'customer % 100 <> 0');
	my $pair = [ "SELECT $table{projection} FROM t WHERE $table{filter}", 'TABLE t' ];
	return benchmark(
		"shaped_$work",
		"$title, with a projection and a filter",
		ours($work, 'shaped', table => \%table, pairs => [$pair]),
		ourselves($work, 'plain', 0.8));
}

sub large ($work, $title)
{
	my $ours = ours("large_$work");
	return (
		in_unit('us a row', benchmark("large_$work", $title, $ours, ourselves($work, 'usual size', 1 / 1.3))),
		in_unit('MB', benchmark("large_$work", "$title: private memory of a process", $ours, limit(256))));
}

sub write_mode ($mode, $present_rows)
{
	my %options = (flow => { write_mode => $mode }, pairs => [ [ 'TABLE t', $present_rows ] ]);
	return (
		benchmark("${mode}_load", "Load, $mode mode", ours('load', $mode, %options), built_in('load', 1)),
		benchmark("${mode}_drain", "Drain, $mode mode", ours('mixed', $mode, %options), built_in('mixed', 1)));
}

sub idle ($capture)
{
	my $ours = { entry('idle', $capture, sub ($trial) { idle_flows($trial, $capture) })->%*, needs_extension => 1 };
	return in_unit('% of a core',
		benchmark("idle_$capture", "Ten idle sources with 500 tables, $capture capture", $ours, limit(2)));
}

sub compared_file ()
{
	my $title = 'Compare a CSV file of which 1% has changed';
	my $ours = { entry('file', 'compare', \&comparison)->%*, needs_extension => 1 };
	my $refill = { entry => entry('file', 'TRUNCATE and INSERT', \&refill), goal => 4 };
	return (
		{ benchmark('compare', $title, $ours, $refill)->%*, floor => entry('file', 'floor', \&file_scan) },
		in_unit('MB', benchmark('compare', "$title: private memory of a process", $ours, limit(256))));
}

sub no_slower ($work, $title)
{
	return benchmark($work, $title, ours($work), built_in($work, 1));
}

sub from_mariadb ()
{
	my $ours = sub ($work) { +{ entry($work, 'replication', \&Bench::MySQL::extension)->%*, needs_extension => 1 } };
	my $load = benchmark(
		'mysql_load', 'Load a sysbench table from MariaDB', $ours->('mysql_load'),
		{ entry => entry('mysql_load', 'pgloader', \&Bench::MySQL::pgloader), goal => 5 },
		{ entry => entry('mysql_load', 'mysql_fdw', \&Bench::MySQL::wrapper), goal => 2 });
	my $drain = benchmark(
		'mysql_drain', 'Drain sysbench transactions from MariaDB', $ours->('mysql_drain'),
		{ entry => entry('mysql_drain', 'MariaDB replica', \&Bench::MySQL::own_replica), goal => 4 });
	return ({ %$load, floor => entry('mysql_load', 'floor', \&Bench::MySQL::reading) }, { %$drain, floor => undef });
}

# Each module in Group/ is a group of that name, with the methods works($scale) and contests().
sub group_modules ()
{
	my @modules = map { 'Bench::Group::' . basename($_, '.pm') } glob dirname(__FILE__) . '/Group/*.pm';
	load $_ for @modules;
	return @modules;
}

sub benchmarks ($scale)
{
	my @modules = group_modules();
	%works = (works($scale), map { $_->works($scale) } 'Bench::MySQL', @modules);
	my $load = 'Load a table with three indexes';
	my $lag = 'Commit to visible at 500 transactions a second, p99';
	return (
		group(
			'default',
			benchmark(
				'load', $load, ours('load'),
				built_in('load', 4),
				{ entry => entry('load', 'pgcopydb', \&pgcopydb), goal => 2 }),
			pairmap { benchmark($a, $b, ours($a), built_in($a, 3)) } @DRAINS),
		group(
			'trigger',
			pairmap { benchmark("trigger_$a", "$b, trigger capture", with_triggers($a), built_in($a, 2)) } @DRAINS),
		group(
			'lag',
			in_unit('ms', benchmark('latency', $lag, ours('latency'), built_in('latency', 0.5))),
			in_unit('ms', benchmark('trigger_latency', "$lag, trigger capture", with_triggers('latency'), limit(100)))),
		group(
			'source',
			in_unit(
				'ms',
				benchmark(
					'overhead',
					'A pgbench transaction under the triggers of a paused flow',
					with_triggers('application'),
					{ entry => entry('application', 'no triggers', \&unreplicated), goal => 0.85 }))),
		group('wrappers', compared_file()),
		group('idle', map { idle($_) } qw(log trigger)),
		group('distant', pairmap { at_a_distance($a, $b) } load => $load, @DRAINS),
		group('shaped', pairmap { shaped($a, $b) } load => $load, @DRAINS[ 2 .. $#DRAINS ]),
		group(
			'check',
			benchmark(
				'verify',
				'Verify an equal table',
				{ entry('load', 'verify', \&verification)->%*, needs_extension => 1 },
				ourselves('load', 'our load', 1))),
		group('mysql', from_mariadb()),
		group(
			'large',
			large('insert', 'Drain a transaction 20 times the size'),
			large('load', 'Load a table 10 times the size')),
		group(
			'wide',
			(pairmap { (no_slower("${a}_load", "Load, $b"), no_slower("${a}_drain", "Drain, $b")) } @SHAPES),
			no_slower('delete', 'Drain one large delete'),
			pairmap { write_mode($a, $b) } @WRITE_MODES),
		map { group(lc s/.*:://r, $_->contests) } @modules);
}

1;
