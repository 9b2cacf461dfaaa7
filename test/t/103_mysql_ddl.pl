# DDL on MariaDB and MySQL, also while the flow lags, and what foreign keys do without a trace.
# Needs: mariadb mysql
use v5.36;
use Replication::Test::MySQL;
use Test::More;

sub reconciles ($flow)
{
	return $flow->status(q{count(*) FILTER (WHERE event = 'reconciled')}, 'events');
}

sub cheap_ddl ($server)
{
	my $flow = new_mysql_flow('cheap', $server);
	my $source = $flow->source;
	$source->sql(
		'CREATE TABLE t (id int PRIMARY KEY, a int); CREATE TABLE log (id int PRIMARY KEY); INSERT INTO t VALUES (1, 1)'
	);
	$flow->add_database->add_table($flow->table('log'), write_mode => 'append')->start->sync->pause;
	$source->sql(<<~'SQL');
		TRUNCATE t; INSERT INTO t VALUES (2, 2); INSERT INTO log VALUES (1);
		CREATE INDEX by_a ON t (a); ALTER TABLE t ADD INDEX (a, id), ALGORITHM = INPLACE; ANALYZE TABLE t;
		ALTER TABLE t ADD COLUMN b text; INSERT INTO t VALUES (3, 3, 'b');
		ALTER TABLE t ADD c int DEFAULT NULL COMMENT 'not first'; INSERT INTO t VALUES (4, 4, 'b', 4);
		ALTER TABLE log ADD n int; UPDATE log SET n = 1; UPDATE log SET n = 2;
		CREATE TABLE copy LIKE t; INSERT INTO copy SELECT * FROM t;
		SQL
	$flow->resume->converges('TRUNCATE, indexes, empty columns and a new table',
		map { [ "SELECT * FROM $_", "TABLE $_" ] } qw(t copy));
	$flow->is($flow->target->sql('SELECT array_agg(n ORDER BY change_seq) FROM log'),
		'{NULL,1,2}', 'no change is missed');
	$flow->is(reconciles($flow), 0, 'none of it needs a reconcile');
	$flow->drop;
	return;
}

# Each partial row calls for a sync, which is slowed so that the next comes before its end.
sub restless_table ($server)
{
	my $flow = new_mysql_flow('restless', $server);
	my $source = $flow->source;
	$source->sql(<<~'SQL' . join '', map { "INSERT INTO feed VALUES ($_, 0, 0);" } 1 .. 50);
		CREATE TABLE parent (id int PRIMARY KEY);
		CREATE TABLE child (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE);
		CREATE TABLE feed (id int PRIMARY KEY, n int, ticks int);
		INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1), (2);
		SQL
	$flow->add_database->start->sync->call('alter_flow', max_load_rate => 40);
	my $stop = $source->start_writer(
		'SET binlog_row_image = MINIMAL; UPDATE feed SET ticks = ticks + 1 WHERE id = 1; DO SLEEP(0.1)');
	$flow->wait_for_state('loading');
	$source->sql('UPDATE feed SET n = 1 WHERE id = 50; DELETE FROM parent WHERE id = 1');
	$flow->converges(
		'a flow that never settles answers, with the changes and cascades from before the call',
		map { [ ($_) x 2 ] } 'SELECT id, n FROM feed', 'SELECT id FROM parent', 'SELECT id FROM child');
	$stop->();
	$flow->converges('and ends exact');
	$flow->drop;
	return;
}

