# Tables that exist in the other PostgreSQL already, with constraints, triggers and other types.
use v5.36;
use Replication::Test;
use Replication::Test::Remote;
use Test::More;

my ($source_server, $hub_server) = start_servers(target => 'replication.window_memory = 1MB');

sub remote_flow ($name, $as_owner, %options)
{
	my $remote = $source_server->new_database("${name}_remote");
	return Replication::Test::Remote->new(
		$name,
		source => $source_server->new_database($name),
		target => $hub_server->new_database($name),
		remote => $as_owner ? $remote->as($source_server->new_owner($remote)) : $remote,
		%options);
}

my $SHOP = <<~'SQL';
	CREATE TABLE customers (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, email text UNIQUE, favourite int);
	CREATE TABLE orders (
		id int PRIMARY KEY, customer int NOT NULL REFERENCES customers ON DELETE CASCADE ON UPDATE CASCADE,
		net numeric, gross numeric GENERATED ALWAYS AS (net * 2) STORED, touched int DEFAULT 0) PARTITION BY HASH (id);
	CREATE TABLE orders_0 PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE orders_1 PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	ALTER TABLE customers ADD FOREIGN KEY (favourite) REFERENCES orders;
	CREATE TABLE notes (about int REFERENCES orders ON DELETE RESTRICT, note text);
	CREATE TABLE seats (id int PRIMARY KEY, place int UNIQUE, ticket int GENERATED ALWAYS AS IDENTITY);
	CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.touched = new.touched + 1; RETURN new; END';
	CREATE TRIGGER touch BEFORE INSERT OR UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION touch();
	SQL

for my $role (qw(owner superuser))
{
	my $flow = remote_flow($role, $role eq 'owner');
	my ($source, $remote) = ($flow->source, $flow->remote);
	$remote->sql($SHOP . 'ALTER TABLE seats ADD mine text');
	$source->sql($SHOP . <<~'SQL');
		INSERT INTO customers (email) SELECT 'c' || n FROM generate_series(1, 40) n;
		INSERT INTO orders (id, customer, net) SELECT n, 1 + n % 40, n FROM generate_series(1, 8000) n;
		UPDATE customers SET favourite = 79 + id WHERE id <= 3;
		INSERT INTO notes VALUES (1, 'twin'), (1, 'twin'), (2, NULL);
		INSERT INTO seats SELECT n, n FROM generate_series(1, 15000) n;
		SQL
	$flow->add_schema('public')->start->converges('the load, with foreign keys that form a circle');
	$remote->sql(q{UPDATE seats SET mine = 'm' || id});

	$source->sql(<<~'SQL');
		BEGIN;
		INSERT INTO customers (email) VALUES ('new');
		INSERT INTO orders (id, customer, net) VALUES (0, 41, 1);
		UPDATE customers SET favourite = 0 WHERE id = 41;
		UPDATE orders SET customer = 41 WHERE id = 9;
		DELETE FROM customers WHERE id = 10;
		UPDATE customers SET id = DEFAULT WHERE id = 11;
		UPDATE orders SET net = net + 1;
		DELETE FROM notes WHERE about = 2; DELETE FROM orders WHERE id = 2;
		DELETE FROM customers WHERE id = 12;
		INSERT INTO customers OVERRIDING SYSTEM VALUE VALUES (12, 'c10');
		INSERT INTO orders (id, customer) VALUES (11, 12);
		COMMIT;
		SQL
	$flow->converges('cascades, new parents and keys that come back; triggers do not fire again');

	$source->sql(<<~'SQL');
		BEGIN;
		UPDATE customers SET email = 'free' WHERE id = 30;
		SELECT format('UPDATE customers SET email = %L WHERE id = %s', 'c' || n + 1, n) FROM generate_series(29, 20, -1) n \gexec
		UPDATE customers SET email = 'other' WHERE id = 31;
		SELECT format('UPDATE customers SET email = %L WHERE id = %s', 'c' || n - 1, n) FROM generate_series(32, 40) n \gexec
		UPDATE seats SET place = -place; UPDATE seats SET place = 15001 + place;
		UPDATE seats SET ticket = DEFAULT WHERE id = 1;
		COMMIT;
		SQL
	$flow->converges('unique values that are passed on or swapped');
	$source->sql('UPDATE seats SET ticket = DEFAULT WHERE id = 2');
	$flow->converges('an identity that changes');
	$flow->is($remote->sql(q{SELECT count(*) FROM seats WHERE mine = 'm' || id}), 15000, 'target-only values stay');

	$source->sql(<<~'SQL');
		BEGIN;
		INSERT INTO orders (id, customer) VALUES (-1, 1), (-2, 1); UPDATE customers SET favourite = -1 WHERE id = 1;
		INSERT INTO notes VALUES (-1, 'brief'), (-1, 'stays'); DELETE FROM notes WHERE ctid = (SELECT min(ctid) FROM notes);
		ALTER TABLE customers ADD since date; ALTER TABLE notes ADD seen boolean;
		UPDATE customers SET since = now(), favourite = -2 WHERE id = 2;
		DELETE FROM notes WHERE note = 'brief'; INSERT INTO notes VALUES (-2, 'new', true);
		COMMIT;
		SQL
	$flow->converges('new columns amid changes that need each other');
	$flow->is($flow->events('gap'), '', 'so far without a gap');

	$flow->pause->source->sql(<<~'SQL');
		SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database();
		INSERT INTO customers (email) VALUES ('late'); UPDATE orders SET customer = 43 WHERE customer = 5;
		INSERT INTO notes VALUES (4, 'late'); DELETE FROM customers WHERE id = 5;
		SQL
	$flow->resume->converges('a gap heals, though the tables are read one by one');
	$source->sql(<<~'SQL');
		BEGIN; TRUNCATE customers, orders, notes;
		INSERT INTO customers OVERRIDING SYSTEM VALUE VALUES (2, 'again');
		INSERT INTO orders (id, customer) VALUES (1, 2); INSERT INTO notes VALUES (1, 'twin'); COMMIT;
		SQL
	$flow->converges('TRUNCATE');
	$flow->is($remote->sql(q{SELECT string_agg(DISTINCT tgenabled::text, '') FROM pg_trigger}), 'O', 'triggers stay enabled');
	if ($role eq 'owner')
	{
		$flow->call('pause_table', source_table => 'orders')->source->sql(q{UPDATE customers SET email = 'x'});
		$flow->fails_with(qr/orders cannot be paused/, 'a table under foreign keys cannot stay behind');
	}
	$flow->finish;
}

