# What every TAP test starts from.
#
#     use v5.36;
#     use Replication::Test;
#     use Test::More;
#
#     start_servers();
#     for my $capture (captures())
#     {
#         my $flow = new_flow('basics', capture => $capture);
#         $flow->source->sql('CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)');
#         $flow->add_schema('public')->start;
#         $flow->converges('the load');
#         $flow->finish;
#     }
#     done_testing();
#
# A test also fails if a server's log shows a crash or a leak that the test did not cause.
package Replication::Test;

use v5.36;
use Exporter 'import';
use Replication::Test::Flow;
use Replication::Test::Proxy;
use Replication::Test::Server;
use Replication::Test::Util qw(literal wait_until);
use Test::More ();

## no critic (ProhibitAutomaticExportation)
our @EXPORT = qw(start_servers start_source new_flow new_proxy captures seed_random literal wait_until);

my ($source_server, $target_server);

# PostgreSQL's modules hide why a test died in its log file, and fill the output with each query of
# a session.  We want it the other way round.
{
	## no critic (ProhibitNoWarnings, RequireLocalizedPunctuationVars)
	no warnings 'redefine';
	*PostgreSQL::Test::BackgroundPsql::note = sub (@text) { say @text };
	$SIG{__DIE__} = sub ($error) { Test::More::diag($error) if defined $^S && !$^S };
}

# Starts the server of the sources to come, with the major under test unless one is given.
sub start_source ($major, $settings = '')
{
	return $source_server = Replication::Test::Server->launch('source' . ($major // ''),
		"wal_level = logical\n$settings", $major && Replication::Test::Server::installation($major));
}

# The optional "source" and "target" are lines for postgresql.conf, and "source_major" is a version.
# Returns both servers.
sub start_servers (%settings)
{
	start_source($settings{source_major} // $ENV{REPLICATION_SOURCE}, $settings{source} // '');
	$target_server = Replication::Test::Server->launch('target',
		"shared_preload_libraries = 'replication'\n" . ($settings{target} // ''));
	return ($source_server, $target_server);
}

# A flow between two new databases; see Replication::Test::Flow for the options.
sub new_flow ($name, %options)
{
	return Replication::Test::Flow->new(
		$name, %options,
		source => $options{source} // $source_server->new_database($name),
		target => $options{target} // $target_server->new_database($name));
}

# A link to the source server, for new_flow's "via".
sub new_proxy ()
{
	return Replication::Test::Proxy->new($source_server);
}

sub captures ()
{
	return split /[\s,]+/, $ENV{REPLICATION_CAPTURES} || 'log trigger';
}

sub seed_random ()
{
	my $seed = srand($ENV{REPLICATION_SEED} || 1 + int rand 1_000_000);
	Test::More::note("REPLICATION_SEED=$seed");
	return $seed;
}

1;
