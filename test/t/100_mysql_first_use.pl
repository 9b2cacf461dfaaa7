# MariaDB and MySQL as sources: the calls that work for any source, and what is refused early.
# Needs: mariadb mysql
use v5.36;
use IPC::Run ();
use PostgreSQL::Test::Utils ();
use Replication::Test::MySQL;
use Replication::Test::Page qw(run_page);
use Replication::Test::Proxy;
use Test::More;

my $SHOP = <<~'SQL';
	CREATE TABLE Customer (CustomerId int PRIMARY KEY, Name varchar(40) CHARACTER SET utf8mb4, KEY (Name));
	CREATE TABLE orders (id bigint AUTO_INCREMENT PRIMARY KEY, customer int, amount decimal(10, 2), placed datetime,
		FOREIGN KEY (customer) REFERENCES Customer (CustomerId));
	CREATE TABLE `odd name` (`a b` int NOT NULL, `c'd` text, UNIQUE (`a b`),
		too_wide varchar(768) CHARACTER SET utf8mb4, KEY (too_wide));
	CREATE TABLE visits (page varchar(10), n int);
	INSERT INTO Customer VALUES (1, 'Zoë'), (2, '李'), (3, NULL);
	INSERT INTO orders VALUES (1, 1, 9.99, '2024-02-29 12:00:00'), (2, 2, 100, NULL),
		(3, 2, -0.5, '1999-12-31 23:59:59');
	INSERT INTO `odd name` VALUES (1, 'x', NULL);
	INSERT INTO visits VALUES ('home', 1), ('home', 1), (NULL, NULL);
	SQL
my $CHANGES = <<~'SQL';
	BEGIN; INSERT INTO Customer VALUES (4, 'New');
	UPDATE orders SET customer = 4, amount = amount + 1 WHERE id > 1; COMMIT;
	DELETE FROM orders WHERE id = 1; UPDATE orders SET id = 10 WHERE id = 2; UPDATE `odd name` SET `a b` = 2;
	DELETE FROM visits WHERE page = 'home' LIMIT 1; UPDATE visits SET n = 5 WHERE n IS NULL;
	BEGIN; DELETE FROM visits; ROLLBACK;
	SQL

sub mirror ($server)
{
	my $flow = new_mysql_flow('shop', $server);
	my ($source, $target) = ($flow->source, $flow->target);
	$source->sql($SHOP);
	$flow->like(
		$target->sql(q{SELECT * FROM replication.browse('shop')}),
		qr/\."Customer"\|table\|.*\|"CustomerId"$/m,
		'browse lists a table with its key'
	);
	$flow->add_database;
	$flow->is($flow->findings('error') . $flow->findings('warning'),
		'', 'default settings and the documented rights do');
	$flow->like($flow->result('preview', source_table => $flow->table('"Customer"')), qr/"Name":"Zoë"/, 'preview');
	$flow->start->converges('the load');
	$flow->is(
		$target->sql(
			q{SELECT string_agg(regexp_replace(indexdef, '.* ON public.', ''), '; ' ORDER BY indexdef)
			FROM pg_indexes WHERE tablename IN ('Customer', 'odd name')}
		),
		'"Customer" USING btree ("Name"); "Customer" USING btree ("CustomerId"); "odd name" USING btree ("a b")',
		'names, keys and indexes are kept, but for one that could refuse a row'
	);
	$source->sql($CHANGES);
	$flow->converges('changes');
	$flow->is($flow->events('reconcile') . $flow->events('mismatch'), '', 'all of them were streamed');

	$target->sql(
		'DELETE FROM "Customer" WHERE "CustomerId" < 3; UPDATE orders SET amount = 0;
		INSERT INTO visits VALUES (NULL, 0)'
	);
	my $sums =
	  sub ($call) { $target->sql('SELECT sum(missing), sum(extra), sum(different) FROM ' . $flow->call_text($call)) };
	$flow->is($sums->('verify'), '2|1|2', 'verify counts what was changed by hand');
	$flow->is($sums->('repair'), '2|1|2', 'and repair writes that');
	$flow->converges('after the repair');

	$flow->call('stop_flow')->wait_for_state('stopped');
	$source->sql('DELETE FROM visits');
	$flow->start->converges('a start after a stop');
	$flow->drop;
	return;
}

