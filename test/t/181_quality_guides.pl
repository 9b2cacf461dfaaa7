# The pages on masking and data quality, and the recipes, work as they are written.
use v5.36;
use PostgreSQL::Test::Utils ();
use Replication::Test;
use Replication::Test::Page qw(run_page);
use Test::More;

my ($source_server, $target_server) = start_servers();

sub run_with_source ($page, $name, %replace)
{
	my $source = $source_server->new_database($name);
	$replace{"host '${name}1', dbname '$name'"} = sprintf q{host '127.0.0.1', port '%d', dbname '%s'},
	  $source_server->port, $source->name;
	return run_page($page, databases => { source => $source, target => $target_server->new_database($name) },
		replace => \%replace);
}

run_with_source('docs/masking.md', 'crm');
run_with_source('docs/recipes.md', 'erp', '/srv/import' => PostgreSQL::Test::Utils::tempdir());
run_page('docs/data-quality.md', databases => { target => $target_server->new_database('quality') });
done_testing();
