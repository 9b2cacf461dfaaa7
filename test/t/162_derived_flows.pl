# Derived tables over what flows write, and as what flows read.
use v5.36;
use Replication::Test;
use Replication::Test::Derived qw(derive install_checks);
use Replication::Test::Page qw(run_page);
use Replication::Test::Util qw(literal);
use Test::More;

my (undef, $server) = start_servers(target => "wal_level = logical\nreplication.range_size = '64kB'\njit = off");

my $ORDERS = 'CREATE TABLE orders (id int PRIMARY KEY, shop int, amount numeric(8, 2), note text)';
my $TOTALS = 'SELECT region, count(*), sum(amount), max(note) FROM orders LEFT JOIN shops ON shops.id = shop GROUP BY 1';

sub is_current ($flow, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $flow->sync->is($flow->target->sql('SELECT wrong()') . $flow->differences([ 'TABLE orders', 'TABLE orders' ]), '', $name);
}

sub follows ($flow, $sql, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$flow->source->sql($sql);
	return is_current($flow, $name);
}

sub test_life_of_a_flow ()
{
	my $flow = new_flow('life', load_workers => 2);
	my $target = install_checks($flow->target);
	$flow->source->sql("$ORDERS; INSERT INTO orders SELECT n, n % 7, n % 100, md5(n::text) FROM generate_series(1, 5000) n; ANALYZE");
	$target->sql(<<~"SQL" . derive('totals', $TOTALS) . derive('large', 'SELECT region FROM totals WHERE count > 1000'));
		$ORDERS PARTITION BY HASH (id);
		CREATE TABLE o0 PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE o1 (note text, amount numeric(8, 2), shop int, id int NOT NULL);
		ALTER TABLE orders ATTACH PARTITION o1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		CREATE TABLE shops AS SELECT n AS id, 'r' || n % 3 AS region FROM generate_series(1, 5) n;
		SQL

	is_current($flow->add_schema('public')->start, 'a load in ranges is followed');
	follows($flow, <<~'SQL', 'and so are new keys and long values');
		UPDATE orders SET id = -id WHERE id < 20; DELETE FROM orders WHERE id % 500 = 0;
		UPDATE orders SET note = 'z' || (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n) WHERE id = 21;
		SQL
	follows($flow, 'UPDATE orders SET shop = 3 WHERE id = 21', 'and one that an update did not send');
	$target->sql('UPDATE orders SET amount = 0 WHERE id < 30; DELETE FROM orders WHERE id > 4990');
	is_current($flow->call('repair'), 'and a repair');
	follows($flow, q{BEGIN; TRUNCATE orders; INSERT INTO orders VALUES (1, 1, 1, 'a'); COMMIT}, 'and TRUNCATE');

	$target->sql(derive('shares', 'SELECT 100 / amount AS share FROM orders'));
	$flow->source->sql('UPDATE orders SET amount = 0');
	$flow->fails_with(qr/division by zero.*derived table public.shares/, 'an error in the query stops the flow');
	$target->sql('DROP TABLE shares');
	is_current($flow->resume, 'and nothing is lost');
	$flow->finish;
	return;
}

sub test_virtual_column ()
{
	return if $server->major < 18;
	my $flow = new_flow('virtual');
	$flow->source->sql("$ORDERS; INSERT INTO orders SELECT n, n % 7, n FROM generate_series(1, 1000) n");
	install_checks($flow->target)->sql("$ORDERS; ALTER TABLE orders ADD gross numeric GENERATED ALWAYS AS (amount * 1.2);"
		  . derive('gross', 'SELECT shop, sum(gross) FROM orders GROUP BY 1'));
	$flow->add_schema('public')->start->sync;
	$flow->source->sql('UPDATE orders SET amount = 5 WHERE id = 1; DELETE FROM orders WHERE id = 2');
	$flow->sync->is($flow->target->sql('SELECT wrong()'), '', 'a virtual generated column of the target is followed');
	$flow->finish;
	return;
}

sub test_source_ddl ()
{
	my $flow = new_flow('ddl');
	my $target = install_checks($flow->target);
	my $remedy = qr/derived table public.sums depends/;
	$flow->source->sql("$ORDERS; INSERT INTO orders VALUES (1, 1, 1)");
	$flow->add_schema('public')->start->sync;
	$target->sql(derive('sums', 'SELECT shop, sum(amount) FROM orders GROUP BY 1'));

	follows($flow, 'ALTER TABLE orders ADD extra int DEFAULT 1, ALTER note TYPE varchar(9); ALTER TABLE orders RENAME shop TO store;'
		  . 'INSERT INTO orders VALUES (2, 1, 2)', 'source DDL that breaks nothing is followed');
	for my $ddl ('ALTER TABLE orders ALTER amount TYPE float8', "DROP TABLE orders; $ORDERS", 'ALTER TABLE orders DROP amount')
	{
		$flow->source->sql("$ddl; INSERT INTO orders SELECT coalesce(max(id), 0) + 1, 5 FROM orders");
		$flow->fails_with($remedy, 'the flow stops for: ' . substr $ddl, 0, 36);
		$flow->like($flow->status('remedy'), qr/drop_derived_table\('public.sums'\)/, 'with the remedy');
		$target->sql(q{SELECT replication.drop_derived_table('sums')});
		$flow->resume->converges('which works', [ 'SELECT id FROM orders', 'SELECT id FROM orders' ]);
		$target->sql(derive('sums', 'SELECT sum(amount) FROM orders'));
	}
	$flow->finish;
	return;
}