my $flow = remote_flow('narrow', 0);
my ($source, $remote) = ($flow->source, $flow->remote);
$source->sql(<<~'SQL');
	CREATE TABLE t (id bigint PRIMARY KEY, price numeric(8,3), code text, at timestamp, n int, pos int);
	INSERT INTO t VALUES (1, 1.5, 'abc', '2024-01-01 00:00:01', 1, 1);
	CREATE TABLE plain (id int PRIMARY KEY, n int);
	INSERT INTO plain SELECT n, n FROM generate_series(1, 1000) n;
	SQL
$remote->sql(<<~'SQL');
	CREATE DOMAIN code AS varchar(3);
	CREATE TABLE t (at timestamp(0), id int PRIMARY KEY, price numeric(6,2), code code, n text, pos int UNIQUE DEFERRABLE);
	CREATE TABLE plain (id int PRIMARY KEY, n int CHECK (n % 400 <> 0));
	SQL
$flow->add_table('t')->start->sync;
is($remote->sql('TABLE t'), '2024-01-01 00:00:01|1|1.50|abc|1|1', 'values that fit go into other types');
is($flow->verdict, '0|0|0', 'and verify reads them back');
$source->sql('INSERT INTO t (id, price) VALUES (2, 1), (3, 1.005), (4, 2)');
$flow->fails_with(qr/"price" of type numeric\(6,2\) would round.*\(id\)=\(3\).*public\.t/, 'a value that would be rounded');
is($remote->sql('SELECT count(*) FROM t'), 1, 'nothing of its transaction is there');

$flow->call('alter_flow', on_error => 'quarantine')->add_table('plain')->resume->sync;
$source->sql(<<~'SQL');
	INSERT INTO t (id, code, at, pos) VALUES (5, 'abcd', NULL, 5), (6, 'abc ', NULL, 6),
		(7, NULL, '2024-01-01 00:00:00.5', 7), (5000000000, NULL, NULL, 8), (9, 'ok', NULL, 9), (10, NULL, NULL, 1);
	SQL
$flow->sync;
is( $flow->status(q{string_agg(key, ' ' ORDER BY source_table, length(key), key)}, 'rejects'),
	join(' ', map { "(id)=($_)" } 400, 800, 3, 5, 6, 7, 10, 5000000000),
	'rows that are refused, in a load and in the stream, go into quarantine');
is($remote->sql('SELECT (SELECT array_agg(id ORDER BY id) FROM t), count(*) FROM plain'), '{1,2,4,9}|998', 'the others arrive');
$source->sql('UPDATE t SET price = 1.01 WHERE id = 3; DELETE FROM t WHERE id = 5');
is($flow->sync->status(q{count(*) FILTER (WHERE key IN ('(id)=(3)', '(id)=(5)'))}, 'rejects'), 0, 'a later change ends a reject');
$remote->sql('ALTER TABLE plain DROP CONSTRAINT plain_n_check, ALTER n TYPE real');
$source->sql('INSERT INTO plain VALUES (0, 16777217)');
is($flow->sync->status(q{count(*) FILTER (WHERE key = '(id)=(0)')}, 'rejects'), 1, 'a column that is narrowed later is noticed');
$flow->call('retry_rejects');
is($remote->sql('SELECT count(*) FROM plain'), 1000, 'retry_rejects brings rows that fit now');

