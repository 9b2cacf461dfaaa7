# cut_over: what it refuses, and what it leaves for the application.
use v5.36;
use Replication::Test;
use Test::More;

my ($source_server) = start_servers();

my $SHOP = <<~'SQL';
	CREATE TYPE status AS ENUM ('new', 'paid');
	CREATE DOMAIN price AS numeric DEFAULT 1 CHECK (VALUE > 0);
	CREATE SEQUENCE invoices START 500;
	CREATE SEQUENCE countdown INCREMENT -2;
	CREATE SEQUENCE tickets;
	CREATE TABLE "Customers" (id serial PRIMARY KEY, email text NOT NULL UNIQUE, nick text);
	CREATE UNIQUE INDEX ON "Customers" (lower(nick)) WHERE nick <> '';
	CREATE TABLE leads (id int DEFAULT nextval('"Customers_id_seq"'), rank bigint DEFAULT nextval('countdown'));
	CREATE TABLE orders (
		id bigint GENERATED ALWAYS AS IDENTITY (INCREMENT 10) PRIMARY KEY,
		customer int REFERENCES "Customers" ON DELETE CASCADE, status status DEFAULT 'new', net price,
		gross numeric GENERATED ALWAYS AS (net * 2) STORED, invoice text DEFAULT 'R' || nextval('invoices'),
		CHECK (net < 1000));
	INSERT INTO "Customers" (email, nick) VALUES ('a', 'Al'), ('b', 'Bo');
	INSERT INTO leads DEFAULT VALUES;
	INSERT INTO orders (customer) VALUES (1), (2), (2); DELETE FROM orders WHERE id = 21;
	SELECT setval('tickets', 70, false);
	SQL
my $INSERTS = <<~'SQL';
	INSERT INTO "Customers" (email) VALUES ('c') RETURNING id;
	INSERT INTO leads DEFAULT VALUES RETURNING *;
	INSERT INTO orders (customer) VALUES (4) RETURNING id, status, net, gross, invoice;
	SELECT nextval('tickets');
	SQL
my %VIOLATIONS = (
	23502 => 'INSERT INTO "Customers" DEFAULT VALUES',
	23505 => q{INSERT INTO "Customers" (email) VALUES ('a')},
	'23505.*lower' => q{INSERT INTO "Customers" (email, nick) VALUES ('d', 'AL')},
	23503 => 'INSERT INTO orders (customer) VALUES (99)',
	'23514.*orders' => 'INSERT INTO orders (net) VALUES (1000)',
	'23514.*domain' => 'INSERT INTO orders (net) VALUES (0)',
	'428C9' => 'INSERT INTO orders (id) VALUES (1)'
);

sub cut_over ($flow, %arguments)
{
	return $flow->target->attempt('CALL ' . $flow->call_text('cut_over', %arguments));
}

sub refused ($flow, $pattern, $name, %arguments)
{
	my ($status, undef, $messages) = cut_over($flow, %arguments);
	return $flow->like($status ? $messages : 'it went through', qr/$pattern.*^HINT/ms, "refuses $name");
}

sub test_refusals ($flow)
{
	refused($flow, qr/not started/, 'a flow that is not started');
	$flow->start->sync;

	my $writers = $flow->source->start_writers('UPDATE orders SET net = 3 - net', qw(--rate 5));
	refused($flow, qr/still writes/, 'under live writes');
	$writers->stop;

	my $writer = $flow->source->session('BEGIN; DELETE FROM leads');
	refused($flow, qr/still writes.*process \d+/s, 'while a writer is open');
	$writer->quit;

	$flow->target->sql('DELETE FROM shop.leads');
	refused($flow, qr/public.leads differs.*1 rows are missing/s, 'a target that differs');
	$flow->call('repair')->call('pause_table', source_table => 'leads');
	refused($flow, qr/public.leads is paused/, 'with a paused table');
	$flow->call('resume_table', source_table => 'leads');

	my $reader = $flow->target->session('BEGIN; TABLE shop.orders');
	$flow->like((cut_over($flow, timeout => '3 seconds'))[2], qr/timeout/, 'gives up on a lock in time');
	$reader->quit;
	$flow->is($flow->status(q{state, to_regclass('shop.tickets')}), 'replicating|', 'after refusals all is as it was');
	return;
}

