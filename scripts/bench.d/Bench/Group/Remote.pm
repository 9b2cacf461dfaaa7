# Loads and drains to another PostgreSQL, by a flow that runs in a second database of the target's server.
package Bench::Group::Remote;

use v5.36;
use Bench::Catalog qw(benchmark built_in entry);
use Bench::Outbound qw(time_outbound);
use Replication::Test::Remote;

sub works ($class, $scale) { return }

sub contests ($class)
{
	return (
		_contest('load', 'Load a table with three indexes', 1.5),
		_contest('pgbench', 'Drain pgbench transactions', 1.5),
		_contest('scattered', 'Drain scattered one-row updates', 1));
}

sub _contest ($work, $title, $goal)
{
	my $ours = { entry($work, 'replication to another PostgreSQL', \&_measure)->%*, needs_extension => 1 };
	return benchmark("remote_$work", "$title, to another PostgreSQL", $ours, built_in($work, $goal));
}

sub _measure ($trial)
{
	my $hub = $trial->new_target;
	my $flow = Replication::Test::Remote->new('bench', source => $trial->source, target => $hub, remote => $trial->target);
	my $figures = time_outbound($trial, $flow->add_schema('public'));
	$trial->check_equal;
	$flow->drop;
	$trial->drop($hub);
	return $figures;
}

1;