$source->sql(q{CREATE TABLE named (id int PRIMARY KEY, name text); INSERT INTO named VALUES (1, 'a'), (2, 'b')});
$flow->add_table('named', key => ['name'])->sync->source->sql(q{INSERT INTO named VALUES (3, 'a')});
is($flow->sync->remote->sql('SELECT array_agg(id ORDER BY id) FROM named'), '{1,2}', 'rows that share a chosen key are not merged');
$source->sql('CREATE TABLE bare (id int PRIMARY KEY, n int); INSERT INTO bare VALUES (1, 1), (2, 2)');
$remote->sql('CREATE TABLE bare (id int, n int); INSERT INTO bare VALUES (1, 1), (1, 1), (2, 0), (2, 3), (NULL, 4), (5, 5)');
$flow->add_table('bare', on_existing_rows => 'replace');
$flow->converges('rows that share a key, or lack one, are replaced', [ 'TABLE bare', 'TABLE bare' ]);
$remote->sql(q{DELETE FROM plain WHERE id = 1; INSERT INTO plain VALUES (1001, 0)});
$source->sql('UPDATE plain SET n = 5 WHERE id = 1; INSERT INTO plain VALUES (1001, 7)');
$flow->converges('changes that meet rows which were changed there', [ 'TABLE plain EXCEPT VALUES (0, 16777217)', 'TABLE plain' ]);
$flow->finish;

$flow = remote_flow('refusals', 1);
($source, $remote) = ($flow->source, $flow->remote);
$source->sql('CREATE TABLE t (id int PRIMARY KEY, code text, at date)');
my $owner = $remote->name . '_owner';
my $T = 'CREATE TABLE t (id int PRIMARY KEY, code text UNIQUE, at date)';
my $TRIGGER = 'CREATE TRIGGER x BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()';
my @REFUSED = (
	[ 'no column "at"' => 'CREATE TABLE t (id int, code text)' ],
	[ 'cannot cast type date' => 'CREATE TABLE t (id int, code text, at point)' ],
	[ '"more" is NOT NULL' => "$T; ALTER TABLE t ADD more int NOT NULL" ],
	[ 'neither an ordinary' => 'CREATE VIEW t AS SELECT 1' ],
	[ 'unlogged' => "$T; ALTER TABLE t SET UNLOGGED" ],
	[ 'already holds rows' => "$T; INSERT INTO t VALUES (1)" ],
	[ 'Row-level security' => "$T; ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY" ],
	[ 'has rules' => "$T; CREATE RULE r AS ON DELETE TO t DO INSTEAD NOTHING" ],
	[ 'has an action' => "$T; CREATE TABLE c (code text REFERENCES t (code) ON UPDATE CASCADE)" ],
	[ 'lacks a permission' => "RESET ROLE; $T; GRANT SELECT, INSERT ON t TO $owner" ],
	[ 'only its owner' => "RESET ROLE; $T; $TRIGGER; GRANT ALL ON t TO $owner" ],
	[ 'permission to create it' => "REVOKE CREATE ON SCHEMA public FROM $owner" ]);
for my $case (@REFUSED)
{
	my ($pattern, $sql) = @$case;
	$remote->as('postgres')->sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION $owner; SET ROLE $owner; $sql");
	$flow->refuses('add_table', { source_table => 't' }, qr/\Q$pattern/, "refuses: $pattern");
}

$remote->as('postgres')->sql(<<~"SQL");
	ALTER DATABASE @{[ $remote->name ]} OWNER TO postgres; GRANT CREATE ON SCHEMA public TO $owner;
	$T; GRANT SELECT, INSERT, UPDATE, DELETE ON t TO $owner;
	SQL
$flow->add_table('t')->start->sync->source->sql('INSERT INTO t VALUES (1)');
$flow->converges('a role that may create no schema, and owns no table');

$flow->target->sql(<<~'SQL');
	SELECT replication.create_flow('loop', source => 'refusals', target => 'refusals');
	SQL
like(
	$flow->target->error(q{SELECT replication.add_table('loop', 't', on_existing_rows => 'replace')}),
	qr/would be its own target/,
	'a table is not written to itself');
$flow->target->sql(<<~"SQL");
	CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT;
	CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw
		OPTIONS (host '127.0.0.1', port '@{[ $hub_server->port ]}', dbname '@{[ $flow->target->name ]}');
	CREATE USER MAPPING FOR CURRENT_USER SERVER here OPTIONS (user 'postgres');
	SELECT replication.create_flow('home', target => 'here');
	SQL
like(
	$flow->target->error(q{SELECT replication.add_table('home', 'p', target_table => 'p1')}),
	qr/would be its own target/,
	'nor to its partition, in this database');
$flow->finish;

done_testing();
