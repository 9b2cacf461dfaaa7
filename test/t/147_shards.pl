# Targets that are foreign tables, or are partitioned over foreign tables on two servers.
use v5.36;
use PostgreSQL::Test::Utils ();
use Replication::Test;
use Replication::Test::Page qw(run_page);
use Test::More;

my ($source_server, $target_server) = start_servers();

# A locale that takes $1.25 for 125, where the system has its definition.
local $ENV{LOCPATH} = PostgreSQL::Test::Utils::tempdir();
my $has_pesos = PostgreSQL::Test::Utils::run_log([ qw(localedef -i es_AR -f UTF-8), "$ENV{LOCPATH}/es_AR.UTF-8" ]);
my @servers = map { Replication::Test::Server->launch("shard$_") } 0, 1;
my $COLUMNS = 'id int, region text, code int, tags int[], note text';
my $ROWS = 'SELECT id, region, code, tags, note FROM orders';

sub link_to ($database, $name, $shard)
{
	$database->sql(
		"CREATE SERVER $name FOREIGN DATA WRAPPER postgres_fdw
		 OPTIONS (host '127.0.0.1', port '${\ $shard->server->port }', dbname '${\ $shard->name }', batch_size '1000');
		 CREATE USER MAPPING FOR postgres SERVER $name");
	return;
}

# The shards have a column that the flow does not know of.
sub sharded_flow ($capture, %options)
{
	my $flow = new_flow('shards', capture => $capture, %options);
	my @shards = map { $_->new_database('shard') } @servers;
	$flow->source->sql(
		"CREATE TABLE orders ($COLUMNS, PRIMARY KEY (id)); ALTER TABLE orders ALTER note SET STORAGE EXTERNAL;
		 INSERT INTO orders SELECT i, (ARRAY['EU', 'US'])[i % 2 + 1], i, ARRAY[i], 'it''s ' || i FROM generate_series(1, 3000) i;
		 UPDATE orders SET note = repeat('long', 3000) WHERE id <= 4");
	$flow->target->sql("CREATE TABLE orders ($COLUMNS) PARTITION BY LIST (region)");
	for my $i (0, 1)
	{
		$shards[$i]->sql("CREATE TABLE orders ($COLUMNS, seen boolean, PRIMARY KEY (id), UNIQUE (code), CHECK (code <> -1))");
		link_to($flow->target, "shard$i", $shards[$i]);
		$flow->target->sql(
			"CREATE FOREIGN TABLE orders_$i PARTITION OF orders FOR VALUES IN ('${\ (qw(EU US))[$i] }')
			 SERVER shard$i OPTIONS (table_name 'orders')");
	}
	$flow->add_table('orders')->start;
	return ($flow, @shards);
}

# Stops the target while a deferred trigger holds up a shard's commit, which then goes through.
sub crash_between_commits ($flow, $shards, $change)
{
	$_->sql(
		'CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
		 AS $$BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END$$;
		 CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON orders INITIALLY DEFERRED
		 FOR EACH ROW EXECUTE FUNCTION public.hold()') for @$shards;
	my @holders = map { $_->session('SELECT pg_advisory_lock(1)') } @$shards;
	$flow->source->sql($change);
	wait_until(
		'a shard to commit',
		sub {
			grep { $_->sql(q{SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted}) } @$shards;
		});
	$target_server->stop('immediate');
	$_->quit for @holders;
	return;
}

# Whichever shard commits second loses its connection instead.
sub fail_second_commit ($shard)
{
	$shard->sql(
		q{CREATE SEQUENCE commits; CREATE FUNCTION cut() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
		  IF nextval('public.commits') = 2 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF; RETURN NULL; END$$});
	$shard->sql("CREATE CONSTRAINT TRIGGER cut AFTER INSERT ON $_ INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION cut()")
	  for qw(east rest);
	return;
}

for my $capture (captures())
{
	my $flow = new_flow('moves', capture => $capture);
	my $shard = $servers[0]->new_database('moves');
	my $columns = 'id int, region text, n int';
	my %bounds = (east => q{FOR VALUES IN ('east')}, rest => 'DEFAULT');
	$flow->source->sql(
		"CREATE TABLE t ($columns, PRIMARY KEY (id)); INSERT INTO t VALUES (1, 'east'), (2, NULL), (3, 'east'), (4, NULL)");
	$flow->target->sql("CREATE TABLE t ($columns) PARTITION BY LIST (region)");
	for my $name (sort keys %bounds)
	{
		$shard->sql("CREATE TABLE $name ($columns, seen boolean, PRIMARY KEY (id))");
		link_to($flow->target, $name, $shard);
		$flow->target->sql("CREATE FOREIGN TABLE $name PARTITION OF t $bounds{$name} SERVER $name");
	}
	$flow->add_table('t')->start->sync;

	$shard->sql(q{INSERT INTO east VALUES (4, 'east'); INSERT INTO rest VALUES (3, NULL); UPDATE rest SET seen = true});
	$flow->is($flow->result('repair'), 'public.t|4|0|2|0', 'repair finds keys that are on two shards');
	$flow->source->sql('UPDATE t SET n = 1 WHERE id = 4');
	$flow->converges('and leaves the right row of each', [ ('TABLE t') x 2 ]);
	$flow->is($shard->sql('SELECT seen FROM rest WHERE id = 4'), 't', 'a null that chooses the shard is a value');

	fail_second_commit($shard);
	$flow->source->sql(q{UPDATE t SET region = CASE id WHEN 2 THEN 'east' END WHERE id <= 2});
	$flow->converges('rows change shards, of which only one commits at first', [ ('TABLE t') x 2 ]);

	$shard->sql(q{INSERT INTO east VALUES (4, 'west'); INSERT INTO rest VALUES (3, NULL)});
	$flow->result('repair');
	$flow->converges("repair removes a row that is outside its shard's bounds, and no other", [ ('TABLE t') x 2 ]);

	$shard->sql(q{INSERT INTO rest VALUES (3, 'east', 7)});
	$flow->call_error('repair');
	$flow->fails_with(qr/table "t" has rows of one key that cannot be told apart/, 'unless it looks like the right one');
	$flow->is($shard->sql('SELECT count(*) FROM east WHERE id = 3'), 1, 'which stays');
	$shard->sql('DELETE FROM rest WHERE id = 3');
	$flow->resume->sync;

	# Each row fills a batch.
	$target_server->configure('replication.window_memory' => '1MB');
	$shard->sql("ALTER TABLE $_ ADD note text") for keys %bounds;
	$flow->target->sql('ALTER TABLE t ADD note text');
	$flow->source->sql(q{ALTER TABLE t ADD note text; INSERT INTO t SELECT i, 'east' FROM generate_series(11, 18) i});
	$flow->sync;
	$shard->sql(
		q{UPDATE east SET note = repeat('x', 600000) WHERE id > 10;
		  INSERT INTO rest (id, note) SELECT id, note FROM east WHERE id > 10});
	$flow->result('repair');
	$flow->converges('keys of which two shards have a wrong row each', [ ('TABLE t') x 2 ]);
	$target_server->configure('replication.window_memory' => undef);
	$flow->finish;
}

for my $capture (captures())
{
	my ($flow, @shards) = sharded_flow($capture);
	my $same = sub ($name) { $flow->converges($name, [ $ROWS, $ROWS ]) };
	$same->('the load');
	$flow->is(join(' ', map { $_->sql('SELECT count(*), min(region), max(region) FROM orders') } @shards),
		'1500|EU|EU 1500|US|US', 'each shard has its own rows');

	$_->sql('UPDATE orders SET seen = true') for @shards;
	$flow->source->sql(
		q{UPDATE orders SET tags = ARRAY[id, NULL], note = NULLIF(note, 'it''s 9') WHERE id BETWEEN 5 AND 700;
		  UPDATE orders SET region = 'EU' WHERE id = 1; UPDATE orders SET id = 5000 WHERE id = 2;
		  DELETE FROM orders WHERE id > 2500 AND id < 4000; INSERT INTO orders VALUES (6000, 'US', 6000)});
	$same->('updates, a move between shards, a new key, deletes and inserts');
	$flow->is($shards[0]->sql('SELECT string_agg(id::text, \' \' ORDER BY id) FROM orders WHERE seen IS NULL'),
		'1 5000', 'updated rows keep what only the shard has');

	$flow->source->sql('UPDATE orders SET code = 22 - code WHERE id IN (10, 12)');
	$same->('rows that trade a unique value');

	crash_between_commits($flow, \@shards, q{INSERT INTO orders VALUES (7000, 'EU', 7000), (7001, 'US', 7001)});
	wait_until('a shard to have a row', sub { grep { $_->sql('SELECT count(*) FROM orders WHERE id >= 7000') } @shards });
	$flow->source->sql('DELETE FROM orders WHERE id >= 7000');
	$target_server->start;
	$same->('a row that a shard committed before our crash, and that is deleted meanwhile');
	$flow->is($flow->events('reconciled'), '', 'all that without a reconcile');

	$servers[1]->stop;
	$flow->source->sql('UPDATE orders SET code = code + 10000 WHERE id < 100');
	$flow->wait_for_state('retrying');
	$flow->like($flow->status('last_error'), qr/shard1|connection/, 'a shard that is down is named');
	$servers[1]->start;
	$same->('and catches up');

	my $writers = $flow->source->start_writers("\\set id random(1, 2000)\nUPDATE orders SET tags = ARRAY[txid_current()::int] WHERE id = :id;\n");
	$flow->is($flow->result('verify'), 'public.orders|2501|0|0|0', 'verify under writes') for 1, 2;
	$writers->stop;
	$flow->sync;
	$shards[0]->sql('DELETE FROM orders WHERE id = 20; UPDATE orders SET note = NULL WHERE id = 22');
	$flow->is($flow->result('repair'), 'public.orders|2501|1|0|1', 'repair mends a shard');

	$flow->source->sql(q{INSERT INTO orders SELECT id, 'US', CASE id WHEN 9007 THEN -1 ELSE id END
		FROM generate_series(9001, 9020) id});
	$flow->fails_with(qr/violates check constraint.*writing row \(id\)=\(9007\)/, 'a new row that a shard refuses');
	$flow->source->sql('DELETE FROM orders WHERE id > 9000');
	$flow->resume->sync;
	$flow->source->sql(q{UPDATE orders SET note = 'x', code = CASE id WHEN 30 THEN -1 ELSE code END WHERE id < 300});
	$flow->fails_with(qr/violates check constraint.*writing row \(id\)=\(30\)/, 'a changed one');
	$flow->source->sql('UPDATE orders SET code = -30 WHERE id = 30');
	$flow->resume;
	$same->('and that is mended on the source');

	$flow->source->sql('ALTER TABLE orders RENAME note TO remark');
	$flow->fails_with(qr/has no column "remark"/, 'a column that the target lacks');
	$_->sql('ALTER TABLE orders ADD remark text') for @shards, $flow->target;
	$flow->resume->converges('is filled once it is there', [ ('SELECT id, remark FROM orders') x 2 ]);

	$flow->source->sql(q{TRUNCATE orders; INSERT INTO orders VALUES (1, 'US', 1)});
	$flow->converges('a truncation', [ ('SELECT id, region FROM orders') x 2 ]);
	$flow->finish;
}

{
	my $flow = new_flow('misplaced');
	my $shard = $servers[0]->new_database('misplaced');
	my %bounds = (low => 'FOR VALUES FROM (0) TO (10)', high => 'DEFAULT');
	link_to($flow->target, 'far', $shard);
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2)');
	$flow->target->sql('CREATE TABLE t (id int, n int) PARTITION BY RANGE (id)');
	for my $name (sort keys %bounds)
	{
		$shard->sql("CREATE TABLE $name (id int PRIMARY KEY, n int)");
		$flow->target->sql("CREATE FOREIGN TABLE $name PARTITION OF t $bounds{$name} SERVER far");
	}
	$flow->add_table('t')->start->sync;
	$shard->sql('DELETE FROM low WHERE id = 1; INSERT INTO high VALUES (1, 0)');
	$flow->call('repair')->converges('repair moves a wrong row that its key puts on another shard', [ ('TABLE t') x 2 ]);

	$flow->source->sql('INSERT INTO t VALUES (11, 11)');
	$flow->sync;
	$shard->sql('DELETE FROM low WHERE id = 1; INSERT INTO high VALUES (1, 1); UPDATE high SET n = 0 WHERE id = 11');
	$flow->is($flow->result('verify'), 'public.t|3|0|0|2', 'verify finds a right row on the wrong shard');
	$flow->call('repair')->is($shard->sql('TABLE high'), '11|11', 'and repair takes it away');
	$flow->converges('to its own', [ ('TABLE t') x 2 ]);
	$flow->finish;
}

{
	my $flow = new_flow('narrow', on_error => 'quarantine');
	my $shard = $servers[0]->new_database('narrow');
	my @columns = (
		# The type here, a value, a type that would alter it, and one that would not.
		[ 'numeric(6, 2)', '1.25', 'numeric(6, 1)', 'numeric(9, 3)' ],
		[ 'numeric', '1.25', 'numeric(6, 0)', 'numeric' ],
		[ 'timestamp', '2020-01-01 00:00:00.6', 'timestamp(0)', 'timestamp(6)' ],
		[ 'varchar(4)', 'ab  ', 'varchar(2)', 'text' ],
		[ 'float8', '0.1234567890123', 'real', 'float8' ],
		[ 'int', '16777217', 'real', 'bigint' ],
		[ 'numeric[]', '{1.25}', 'tenths[]', 'numeric[]' ],
		[ 'pair[]', '{"(1,1.25)"}', 'narrow.pair[]', 'pair[] USING NULL' ]);
	my $declared = join ', ', map { "c$_ $columns[$_][0]" } keys @columns;
	my $values = join ', ', map { "'$_->[1]'" } @columns;
	link_to($flow->target, 'far', $shard);
	$_->sql('CREATE TYPE pair AS (a int, b numeric)') for $flow->source, $flow->target, $shard;
	$shard->sql(
		'CREATE DOMAIN tenths AS numeric(6, 1); CREATE SCHEMA narrow; CREATE TYPE narrow.pair AS (gone int, a int, b tenths);
		 ALTER TYPE narrow.pair DROP ATTRIBUTE gone');
	$shard->sql('CREATE TABLE "Real" (id int PRIMARY KEY, ' . join(', ', map { "c$_ $columns[$_][2]" } keys @columns) . ')');
	$flow->source->sql("CREATE TABLE t (id int PRIMARY KEY, $declared); INSERT INTO t VALUES (1, $values)");
	$flow->target->sql(
		"CREATE TABLE t (id int, $declared) PARTITION BY HASH (id);
		 CREATE FOREIGN TABLE t_0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0) SERVER far OPTIONS (table_name 'Real')");
	$flow->add_table('t')->start;

	for my $i (keys @columns)
	{
		$flow->fails_with(qr/server "far" could round or cut the values of column "c$i"/, "$columns[$i][2] for $columns[$i][0]");
		$shard->sql(qq{ALTER TABLE "Real" ALTER c$i TYPE $columns[$i][3]});
		$flow->resume;
	}
	$flow->converges('wider types hold the values', [ ('TABLE t') x 2 ]);

	$shard->sql('ALTER TABLE "Real" RENAME c4 TO other');
	$flow->target->sql(q{ALTER FOREIGN TABLE t_0 ALTER c4 OPTIONS (column_name 'other')});
	$shard->sql('ALTER TABLE "Real" ALTER other TYPE real');
	$flow->source->sql('UPDATE t SET c4 = 0.9876543210987');
	$flow->fails_with(qr/could round or cut the values of column "c4"/, 'a column that is narrowed later');
	$shard->sql('ALTER TABLE "Real" ALTER other TYPE float8');
	$flow->resume->converges('has lost no change', [ ('TABLE t') x 2 ]);
	$flow->finish;
}

{
	my $flow = new_flow('settings');
	my $shard = $servers[0]->new_database('settings');
	my $columns = 'id int PRIMARY KEY, tags text[], price money';
	my $same = [ ('TABLE t') x 2 ];
	my %harmful = (array_nulls => 'off', synchronous_commit => 'off', $has_pesos ? (lc_monetary => 'es_AR.UTF-8') : ());
	link_to($flow->target, 'far', $shard);
	$_->sql("CREATE TABLE t ($columns)") for $flow->source, $shard;
	$flow->target->sql('CREATE FOREIGN TABLE t (id int, tags text[], price money) SERVER far');
	$flow->add_table('t')->start->sync;

	for my $name (sort keys %harmful)
	{
		$flow->pause->source->sql(q{INSERT INTO t SELECT count(*), '{a,NULL}', 1.25 FROM t});
		$shard->sql("ALTER DATABASE @{[ $shard->name ]} SET $name = '$harmful{$name}'");
		$flow->resume->fails_with(qr/setting $name of server "far" could/, "a shard with $name = $harmful{$name}");
		my ($options) = $flow->status('remedy') =~ /('-c \S+')/;
		$flow->target->sql("ALTER SERVER far OPTIONS (options $options)");
		$flow->resume->converges('works after the remedy', $same);
		$shard->sql("ALTER DATABASE @{[ $shard->name ]} RESET $name");
		$flow->target->sql('ALTER SERVER far OPTIONS (DROP options)');
	}

	$flow->source->sql('UPDATE t SET price = 2');
	$flow->sync;
	$servers[0]->restart;
	$flow->source->sql('UPDATE t SET price = 3');
	$flow->converges('a shard that was restarted while the flow was idle', $same);
	$flow->is($flow->events('retrying'), '', 'causes no fault');
	$flow->finish;
}

{
	my $flow = new_flow('nested');
	my $shard = $servers[0]->new_database('nested');
	link_to($flow->target, 'far', $shard);
	$_->sql(q{CREATE TYPE mood AS ENUM ('low', 'high')}) for $flow->source, $flow->target, $shard;
	for my $type (qw(text mood))
	{
		my $columns = "id int, v $type";
		$flow->source->sql("CREATE TABLE t_$type ($columns, PRIMARY KEY (id)); INSERT INTO t_$type VALUES (1, 'low'), (2, 'low')");
		$shard->sql("CREATE TABLE t_$type ($columns, PRIMARY KEY (id)) PARTITION BY LIST (id)");
		$shard->sql("CREATE TABLE ${type}_$_ PARTITION OF t_$type FOR VALUES IN ($_)") for 1, 2;
		$flow->target->sql("CREATE FOREIGN TABLE t_$type ($columns) SERVER far");
	}
	$flow->add_schema('public')->start->sync->source->sql(q{UPDATE t_text SET v = 'high' WHERE id = 1});
	$flow->converges('a shard may have partitions of its own');
	$flow->source->sql(q{UPDATE t_mood SET v = 'high' WHERE id = 1});
	$flow->fails_with(qr/could change the wrong rows of foreign table "t_mood"/, 'unless the wrapper goes by ctid');
	$flow->is($shard->sql('TABLE mood_2'), '2|low', 'which harms no other row');
	$flow->finish;
}

if ($servers[0]->database('postgres')->sql(q{SELECT count(*) FROM pg_collation WHERE collname = 'en-x-icu'}))
{
	my $flow = new_flow('caseless');
	my $shard = $servers[0]->new_database('caseless');
	link_to($flow->target, 'far', $shard);
	$_->sql(q{CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)})
	  for $flow->source, $flow->target, $shard;
	$flow->source->sql(q{CREATE TABLE t (k text PRIMARY KEY); CREATE TABLE u (k text COLLATE caseless PRIMARY KEY)});
	$shard->sql("CREATE TABLE $_ (k text COLLATE caseless PRIMARY KEY)") for qw(t u);
	$flow->target->sql("CREATE FOREIGN TABLE $_ (k text COLLATE caseless) SERVER far") for qw(t u);
	$flow->refuses('add_table', { source_table => 't' }, qr/two of the source's keys for one/, 'a caseless key');
	$flow->source->sql(q{INSERT INTO u VALUES ('a')});
	$flow->add_table('u')->start->sync->source->sql(q{UPDATE u SET k = 'A'});
	$flow->converges('works if the source has one too', [ ('TABLE u') x 2 ]);

	$flow->target->sql('ALTER FOREIGN TABLE t ALTER k TYPE text COLLATE "default"');
	$flow->source->sql(q{INSERT INTO t VALUES ('a')});
	$flow->add_table('t')->fails_with(qr/could take two keys of foreign table "t" for one/, 'nor may only the shard have it');
	$flow->finish;
}

{
	my $flow = new_flow('far_table', on_error => 'quarantine');
	my $shard = $servers[0]->new_database('foreign');
	my $columns = 'a int, b text, n int';
	$flow->source->sql(
		"CREATE TABLE t ($columns, PRIMARY KEY (a, b)); CREATE TABLE bare ($columns);
		 INSERT INTO t SELECT i / 3, i % 3, i FROM generate_series(1, 300) i");
	$shard->sql("CREATE TABLE t ($columns, PRIMARY KEY (a, b), CHECK (n > 0))");
	link_to($flow->target, 'far', $shard);
	$flow->target->sql("CREATE FOREIGN TABLE t ($columns) SERVER far");
	$flow->refuses('add_table', { source_table => 'bare', target_table => 't' }, qr/needs the key of public.bare/, 'no key');
	$flow->refuses('add_table', { source_table => 't', write_mode => 'append' }, qr/only write_mode 'mirror'/, 'another mode');
	$flow->add_table('t')->start->converges('a foreign table with a key of two columns', [ ('TABLE t') x 2 ]);

	$flow->source->sql(q{UPDATE t SET n = 150 - n WHERE n <= 150; DELETE FROM t WHERE a > 90});
	$flow->converges('a bad row holds up no other', [ 'SELECT * FROM t WHERE n > 0', 'SELECT * FROM t WHERE (a, b) <> (50, \'0\')' ]);
	$flow->is($flow->status('key', 'rejects'), '(a, b)=(50, 0)', 'and is in quarantine');

	$target_server->configure('replication.target_timeout' => '300ms');
	my $holder = $shard->session('BEGIN; LOCK t');
	$flow->source->sql('UPDATE t SET n = 7');
	$flow->wait_for_state('retrying');
	$flow->like($flow->status('last_error'), qr/a server of table "t" has not answered for 300 ms/, 'a silent server');
	$holder->quit;
	$target_server->configure('replication.target_timeout' => undef);
	$flow->converges('is tried again', [ ('TABLE t') x 2 ]);
	$flow->finish;
}

{
	my $flow = new_flow('lengths');
	my $shard = $servers[0]->new_database('foreign');
	my $columns = 'a varchar(5), b int, name varchar(9), code char(4), tags varchar(3)[], amount numeric(6, 2)';
	my %keys = (one => 'a', two => 'a, b');
	link_to($flow->target, 'far', $shard);
	$shard->sql(
		'CREATE SEQUENCE statements; CREATE FUNCTION tick() RETURNS trigger LANGUAGE plpgsql
		 AS $$BEGIN PERFORM nextval($s$public.statements$s$); RETURN NULL; END$$');
	for my $table (sort keys %keys)
	{
		$_->sql("CREATE TABLE $table ($columns, PRIMARY KEY ($keys{$table}))") for $flow->source, $shard;
		$shard->sql("CREATE TRIGGER tick AFTER UPDATE ON $table EXECUTE FUNCTION tick()");
		$flow->source->sql("INSERT INTO $table SELECT 'k' || i, i FROM generate_series(1, 150) i");
		$flow->target->sql("CREATE FOREIGN TABLE $table ($columns) SERVER far");
		$flow->add_table($table);
	}
	$flow->start->sync;
	$flow->source->sql("UPDATE $_ SET name = nullif(a, 'k7') || ' ', code = b, tags = ARRAY[b], amount = b / 7.0") for keys %keys;
	$flow->converges('columns of limited length');
	$flow->is($shard->sql('SELECT last_value FROM statements'), 4, 'are updated a hundred rows at a time');
	$flow->finish;
}

{
	my $target = $target_server->new_database('page');
	$target->sql('CREATE EXTENSION replication CASCADE');
	my %replace = ('/srv/lake' => PostgreSQL::Test::Utils::tempdir());
	for my $side (qw(west east))
	{
		my $shard = $servers[ $side eq 'east' ]->new_database('page');
		$shard->sql('CREATE TABLE orders (id int PRIMARY KEY, amount numeric(10, 2))');
		$replace{"host '${side}1', dbname 'shard'"} =
		  sprintf "host '127.0.0.1', port '%d', dbname '%s'", $shard->server->port, $shard->name;
	}
	run_page('docs/outbound.md', databases => { target => $target }, replace => \%replace);
}

done_testing();
