# cut_over with reverse, to a former source whose owner is no superuser; and falling back to it.
use v5.36;
use Replication::Test;
use Test::More;

my ($old_server, $new_server) = start_servers(target => 'wal_level = logical');

my $SHOP = <<~'SQL';
	CREATE TYPE status AS ENUM ('new', 'paid');
	CREATE SEQUENCE invoices;
	CREATE TABLE customers (id serial PRIMARY KEY, email text NOT NULL UNIQUE);
	CREATE TABLE orders (
		id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer int REFERENCES customers ON DELETE CASCADE,
		status status DEFAULT 'new', net numeric, gross numeric GENERATED ALWAYS AS (net * 2) STORED);
	CREATE TABLE audit (what text);
	CREATE TABLE archive (was audit);
	CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.audit VALUES (tg_op); RETURN NULL; END';
	CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON orders FOR EACH ROW EXECUTE FUNCTION audit();
	SQL
my $ROWS = <<~'SQL';
	INSERT INTO customers (email) VALUES ('a'), ('b');
	INSERT INTO orders (customer, net) VALUES (1, 10), (2, 20), (2, 30);
	INSERT INTO archive VALUES ('(old)');
	SQL

sub migration ($name, %options)
{
	my $old = $old_server->new_database($name);
	my $owner = $old_server->new_owner($old, 'REPLICATION');
	$old->as($owner)->sql($SHOP . $ROWS);
	return new_flow($name, source => $old->as($owner), user => $owner, %options);
}

sub cut_over ($flow, %arguments)
{
	return $flow->target->error('CALL ' . $flow->call_text('cut_over', timeout => '60s', %arguments));
}

sub way_back_of ($flow)
{
	return $flow->with(name => $flow->name . '_reverse');
}

sub refused ($flow, $pattern, $name)
{
	like(cut_over($flow, reverse => 'true'), qr/\A(?=.*^HINT).*$pattern/ms, "refuses $name");
	return is($flow->target->sql('SELECT flow, state FROM replication.flow_status'),
		$flow->name . '|replicating', 'and the flow goes on alone');
}

my $flow = migration('move', capture => 'log');
my ($old, $new, $back) = ($flow->source, $flow->target, way_back_of($flow));
$new->sql($SHOP . 'ALTER TABLE customers ADD only_here text');

# No flow may run this expression, but each side computes its own.
$_->sql(<<~'SQL') for $old, $new;
	CREATE FUNCTION size_of(audit) RETURNS int LANGUAGE sql IMMUTABLE RETURN length(($1).what);
	ALTER TABLE archive ADD size int GENERATED ALWAYS AS (size_of(was)) STORED;
	SQL
$flow->add_schema('public')->start->sync;
my $versions = $old->sql('SELECT xmin FROM orders');
is(cut_over($flow, reverse => 'true'), '', 'cuts over, and starts the way back');
is($old->sql('SELECT xmin FROM orders'), $versions, 'which writes nothing at first');
$new->sql(<<~'SQL');
	INSERT INTO customers (email) VALUES ('c'); INSERT INTO orders (customer, net) VALUES (3, nextval('invoices'));
	UPDATE orders SET status = 'paid'; DELETE FROM customers WHERE id = 2; INSERT INTO archive VALUES ('(new)');
	SQL
$back->converges('writes that follow at once reach the old server, and its triggers keep still');
is($flow->status('state') . ' ' . $back->status('state, capture'), 'stopped replicating|log', 'one flow has taken over');
is($back->status('sum(rows_loaded)', 'table_status'), 0, 'without a load');
is($new->sql('SELECT count(*) FROM audit'), 10, 'nothing came back');
is($new->sql(q{SELECT sum(rows), sum(missing + extra + different) FROM replication.verify('move_reverse')}), '16|0', 'verify works on it');
unlike($new->sql(q{SELECT replication.export_flow('move_reverse')}), qr/trust/, 'its definition trusts nothing any more');
$flow->refuses('start_flow', {}, qr/would go round for ever/, 'the first flow cannot start beside it');

is(cut_over($back), '', 'the way back can be cut over in its turn');
is( $old->sql(q{INSERT INTO customers (email) VALUES ('d') RETURNING id; INSERT INTO orders DEFAULT VALUES RETURNING id, nextval('invoices')}),
	"4\n5|2", 'and the old server goes on from the new one\'s numbers');
$flow->start->converges('the migration can then be tried again');
like(cut_over($flow, reverse => 'true'), qr/"move_reverse" already exists.*drop_flow/s, 'once the former way back is dropped');
$back->drop;
$flow->finish;

$flow = migration('shaped', capture => 'trigger', target_schema => 'shop');
($old, $new, $back) = ($flow->source, $flow->target, way_back_of($flow));
$flow->add_schema('public')->add_table('customers', projection => 'id, upper(email) AS email')->start->sync;
refused($flow, qr/customers has a projection/, 'a computed column');
$flow->call('alter_table', source_table => 'customers', projection => 'id, email AS mail', filter => 'id > 0');
refused($flow, qr/customers has a filter/, 'a filter');
$flow->call('alter_table', source_table => 'customers', reset => ['filter'], on_delete => 'ignore');
refused($flow, qr/customers keeps rows/, 'rows that are kept');
$flow->call('alter_table', source_table => 'customers', reset => ['on_delete']);
$old->sql('REVOKE DELETE ON audit FROM CURRENT_USER');
refused($flow, qr/audit.*lacks a permission/s, 'a table that we may not write');
$old->sql('GRANT DELETE ON audit TO CURRENT_USER');

is(cut_over($flow, reverse => 'true'), '', 'renamed columns and another schema can be reversed');
$new->sql(q{INSERT INTO shop.customers (mail) VALUES ('c'); INSERT INTO shop.orders (customer, net) VALUES (3, 1)});
$new->sql($flow->events('remaining SQL'));
$new_server->crash_and_restart;
$new->sql('UPDATE shop.orders SET net = 7');
$back->converges(
	'also after the remaining SQL and a crash',
	[ 'TABLE customers', 'SELECT id, mail FROM shop.customers' ],
	[ 'TABLE orders', 'SELECT id, customer, status, net, gross FROM shop.orders' ]);
is($old->sql(q{SELECT count(*) FROM pg_attribute WHERE attrelid = 'orders'::regclass AND attnum > 0}), 5, 'the old table keeps its columns');
$back->drop;
$flow->finish;

$flow = migration('trusting');
$flow->target->sql(q{CREATE TABLE audit (what text); INSERT INTO audit VALUES ('only here')});
$flow->add_schema('public', on_existing_rows => 'trust')->start->sync->source->sql(q{INSERT INTO audit VALUES ('later')});
is( $flow->sync->target->sql('TABLE audit; SELECT count(*) FROM orders'),
	"only here\nlater\n3", 'a local table is trusted too, unless the flow creates it');
$flow->call('repair')->converges('and repair reads it all the same');
$flow->finish;

done_testing();