sub ddl_under_lag ($server)
{
	my $flow = new_mysql_flow('lagging', $server);
	my ($source, $target) = ($flow->source, $flow->target);
	my $id = 10;
	my $write = sub { $id++; "INSERT INTO t (id, a, b, e) VALUES ($id, 1, 2, 'x'); UPDATE t SET a = a + 10;" };
	$source->sql(<<~'SQL' . $write->());
		CREATE TABLE t (id int PRIMARY KEY, a int, b int, e enum('x', 'y'));
		CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id)
			(PARTITION low VALUES LESS THAN (10), PARTITION mid VALUES LESS THAN (20),
				PARTITION top VALUES LESS THAN (30));
		CREATE TABLE q (id int PRIMARY KEY);
		INSERT INTO p VALUES (1), (11), (21); INSERT INTO q VALUES (12), (13);
		SQL
	$flow->add_database->start->sync;

	my @steps = (
		'columns of one type change places' => ['ALTER TABLE t MODIFY b int AFTER id'],
		'and change places and back' =>
		  [ 'ALTER TABLE t MODIFY a int AFTER id', 'ALTER TABLE t MODIFY b int AFTER id' ],
		'an ENUM is reordered' => [q{ALTER TABLE t MODIFY e enum('z', 'y', 'x')}],
		'a first column, and one with a default' =>[
			'ALTER TABLE t ADD f text FIRST',
			'ALTER TABLE t ADD g int DEFAULT 5',
			'ALTER TABLE t ALTER g SET DEFAULT NULL'
		],
		'a new type, a new name, a drop' =>[
			'ALTER TABLE t MODIFY a decimal(8, 2)',
			'ALTER TABLE t RENAME COLUMN g TO h',
			'/*!50000 ALTER TABLE `t` DROP f */'
		],
		'a swap by RENAME' => [ 'CREATE TABLE fresh LIKE t; RENAME TABLE t TO old, fresh TO t', 'DROP TABLE old' ],
		'partitions are exchanged, emptied and dropped' => [
			'ALTER TABLE p EXCHANGE PARTITION mid WITH TABLE q',
			'ALTER TABLE p TRUNCATE PARTITION top',
			'ALTER TABLE p DROP PARTITION low'
		]
	);
	while (my ($name, $statements) = splice @steps, 0, 2)
	{
		$flow->pause;
		$source->sql(join('', map { $write->() . "$_;" } @$statements) . $write->());
		$flow->resume->converges($name);
	}
	$source->sql('SET sql_log_bin = 0; ALTER TABLE t ADD hidden text FIRST; SET sql_log_bin = 1;' . $write->());
	$flow->converges('DDL that was kept from the log');

	$flow->pause;
	$source->sql('INSERT INTO q VALUES (99); RENAME TABLE q TO r');
	$flow->resume->converges('a renamed table is loaded under its new name');
	$flow->is($target->sql('SELECT array_agg(id ORDER BY id) FROM q'),
		'{11,99}', 'and the old target keeps its last rows');

	$flow->call('alter_flow', on_schema_change => 'stop');
	$source->sql('ALTER TABLE t DROP h');
	$flow->fails_with(qr/was altered/, 'on_schema_change');
	$flow->drop;
	return;
}

sub cascades ($server)
{
	my $flow = new_mysql_flow('cascades', $server);
	my $source = $flow->source;
	$source->sql(<<~'SQL');
		CREATE TABLE root (note int, id int PRIMARY KEY);
		CREATE TABLE middle (id int PRIMARY KEY, root int,
			FOREIGN KEY (root) REFERENCES root (id) ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE leaf (id int PRIMARY KEY, middle int,
			FOREIGN KEY (middle) REFERENCES middle (id) ON DELETE SET NULL);
		CREATE TABLE tree (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE);
		INSERT INTO root VALUES (0, 1), (0, 2), (0, 3), (0, 4); INSERT INTO middle SELECT id, id FROM root;
		INSERT INTO leaf SELECT id, id FROM root; INSERT INTO tree VALUES (1, NULL), (2, 1), (3, 2), (4, NULL);
		SQL
	my $leaf = new_mysql_flow('leaf', $server, source => $source)->add_table($flow->table('leaf'))->start->sync->pause;
	$flow->like($flow->add_database->findings('info'), qr/leaf\|.*cascade/, 'check_flow tells of them');
	$flow->start->sync;

	$source->sql(
		'UPDATE root SET note = 1; INSERT INTO root VALUES (0, 5); SET foreign_key_checks = 0;
		DELETE FROM root WHERE id = 4'
	);
	$flow->converges('changes that cannot cascade');
	$flow->is(reconciles($flow), 0, 'they need no reconcile');
	$source->sql('UPDATE root SET id = 30 WHERE id = 3');
	$flow->converges('a new key');
	$flow->is(reconciles($flow), 1, 'only its child is reconciled');
	$source->sql('DELETE FROM root WHERE id = 1; DELETE FROM tree WHERE id = 1');
	$flow->converges('deletes, through two tables and within one');
	$leaf->resume->converges('by way of tables that are not in the flow', [ 'SELECT * FROM leaf', 'TABLE leaf' ]);
	$leaf->drop;

	my $stop = $source->start_writer(<<~'SQL');
		INSERT INTO root VALUES (0, 9); INSERT INTO middle VALUES (9, 9); INSERT INTO leaf VALUES (9, 9);
		DELETE FROM root WHERE id = 9; DELETE FROM leaf WHERE id = 9; DO SLEEP(0.002)
		SQL
	$source->sql('DELETE FROM root WHERE id = 2');
	$flow->converges('while they go on without end', map { [ ("SELECT * FROM $_ WHERE id < 9") x 2 ] } qw(middle leaf));
	$stop->();

	my $before = reconciles($flow->sync);
	$source->sql('DELETE FROM root');
	$flow->wait_until('a reconcile that nobody asks for', sub { reconciles($flow) > $before && !$flow->differences });
	$flow->drop;
	return;
}

for my $server (start_mysql_servers())
{
	cheap_ddl($server);
	ddl_under_lag($server);
	cascades($server);
	restless_table($server);
}
done_testing();