sub test_created ($capture)
{
	my $flow = new_flow('created', capture => $capture, target_schema => 'shop');
	$flow->source->sql($SHOP);
	test_refusals($flow->add_schema('public'));

	$flow->source->sql(q{UPDATE orders SET status = 'paid'});
	my (undef, undef, $messages) = cut_over($flow);
	$flow->is($flow->status('state') . $flow->leftovers . $flow->differences, 'stopped', 'drains, stops and cleans up');

	my $sql = $flow->status(q{max(message) FILTER (WHERE event = 'remaining SQL')}, 'events');
	$flow->like($messages, qr/NOTICE.*\n\Q$sql\E/, 'prints the remaining SQL');
	$flow->target->sql($sql);
	$flow->is(
		$flow->target->sql("SET search_path = shop; $INSERTS"),
		$flow->source->sql($INSERTS),
		'inserts go on as on the source'
	);
	$flow->like($flow->target->error("SET search_path = shop; $VIOLATIONS{$_}"),
		qr/$_/, "and meet the constraint for $_")
	  for sort keys %VIOLATIONS;
	return $flow->finish;
}

sub test_own_tables ($capture)
{
	my $flow = new_flow('own', capture => $capture);
	$flow->source->sql($SHOP);
	$flow->target->sql($SHOP =~ s/^INSERT.*//msr . q{SELECT setval('countdown', -101)});
	$flow->add_table($_) for qw("Customers" leads orders);
	$flow->is((cut_over($flow->start))[2] =~ s/^.*loading.*\n.*\n?//gmr,
		'', 'has nothing to print for tables of our own');
	$flow->is(
		$flow->target->sql($INSERTS),
		"4\n5|-103\n31|new|1|2|R503\n70",
		'moves their sequences on, and never back'
	);
	return $flow->finish;
}

sub test_late_columns ()
{
	my $flow = new_flow('late');
	my $table = 'CREATE TABLE t (id int PRIMARY KEY CHECK (id > 0));';
	$flow->target->sql($table);
	$flow->source->sql("$table INSERT INTO t VALUES (1)");
	$flow->add_schema('public')->start->sync->source->sql(<<~'SQL');
		ALTER TABLE t ADD tier int NOT NULL DEFAULT 7 CHECK (tier > 0), ADD n serial,
			ADD i int GENERATED ALWAYS AS IDENTITY, ADD twice int GENERATED ALWAYS AS (id * 2) STORED;
		CREATE DOMAIN score AS int NOT NULL CHECK (VALUE > 0);
		CREATE TABLE ranks (rank int PRIMARY KEY DEFERRABLE, scores score[]);
		INSERT INTO ranks VALUES (1), (2);
		SQL
	cut_over($flow);
	$flow->target->sql($flow->events('remaining SQL'));
	$flow->is($flow->target->sql('INSERT INTO t VALUES (4) RETURNING *'),
		'4|7|2|2|8', 'columns that were added to a table of our own fill themselves');
	$flow->like($flow->target->error('UPDATE t SET tier = 0'), qr/t_tier_check/, 'and have their constraints');
	$flow->is($flow->target->error('UPDATE ranks SET rank = 3 - rank'), '', 'a deferrable key is so again');
	$flow->like($flow->target->error("UPDATE ranks SET scores = '{$_}'"), qr/domain score/, "no score in an array is $_")
	  for qw(0 NULL);
	return $flow->finish;
}

sub test_shaped ($capture)
{
	my $source = $source_server->new_database('shaped');
	my $role = $source_server->new_owner($source, 'REPLICATION');
	$source->sql('CREATE SEQUENCE hidden; GRANT USAGE ON SEQUENCE hidden TO PUBLIC');
	$source->as($role)->sql("$SHOP ALTER TABLE orders ADD n int DEFAULT nextval('hidden')");

	my $flow = new_flow('shaped', capture => $capture, source => $source, user => $role);
	$flow->add_table('orders', target_table => 'sales', projection => 'id AS sale, customer, n')->start;
	refused($flow, qr/cannot read the position of sequence public.hidden/, 'a sequence that it cannot read');
	$source->sql("GRANT SELECT ON hidden TO $role");
	$flow->like((cut_over($flow))[2], qr/WARNING.*orders_customer_fkey/, 'warns of a constraint that does not fit');
	$flow->is($flow->target->sql('INSERT INTO sales DEFAULT VALUES RETURNING sale, n'),
		'31|3', 'follows a renamed column');
	return $flow->finish;
}

for my $capture (captures())
{
	test_created($capture);
	test_own_tables($capture);
	test_shaped($capture);
}
test_late_columns();
done_testing();
