# The README and the guides in docs/ work as they are written.
use v5.36;
use Replication::Test;
use Replication::Test::Page qw(run_page);
use Test::More;

my ($source_server, $target_server) = start_servers();
my $source_address = q{host '127.0.0.1', port '} . $source_server->port . q{'};

# The guides leave the choice of capture to the rights of the role.
sub new_source ($role, $capture)
{
	$source_server->database('postgres')
	  ->sql("ALTER ROLE $role " . ($capture eq 'log' ? 'REPLICATION' : 'NOREPLICATION'));
	return $source_server->new_database($role, "OWNER $role")->as($role);
}

sub server_options ($database)
{
	return "$source_address, dbname '@{[ $database->name ]}'";
}

sub over_tcp ($database)
{
	return sprintf 'host=127.0.0.1 port=%d dbname=%s', $database->server->port, $database->name;
}

sub test_migration ($capture)
{
	my ($old, $new) = (new_source('shop', $capture), $target_server->new_database('shop'));
	run_page(
		'docs/migration.md',
		databases => { old => $old, target => $new },
		replace => {
			'host=old-db dbname=shop' => over_tcp($old),
			'host=new-db dbname=shop' => over_tcp($new),
			q{host 'old-db', dbname 'shop'} => server_options($old)
		}
	);
	return $new->wait_for('SELECT count(*) FROM replication.flow_status', 0);
}

sub test_consolidation ($capture)
{
	my %regions = map { $_ => new_source('erp', $capture) } qw(eu jp us);
	my $target = $target_server->new_database('reporting');
	run_page(
		'docs/consolidation.md',
		databases => { %regions, regions => [ values %regions ], target => $target },
		replace => { map { ("host 'erp-$_', dbname 'erp'" => server_options($regions{$_})) } keys %regions }
	);
	is($target->sql(q{SELECT capture FROM replication.flow_status WHERE flow = 'erp_us'}),
		$capture, "that ran under $capture");
	$target->sql('SELECT replication.drop_flow(flow) FROM replication.flow_status');
	return $target->wait_for('SELECT count(*) FROM replication.flow_status', 0);
}

sub test_readme ($capture)
{
	my $source = new_source('erp_owner', $capture);
	$source->sql(<<~'SQL');
		CREATE TABLE customers (id int PRIMARY KEY);
		CREATE TABLE orders (id int PRIMARY KEY, customer_id int, amount numeric, status text);
		INSERT INTO customers SELECT generate_series(1, 1000);
		INSERT INTO orders SELECT n, 1, n, CASE n % 10 WHEN 0 THEN 'draft' ELSE 'paid' END FROM generate_series(1, 10000) n;
		SQL
	return run_page(
		'README.md',
		databases => { target => $target_server->new_database('readme') },
		replace => { q{host 'erp1', dbname 'erp'} => server_options($source) });
}

sub test_rights ()
{
	my $source = new_source('erp_owner', 'trigger');
	my $target = $target_server->new_database('warehouse');
	$source->sql(q{CREATE TABLE t AS SELECT 1 AS id; ALTER ROLE erp_owner PASSWORD 'secret'});
	$source_server->demand_password('erp_owner');
	$target->sql('CREATE EXTENSION replication CASCADE; CREATE ROLE loader;'
		  . "CREATE SERVER erp FOREIGN DATA WRAPPER postgres_fdw OPTIONS (@{[ server_options($source) ]})");
	run_page(
		'docs/operations.md',
		databases => { target => $target },
		replace => { q{'…'} => q{'secret'}, 'DATABASE warehouse' => 'DATABASE ' . $target->name });
	$target->as('loader')->sql(<<~'SQL');
		SELECT replication.create_flow('own', source => 'erp', target_schema => 'erp'),
		       replication.add_table('own', 't'), replication.start_flow('own');
		SQL
	return $target->wait_for('SELECT state, rows_loaded FROM replication.table_status', 'replicating|1');
}

$source_server->database('postgres')->sql("CREATE ROLE $_ LOGIN") for qw(shop erp erp_owner);
for my $capture (captures())
{
	test_readme($capture);
	test_migration($capture);
	test_consolidation($capture);
}
test_rights();
done_testing();