sub shapes ($server)
{
	my $flow = new_mysql_flow('shapes', $server);
	$flow->source->sql($SHOP);
	$flow->add_table($flow->table('orders'), projection => 'id, amount * 2 AS twice', filter => 'amount > 0');
	$flow->add_table($flow->table('"Customer"'), write_mode => 'history');
	$flow->add_table($flow->table('visits'), load_type => 'initial_only');
	$flow->add_table($flow->table('"odd name"'), load_type => 'delta_only');
	$flow->start->sync;
	$flow->source->sql($CHANGES . join '', map { "UPDATE Customer SET Name = 'v$_' WHERE CustomerId = 1;" } 1 .. 3);
	$flow->converges('a projection and a filter',
		[ 'SELECT id, amount * 2 FROM orders WHERE amount > 0', 'TABLE orders' ]);
	$flow->is(
		$flow->target->sql(
			q{SELECT string_agg("Name", ' ' ORDER BY valid_from), bool_and(valid_to > valid_from)
			FROM "Customer" WHERE "CustomerId" = 1}
		),
		'Zoë v1 v2 v3|t',
		'history has each version, though they share a second'
	);
	$flow->is($flow->target->sql('SELECT count(n) FROM visits; TABLE "odd name"'), "2\n2|x|", 'the other load types');
	$flow->drop;
	return;
}

sub refusals ($server)
{
	my $flow = new_mysql_flow('refusals', $server, capture => 'log');
	my ($source, $target, $database) = ($flow->source, $flow->target, $flow->source->name);
	my $finds = sub ($break, $mend, $pattern, $name) {
		$source->sql($break);
		$flow->like($flow->findings('error'), $pattern, $name);
		$source->sql($mend);
	};
	$source->sql('CREATE TABLE t (id int PRIMARY KEY); CREATE VIEW v AS SELECT * FROM t');
	$flow->refuses('add_table', { source_table => $flow->table('v') }, qr/denied|is a view/, 'a view');
	$flow->refuses('add_table', { source_table => $flow->table('nope') }, qr/does not exist/, 'an unknown table');
	$flow->add_database;

	$finds->(
		'SET GLOBAL binlog_format = MIXED',
		'SET GLOBAL binlog_format = ROW',
		qr/SET \w+ binlog_format = 'ROW'/,
		'MIXED'
	);
	$finds->(
		'SET GLOBAL binlog_row_image = MINIMAL',
		'SET GLOBAL binlog_row_image = FULL',
		qr/image = 'FULL'/, 'MINIMAL'
	);
	$finds->(
		q{REVOKE REPLICATION SLAVE ON *.* FROM reader@'127.0.0.1'},
		q{GRANT REPLICATION SLAVE ON *.* TO reader@'127.0.0.1'},
		qr/denied.*REPLICATION SLAVE/s,
		'no right to the log'
	);
	$finds->(
		"ALTER TABLE t ENGINE = MyISAM; REVOKE LOCK TABLES ON $database.* FROM reader\@'127.0.0.1'",
		"GRANT LOCK TABLES ON $database.* TO reader\@'127.0.0.1'",
		qr/GRANT LOCK TABLES/,
		'no right to lock'
	);
	$flow->like($flow->call('alter_flow', capture => 'trigger')->findings('error'), qr/no trigger capture/, 'triggers');

	$target->sql(q{ALTER USER MAPPING FOR CURRENT_USER SERVER refusals OPTIONS (SET password 'hunter2')});
	$flow->like($flow->findings('error'), qr/\A(?!.*hunter2).*Access denied.*user mapping/s, 'a wrong password');
	my $role = $target->server->new_owner($target);
	$target->sql(<<~"SQL");
		GRANT USAGE ON FOREIGN SERVER refusals TO $role; GRANT USAGE ON SCHEMA replication TO $role;
		GRANT EXECUTE ON FUNCTION replication.browse TO $role;
		CREATE USER MAPPING FOR $role SERVER refusals OPTIONS (username 'root');
		SQL
	$flow->like(
		$target->as($role)->error(q{SELECT replication.browse('refusals')}),
		qr/password is required/,
		'a role that is no superuser needs a password'
	);
	return;
}

