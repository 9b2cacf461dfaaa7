# How the calls and views that manage flows grow with the tables, and with the flows.
#
# One trial takes a flow through its life and times each step.  A step's figure goes by a unit of
# its own, so that all benchmarks share the trial.
package Bench::Group::Calls;

use v5.36;
use Bench::Catalog qw(benchmark entry);
use Carp;
use List::Util qw(min pairmap);
use POSIX qw(ceil);
use Replication::Test::Flow;

my $READINGS = 10;
my $SINGLE_CALLS = 100;

my @TABLE_STEPS = (
	add_table => 'add_table, all in one statement',
	remove_table => 'remove_table, all in one statement',
	add_schema => 'add_schema',
	start => 'start_flow and the first wait_for_sync',
	wait_for_sync => 'wait_for_sync with nothing to do',
	views => 'Read flow_status, table_status and load_progress',
	verify => 'verify',
	repair => 'repair',
	cut_over => 'cut_over');
my @CALL_STEPS = (alter_table => 'alter_table', pause_table => 'pause_table');
my @TRIGGER_STEPS = (
	start => 'start_flow and the first wait_for_sync, trigger capture',
	drop_flow => 'drop_flow, trigger capture');

sub work ($name, $tables, $flows = 1)
{
	return $name => { name => $name, tables => $tables, flows => $flows, setup => <<~"SQL" };
		SELECT format('CREATE TABLE t%s (id serial PRIMARY KEY, n int); INSERT INTO t%1\$s (n) SELECT generate_series(1, 10)', n)
		FROM generate_series(1, $tables) n \\gexec
		SELECT
		SQL
}

sub works ($class, $scale)
{
	return (
		work(calls => ceil(200 * $scale)),
		work(large_calls => ceil(2000 * $scale)),
		work(calls_flows => 5, ceil(10 * $scale)),
		work(large_calls_flows => 5, ceil(100 * $scale)));
}

sub unit ($step, $each) { return "ms a $each ($step)" }

# The figure of $sql, which does $count of what "each" names.
sub step ($trial, $step, $each, $count, $sql)
{
	return unit($step, $each) => 1000 * $trial->timed(sub { $trial->target->sql($sql) })->{s} / $count;
}

sub new_flow ($trial, $name, %options)
{
	return Replication::Test::Flow->new($name, source => $trial->source, target => $trial->target, %options);
}

sub reading_views ()
{
	return "\\o /dev/null\n" . join '', map { "TABLE replication.$_;" x $READINGS } qw(flow_status table_status load_progress);
}

sub starting ($flow) { return 'SELECT ' . $flow->call_text('start_flow') . '; ' . $flow->sync_text }

sub comparing ($flow, $function, $count)
{
	return "DO \$\$ BEGIN ASSERT (SELECT count(*) = $count AND sum(missing + extra + different) = 0 FROM "
	  . $flow->call_text($function)
	  . '); END $$';
}

sub life_with_log ($trial)
{
	my $count = $trial->work->{tables};
	my $calls = min($count, $SINGLE_CALLS);
	my $flow = new_flow($trial, 'bench', capture => 'log');
	my $per_table = sub ($step, $sql, $times = 1) { step($trial, $step, 'table', $count * $times, $sql) };
	my $for_all = sub ($call) {
		$per_table->($call, "SELECT count(replication.$call('bench', 't' || n)) FROM generate_series(1, $count) n");
	};
	my $one_by_one = sub ($call, $more = '') {
		step($trial, $call, 'call', $calls, join '', map { "SELECT replication.$call('bench', 't$_'$more);" } 1 .. $calls);
	};
	my @figures = (
		$for_all->('add_table'),
		$one_by_one->('alter_table', ", on_delete => 'follow'"),
		$one_by_one->('pause_table'),
		$for_all->('remove_table'),
		$per_table->('add_schema', 'SELECT ' . $flow->call_text('add_schema', source_schema => 'public')),
		$per_table->('start', starting($flow)),
		$per_table->('wait_for_sync', "@{[ $flow->sync_text ]};" x $READINGS, $READINGS),
		$per_table->('views', reading_views(), $READINGS),
		(map { $per_table->($_, comparing($flow, $_, $count)) } qw(verify repair)),
		$per_table->('cut_over', 'CALL ' . $flow->call_text('cut_over')));
	$flow->drop;
	return {@figures};
}

sub life_with_triggers ($trial)
{
	my $count = $trial->work->{tables};
	my $flow = new_flow($trial, 'bench', capture => 'trigger')->add_schema('public');
	my @figures = step($trial, 'start', 'table', $count, starting($flow));
	$trial->target->sql(comparing($flow, 'verify', $count));
	push @figures, unit('drop_flow', 'table') => 1000 * $trial->timed(sub { $flow->drop })->{s} / $count;
	croak 'capture is left on the source' if $flow->leftovers;
	return {@figures};
}

# The flows only load, since a source has ten replication slots by default.
sub many_flows ($trial)
{
	my @names = map { "site$_" } 1 .. $trial->work->{flows};
	my $first = new_flow($trial, 'bench');
	my $defining = join '', map { <<~"SQL" } @names;
		SELECT replication.create_flow('$_', source => 'bench', target_schema => '$_', load_type => 'initial_only');
		SELECT replication.add_schema('$_', 'public');
		SELECT replication.start_flow('$_');
		SQL
	my $waiting = join '', map { "CALL replication.wait_for_sync('$_');" } @names;
	return {
		step($trial, 'define', 'flow', scalar @names, $defining . $waiting),
		step($trial, 'views', 'flow', @names * $READINGS, reading_views()) };
}

sub growth ($work, $label, $measure, $each, @steps)
{
	my ($usual, $large) = map { +{ entry($_, $label, $measure)->%*, needs_extension => 1 } } $work, "large_$work";
	my $what = $each eq 'flow' ? 'flows' : 'tables';
	my $against = { entry => $usual, label => 'usual size', goal => 1 / 1.5 };
	return pairmap {
		+{  benchmark("calls_${label}_$a", "$b: 10 times the $what", $large, $against)->%*,
			unit => unit($a, $each),
			floor => undef }
	}
	@steps;
}

sub contests ($class)
{
	return (
		growth('calls', 'log', \&life_with_log, table => @TABLE_STEPS),
		growth('calls', 'log', \&life_with_log, call => @CALL_STEPS),
		growth('calls', 'trigger', \&life_with_triggers, table => @TRIGGER_STEPS),
		growth(
			'calls_flows', 'flows', \&many_flows, 'flow',
			define => 'Define, start and load flows of five tables',
			views => 'Read the three views'));
}

1;