sub test_as_source ($capture)
{
	my $hub = install_checks($server->new_database('hub'));
	$hub->sql("$ORDERS; INSERT INTO orders VALUES (1, 1, 5), (2, 1, 6), (3, 2, 7);"
		  . derive('sums', 'SELECT shop, sum(amount) FROM orders GROUP BY 1')
		  . derive('shops', 'SELECT shop FROM orders'));
	my $flow = new_flow('onward', source => $hub, capture => $capture)->add_table('sums')->add_table('shops')->start->sync;

	$hub->sql('UPDATE orders SET amount = 1 WHERE id = 1; DELETE FROM orders WHERE id > 1; INSERT INTO orders VALUES (4, 4, 4)');
	$flow->converges('a flow reads derived tables', map { [ "TABLE $_", "TABLE $_" ] } qw(sums shops));
	$hub->sql('TRUNCATE orders');
	$flow->converges('also when they are recomputed', map { [ "TABLE $_", "TABLE $_" ] } qw(sums shops));
	$flow->drop;
	return;
}

sub test_as_target ()
{
	my $flow = new_flow('refused');
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)');
	$flow->target->sql('CREATE TABLE u (id int);' . derive('t', 'TABLE u'));
	$flow->add_table('t')->start->fails_with(qr/cannot change the rows of derived table/, 'a flow cannot write to one');
	$flow->drop;
	return;
}

sub test_two_loads ()
{
	my $target = install_checks($server->new_database('both'));
	my %fills = (
		orders => [ $ORDERS, 'n, n % 900, n % 100, md5(n::text) FROM generate_series(1, 6000) n' ],
		shops => [ 'CREATE TABLE shops (id int PRIMARY KEY, region text)', 'n, md5((n % 9)::text) FROM generate_series(1, 3000) n' ]);
	my @flows = map { new_flow($_, target => $target, load_workers => 2) } sort keys %fills;

	$_->source->sql(sprintf '%s; INSERT INTO %s SELECT %s; ANALYZE', $fills{ $_->name }[0], $_->name, $fills{ $_->name }[1]) for @flows;
	$target->sql(join(';', map { $_->[0] } values %fills) . ';' . derive('totals', $TOTALS));
	$_->add_schema('public') for @flows;
	for my $call (qw(start_flow repair))
	{
		$target->sql('DELETE FROM orders WHERE id % 2 = 0; TRUNCATE shops');
		$target->sql(join '', 'BEGIN;', (map { 'SELECT ' . $_->call_text($call) . ';' } @flows), 'COMMIT');
		$_->sync for @flows;
		is($target->sql('SELECT wrong(), sum(count), count(*) FROM totals'), '|6000|10', "two flows feed one join at once: $call");
	}
	$_->drop for @flows;
	return;
}

sub test_subscription ()
{
	my ($publisher, $subscriber) = map { install_checks($server->new_database($_)) } qw(publisher subscriber);

	$publisher->sql("$ORDERS; INSERT INTO orders VALUES (1, 1, 5), (2, 1, 6); CREATE PUBLICATION p FOR TABLE orders;"
		  . q{SELECT pg_create_logical_replication_slot('s', 'pgoutput')});
	$subscriber->sql(<<~"SQL" . derive('sums', 'SELECT shop, sum(amount) FROM orders GROUP BY 1'));
		$ORDERS PARTITION BY RANGE (id);
		CREATE TABLE o0 PARTITION OF orders FOR VALUES FROM (0) TO (10); CREATE TABLE o1 PARTITION OF orders DEFAULT;
		SQL
	$subscriber->sql('CREATE SUBSCRIPTION s CONNECTION ' . literal($publisher->connstr) . ' PUBLICATION p WITH (create_slot = false)');
	$subscriber->wait_for('TABLE sums', '1|11.00');
	$publisher->sql('UPDATE orders SET amount = 1 WHERE id = 1; UPDATE orders SET id = 12, amount = 2 WHERE id = 2;'
		  . 'INSERT INTO orders VALUES (3, 1, 50), (4, 1, 100); DELETE FROM orders WHERE id = 3');
	$subscriber->wait_for('TABLE sums', '1|103.00');
	$publisher->sql('TRUNCATE orders');
	$subscriber->wait_for('TABLE sums', '');
	pass('a built-in subscription is followed');
	$subscriber->sql('DROP SUBSCRIPTION s');
	return;
}

sub test_stream ()
{
	my $database = install_checks($server->new_database('events'));

	$database->sql(q{SELECT replication.create_stream('clicks', 'at timestamptz', retention => '1 day');}
		  . derive('counted', 'SELECT count(*) FROM clicks'));
	like($database->error(q{SELECT replication.alter_stream('clicks', retention => 'none')}),
		qr/derived table public.counted depends/, 'a stream that a derived table reads must keep its events');
	return;
}

test_life_of_a_flow();
test_two_loads();
test_subscription();
test_stream();
test_virtual_column();
test_source_ddl();
test_as_source($_) for captures();
test_as_target();

my $reader = $server->new_database('guide');
$reader->sql('CREATE EXTENSION replication CASCADE');
run_page('docs/derived-tables.md', databases => { target => $reader });

done_testing();