sub certificate ($name, $host)
{
	state $folder = PostgreSQL::Test::Utils::tempdir();
	my @files = ('-keyout', "$folder/$name.key", '-out', "$folder/$name.pem", '-addext', "subjectAltName=$host");
	IPC::Run::run([ qw(openssl req -x509 -nodes -newkey rsa:2048 -days 2 -subj), "/CN=$name", @files ],
		'>&', \my $messages)
	  or BAIL_OUT('could not make a certificate');
	return "$folder/$name";
}

sub tls ($server, $ours, $other)
{
	my $flow = new_mysql_flow('tls', $server);
	$flow->source->sql($SHOP . q{ALTER USER reader@'127.0.0.1' REQUIRE SSL});
	my $refusal = sub { $flow->call_error('add_schema', source_schema => $flow->source->name) };
	$flow->like($refusal->(), qr/Access denied/, 'the account needs TLS');
	$flow->target->sql("ALTER SERVER tls OPTIONS (ssl_ca '$other.pem')");
	$flow->like($refusal->(), qr/TLS.SSL error: .*certificate/, 'a certificate from another authority is refused');
	$flow->target->sql("ALTER SERVER tls OPTIONS (SET ssl_ca '$ours.pem', SET host 'localhost')");

	# The words of Connector/C 3.3 and 3.4.
	$flow->like(
		$refusal->(),
		qr/Validation of SSL server certificate failed|Hostname verification failed/,
		'and so is one for another host');
	$flow->target->sql(q{ALTER SERVER tls OPTIONS (SET host '127.0.0.1')});

	my $proxy = Replication::Test::Proxy->new($server, 20);
	$flow->target->sql("ALTER SERVER tls OPTIONS (SET port '@{[ $proxy->port ]}')");
	$flow->add_database->start->sync;
	$flow->source->sql($CHANGES);
	$flow->converges('load and stream under TLS, from some way off');
	$flow->drop;
	return;
}

sub manual ($server)
{
	my $target = new_mysql_flow('manual', $server)->target;
	my @grants = PostgreSQL::Test::Utils::slurp_file('docs/mysql.md') =~ /^GRANT .*;$/mg;
	$server->sql("CREATE USER repl IDENTIFIED BY 'secret'; CREATE DATABASE shop; @grants");
	$server->database('shop')->sql('CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)');
	run_page(
		'docs/mysql.md',
		databases => { target => $target },
		replace => {
			'CREATE EXTENSION mysql_fdw;' => '',
			q{host 'db1', port '3306'} => "host '127.0.0.1', port '@{[ $server->port ]}'",
			q{password '…'} => q{password 'secret'}
		});
	$target->wait_for(q{SELECT state, rows_loaded FROM replication.table_status}, 'replicating|1');
	$target->sql(q{SELECT replication.drop_flow('shop')});
	return;
}

my ($ours, $other) = map { certificate($_, 'IP:127.0.0.1') } qw(ours other);
my $options = [ "--ssl-cert=$ours.pem", "--ssl-key=$ours.key" ];
for my $server (start_mysql_servers(mariadb => $options, mysql => $options))
{
	mirror($server);
	shapes($server);
	refusals($server);
	manual($server);
	tls($server, $ours, $other);
}
done_testing();
