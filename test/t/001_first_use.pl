# The shop of scripts/demo, read by a role that is no superuser.
use v5.36;
use FindBin;
use PostgreSQL::Test::Utils qw(slurp_file);
use Replication::Test;
use Test::More;

my $demo = "$FindBin::RealBin/../../scripts/demo.d";
my ($source_server) = start_servers();

sub shop_flow ($name, $capture, %options)
{
	my $source = $source_server->new_database($name);
	my $owner = $source_server->new_owner($source, q{REPLICATION PASSWORD 'open sesame'});
	$source_server->demand_password($owner);
	$source->as($owner)->sql(slurp_file("$demo/shop.sql"));
	return new_flow($name, capture => $capture, source => $source, user => $owner, password => 'open sesame', %options);
}

sub check_created_targets ($flow)
{
	my $columns = <<~'SQL';
		SELECT relname, attname, format_type(atttypid, atttypmod) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
		WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND attnum > 0 ORDER BY relname, attnum
		SQL
	my $target = $flow->target;
	$flow->is($target->sql($columns), $flow->source->sql($columns), 'targets have the columns and types');
	$flow->is(
		$target->sql(
			q{SELECT contype, count(*) FROM pg_constraint
				WHERE connamespace = 'public'::regnamespace AND contype <> 'n' GROUP BY 1}),
		'p|4',
		'targets have primary keys and no other constraint');
	$flow->is($target->sql(<<~'SQL'), "customer_id|f\nemail|f", 'other indexes are copied, as non-unique');
			SELECT pg_get_indexdef(indexrelid, 1, true), indisunique FROM pg_index
			WHERE indrelid IN ('customers'::regclass, 'orders'::regclass) AND NOT indisprimary ORDER BY 1
			SQL
	return;
}

sub check_indexes ($flow)
{
	return $flow->is($flow->target->sql(<<~'SQL'), '', 'amcheck finds heaps and indexes sound');
		CREATE EXTENSION amcheck;
		SELECT msg FROM pg_class c, verify_heapam(c.oid, check_toast => true)
		WHERE relnamespace = 'public'::regnamespace AND relkind = 'r';
		SELECT bt_index_parent_check(oid, heapallindexed => true) FROM pg_class
		WHERE relnamespace = 'public'::regnamespace AND relkind = 'i' \g /dev/null
		SQL
}

sub whole_schema ($capture)
{
	my $flow = shop_flow('shop', $capture)->add_schema('public');
	$flow->is($flow->status('state'), 'created', 'a new flow is "created"');
	$flow->start->converges('the load');
	check_created_targets($flow);
	$flow->is($flow->status('state, healthy, capture, last_error'), "replicating|t|$capture|", 'flow_status');
	$flow->is(
		$flow->status('count(*), sum(rows_loaded), min(state), max(state)', 'table_status'),
		'5|105500|replicating|replicating',
		'table_status after the load');
	$flow->is($flow->status('count(*)', 'load_progress'), 0, 'load_progress is empty after the load');

	$flow->source->sql(<<~'SQL');
		INSERT INTO products (id, title, price) VALUES (501, 'Vase', 12), (502, 'Tray', 8);
		UPDATE products SET price = price * 1.1, tags = tags || '{sale}' WHERE id <= 3;
		UPDATE customers SET email = upper(email) WHERE id % 100 = 0;
		DELETE FROM orders WHERE id % 1000 = 0;
		DELETE FROM page_views WHERE product_id = 7;
		SQL
	$flow->converges('inserts, updates and deletes');
	$flow->is($flow->status('sum(inserts), sum(updates), sum(deletes)', 'table_status'), '2|53|110',
		'they are counted');
	check_indexes($flow);
	return $flow->finish;
}

sub shaped_under_writes ($capture)
{
	my $flow = shop_flow('sales', $capture, target_schema => 'erp');
	my ($projection, $filter) = ('id, customer_id, amount * 0.92 AS amount_eur', q{status <> 'draft'});
	my $shoppers = $flow->source->start_writers(slurp_file("$demo/shopping.sql"), qw(--client 2 --rate 200));

	$flow->add_schema('public', exclude_tables => ['page_views']);
	$flow->add_table('public.orders', projection => $projection, filter => $filter)->start->sync;
	$flow->wait_until('live changes', sub { $flow->status('sum(deletes) > 20', 'table_status') eq 't' });
	$shoppers->stop;
	$flow->converges(
		'add_table overrides add_schema',
		[ "SELECT $projection FROM orders WHERE $filter", 'TABLE erp.orders' ],
		map { [ "TABLE $_", "TABLE erp.$_" ] } qw(customers products order_lines));
	$flow->is($flow->target->sql(q{SELECT to_regclass('erp.page_views')}), '', 'an excluded table is left out');
	return $flow->finish;
}

for my $capture (captures())
{
	whole_schema($capture);
	shaped_under_writes($capture);
}
done_testing();
