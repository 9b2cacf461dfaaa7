# Targets that retain rows which the source no longer has: none is lost, and none is there twice.
use v5.36;
use Replication::Test;
use Test::More;

start_servers(target => 'replication.window_memory = 64kB');

my $TWICE = qr/would get changed rows a second time/;

sub on_each ($flow, $sql, @tables)
{
	return $flow->source->sql(join ";\n", map { $sql =~ s/\bt\b/$_/gr } @tables);
}

sub holds ($flow, $rows, $expected, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $flow->is($flow->sync->target->sql("SELECT string_agg(r::text, ' ' ORDER BY r) FROM ($rows) r"),
		$expected, $name);
}

sub test_added_column ($capture)
{
	my $flow = new_flow('added', capture => $capture);
	my @tables = qw(ignored kept logged);
	on_each($flow, 'CREATE TABLE t (n int); INSERT INTO t VALUES (1), (1), (1), (2), (3), (4)', @tables);
	$flow->source->sql('CREATE TABLE many AS SELECT n % 2000 AS n FROM generate_series(1, 6000) n');
	$flow->target->sql('CREATE TABLE kept (n int); INSERT INTO kept VALUES (0)');
	$flow->add_table($_, on_delete => 'ignore') for qw(ignored many);
	$flow->add_table('logged', on_delete => 'ignore', write_mode => 'append');
	$flow->add_table('kept', on_existing_rows => 'keep')->start->sync;
	on_each($flow, 'DELETE FROM t WHERE n = 2 OR ctid = (SELECT min(ctid) FROM t)', @tables);
	on_each($flow->sync->pause, <<~'SQL', @tables);
		ALTER TABLE t ADD x int; UPDATE t SET n = 30 WHERE n = 3; ALTER TABLE t ADD m int DEFAULT 7;
		UPDATE t SET n = 5 WHERE n = 30; INSERT INTO t VALUES (6); DELETE FROM t WHERE n IN (4, 6)
		SQL
	$flow->source->sql('ALTER TABLE many ADD id serial');
	holds($flow->resume, 'SELECT n, m FROM ignored', '(1,7) (1,7) (1,) (2,) (4,) (5,7) (6,7)', 'a new column is filled');
	holds($flow, 'SELECT n, m FROM kept', '(0,) (1,7) (1,7) (5,7)', 'also beside kept ones, and deletes are followed');
	holds($flow, q{SELECT m, sum(CASE change_type WHEN 'D' THEN -1 ELSE 1 END) FROM logged WHERE n = 1 GROUP BY m},
		'(7,2) (,1)', 'append takes the former rows back');
	$flow->converges('so do rows that spill', [ ('TABLE many') x 2 ]);

	$flow->call('alter_table', source_table => 'kept', projection => 'n, m, n + m AS total')->sync;
	$flow->call('alter_table', source_table => 'kept', projection => 'n, m, n + m AS total, -n AS less');
	holds($flow, 'SELECT total, less FROM kept', '(8,-1) (8,-1) (12,-5) (,)', 'a projection adds columns likewise');

	$flow->target->sql('ALTER TABLE many DROP id');
	$flow->converges('and so is one restored that was dropped on the target', [ ('SELECT n FROM many') x 2 ]);

	$flow->call('stop_flow')->wait_for_state('stopped');
	$flow->source->sql('INSERT INTO ignored (n, m) VALUES (2, 8)');
	holds($flow->start, 'SELECT m FROM ignored WHERE n = 2', '(8) ()', 'a later row is not taken for a retained one');
	return $flow->finish;
}

sub test_rewritten_column ($capture)
{
	my $flow = new_flow('rewritten', capture => $capture);
	$flow->source->sql('CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, 10), (2, 20), (3, 30)');
	$flow->add_table('t', on_delete => 'ignore')->start->sync->source->sql('DELETE FROM t WHERE id = 1');
	$flow->sync->source->sql('ALTER TABLE t ALTER n TYPE bigint; INSERT INTO t VALUES (4, 40)');
	holds($flow, 'TABLE t', '(1,10) (2,20) (3,30) (4,40)', 'a wider type changes no row');

	$flow->source->sql('ALTER TABLE t ALTER n TYPE bigint USING n + 1');
	$flow->fails_with($TWICE, 'new values stop a table without a key');
	$flow->target->sql('UPDATE t SET n = n + 1');
	holds($flow->resume, 'TABLE t', '(1,11) (2,21) (3,31) (4,41)', 'until the target has them too');

	$flow->call('alter_table', source_table => 't', projection => 'id, n * 2 AS n');
	$flow->fails_with($TWICE, 'so does a projection');
	$flow->call('alter_table', source_table => 't', key => '{id}');
	holds($flow, 'TABLE t', '(1,11) (2,42) (3,62) (4,82)', 'until there is a key');

	$flow->source->sql('ALTER TABLE t ALTER id TYPE int USING id - 1');
	$flow->fails_with($TWICE, 'and new values of the key');
	$flow->call('alter_table', source_table => 't', projection => 'id + 1 AS id, n * 2 AS n');
	holds($flow, 'TABLE t', '(1,11) (2,42) (3,62) (4,82)', 'until a projection gives the former');
	return $flow->finish;
}

# No row is left as the DDL made it, so a reconcile would have nothing to go by.
sub test_changes_after_rewrite ($capture, $name, $column, $type)
{
	my $flow = new_flow("overtaken_$name", capture => $capture);
	my $key = $column eq 'id' ? 'PRIMARY KEY' : '';
	$flow->source->sql("CREATE TABLE t (id int $key, n int); INSERT INTO t VALUES (1, 1), (2, 2)");
	$flow->add_table('t', on_delete => 'ignore')->start->sync->pause;
	$flow->source->sql("ALTER TABLE t ALTER $column TYPE $type USING $column + 10; UPDATE t SET n = n + 100");
	$flow->resume->fails_with($TWICE, 'changes to rewritten rows stop the flow');
	$flow->is($flow->target->sql('SELECT count(*) FROM t'), 2, 'before they repeat one');
	$flow->target->sql("UPDATE t SET $column = $column + 10");
	$flow->resume->converges('until the target has the new values', [ ('TABLE t') x 2 ]);
	return $flow->finish;
}

sub test_changes_around_rewrite ($capture)
{
	my $flow = new_flow('around', capture => $capture);
	$flow->source->sql('CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, 1), (2, 2)');
	$flow->add_table('t', on_delete => 'ignore')->start->sync->pause;
	$flow->source->sql('UPDATE t SET n = n + 1; ALTER TABLE t ALTER n TYPE int USING n + 10; UPDATE t SET n = n + 100');
	$flow->resume->fails_with($TWICE, 'changes on both sides of a rewrite stop the flow');
	$flow->target->sql('UPDATE t SET n = id + 111');
	$flow->call('stop_flow')->wait_for_state('stopped');
	$flow->start->converges('which starts anew once the target has the present values', [ ('TABLE t') x 2 ]);
	return $flow->finish;
}

sub test_wider_key ()
{
	my $flow = new_flow('wider', capture => 'compare');
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2)');
	$flow->add_table('t', on_delete => 'ignore')->start->sync->pause;
	$flow->source->sql('ALTER TABLE t ALTER id TYPE bigint, ADD m int DEFAULT 7; UPDATE t SET id = 3, n = 3 WHERE id = 1');
	holds($flow->resume, 'TABLE t', '(1,1,) (2,2,7) (3,3,7)', 'a wider key does not make a new row look changed');
	return $flow->finish;
}

sub test_wider_key_amid_rewrites ($capture)
{
	my $flow = new_flow('amid', capture => $capture);
	$flow->source->sql(<<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, n int, cents int); INSERT INTO t VALUES (1, 1, 100), (2, 2, 200), (3, 3, 300)
		SQL
	$flow->add_table('t', on_delete => 'ignore')->start->sync->source->sql('DELETE FROM t WHERE id = 3');
	$flow->sync->source->sql('ALTER TABLE t ALTER id TYPE bigint, ALTER n TYPE bigint, ALTER cents TYPE numeric USING cents / 100');
	holds($flow, 'TABLE t', '(1,1,1) (2,2,2) (3,3,300)', 'a wider key is no reason to stop for new values elsewhere');

	$flow->source->sql('ALTER TABLE t ALTER id TYPE int USING id + 1, ALTER n TYPE int USING -n, ALTER cents TYPE int USING 0');
	$flow->fails_with($TWICE, 'but one that may have moved onto a retained row is');
	return $flow->finish;
}

sub test_append_without_key ($capture)
{
	my $flow = new_flow('keyless', capture => $capture, write_mode => 'append');
	my $log = q{SELECT string_agg(concat(change_type, n, '/', m), ' ' ORDER BY n, change_seq) FROM };
	on_each($flow, 'CREATE TABLE t (n int); INSERT INTO t VALUES (1), (3)', qw(plain ignored));
	$flow->source->sql('CREATE TABLE rewritten AS SELECT 1 AS n, 1 AS m; CREATE TABLE many AS SELECT generate_series(1, 3000) AS n');
	$flow->add_table($_) for qw(plain rewritten many);
	on_each($flow->add_table('ignored', on_delete => 'ignore')->start->sync->pause, <<~'SQL', qw(plain ignored));
		ALTER TABLE t ADD m int DEFAULT 7; UPDATE t SET n = 2 WHERE n = 1; UPDATE t SET m = 8 WHERE n = 2
		SQL
	$flow->source->sql(<<~'SQL');
		ALTER TABLE rewritten ALTER m TYPE int USING 7; UPDATE rewritten SET n = 2;
		ALTER TABLE many ADD m int DEFAULT 7; UPDATE many SET m = 8; UPDATE many SET m = 9
		SQL
	$flow->resume->sync;
	$flow->is($flow->target->sql($log . $_), 'L1/ D1/ I2/7 D2/7 I2/8 L3/ D3/ I3/7', "$_ takes back each row once") for qw(plain ignored);
	holds($flow, q{SELECT n, m FROM rewritten GROUP BY n, m HAVING sum(CASE change_type WHEN 'D' THEN -1 ELSE 1 END) <> 0},
		'(2,7)', 'and none that it has not got, if values are rewritten');
	holds($flow, 'SELECT m, change_type, count(*) FROM many GROUP BY 1, 2',
		'(8,D,3000) (8,I,3000) (9,I,3000) (,D,3000) (,L,3000)', 'and in a backlog that exceeds memory');
	return $flow->finish;
}

# The application's trigger fires before ours, so its update is logged before the one that caused it.
sub test_nested_update ()
{
	my $flow = new_flow('nested', capture => 'trigger', write_mode => 'append');
	$flow->source->sql(<<~'SQL');
		CREATE TABLE t AS SELECT 1 AS n;
		CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE t SET n = 3 WHERE n = 2; RETURN NULL; END';
		CREATE TRIGGER bump AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION bump()
		SQL
	$flow->add_table('t', on_delete => 'ignore')->start->sync->pause;
	$flow->source->sql('ALTER TABLE t ADD m int DEFAULT 7; UPDATE t SET n = 2');
	holds($flow->resume, 'SELECT n, change_type FROM t', '(1,D) (1,L) (3,I)', 'updates out of order take the former row back');
	return $flow->finish;
}

# More changes are queued while the target is read.
sub test_append_under_writes ()
{
	my $flow = new_flow('busy', write_mode => 'append');
	$flow->source->sql('CREATE TABLE t AS SELECT generate_series(1, 800000) AS id, 0 AS n; CREATE INDEX ON t (id)');
	$flow->add_table('t')->start->sync;
	my $writers = $flow->source->start_writers('UPDATE t SET n = n + 1 WHERE id = 1', qw(--rate 500));
	$flow->source->sql('ALTER TABLE t ALTER n TYPE bigint');
	$flow->is($flow->target->failure($flow->sync_text), '', 'a reconcile ends while the source is written');
	$writers->stop;
	return $flow->finish;
}

sub test_order_of_backlog ($capture)
{
	my $flow = new_flow('ordered', capture => $capture);
	on_each($flow, 'CREATE TABLE t (n int); INSERT INTO t VALUES (1)', qw(ignored kept));
	$flow->add_table('ignored', on_delete => 'ignore')->add_table('kept', on_existing_rows => 'keep');
	on_each($flow->start->sync->pause, <<~'SQL', qw(ignored kept));
		ALTER TABLE t ADD m int DEFAULT 7; UPDATE t SET n = 2, m = NULL; UPDATE t SET n = 3;
		ALTER TABLE t ADD k int DEFAULT 8; UPDATE t SET n = 4
		SQL
	$flow->source->sql('TRUNCATE kept; INSERT INTO kept VALUES (5)');
	holds($flow->resume, 'TABLE ignored', '(4,,8)', 'a row stays one through two new columns and a null');
	holds($flow, 'TABLE kept', '(5,7,8)', 'and TRUNCATE keeps its place among them');
	return $flow->finish;
}

sub test_ordinary_backlogs ($capture)
{
	my $flow = new_flow('backlog', capture => $capture);
	my %tables = (bag => [ on_delete => 'ignore' ], marked => [ write_mode => 'soft_delete' ]);
	on_each($flow, 'CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, 1), (2, 2)', keys %tables);
	$flow->source->sql('ALTER TABLE marked ADD PRIMARY KEY (id)');
	$flow->add_table($_, $tables{$_}->@*) for keys %tables;
	on_each($flow->start->sync->pause, <<~'SQL', keys %tables);
		UPDATE t SET n = 10 WHERE id = 1; INSERT INTO t VALUES (3, 3); DELETE FROM t WHERE id = 3;
		ALTER TABLE t ALTER n TYPE bigint
		SQL
	holds($flow->resume, "SELECT id, n FROM $_", '(1,10) (2,2) (3,3)', "$_ gets the changes before a wider type") for sort keys %tables;

	on_each($flow->pause, <<~'SQL', keys %tables);
		ALTER TABLE t ADD x int; UPDATE t SET n = 20 WHERE id = 2; INSERT INTO t VALUES (4, 4);
		ALTER TABLE t ADD y int; DELETE FROM t WHERE id = 4
		SQL
	$flow->resume;
	holds($flow, "SELECT id, n FROM $_", '(1,10) (2,20) (3,3) (4,4)', "$_ gets those between two new columns") for sort keys %tables;
	return $flow->finish;
}

sub test_delete_after_new_column ($capture)
{
	my $flow = new_flow('deleted', capture => $capture);
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY)');
	$flow->target->sql('CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (0)');
	$flow->add_table('t', on_existing_rows => 'keep')->start->sync->pause;
	$flow->source->sql('INSERT INTO t VALUES (1), (2); ALTER TABLE t ADD m int DEFAULT 7; DELETE FROM t WHERE id = 1');
	holds($flow->resume, 'TABLE t', '(0,) (2,7)', 'a row that comes before a new column and goes after it is gone');
	$flow->pause->source->sql('UPDATE t SET m = 8; ALTER TABLE t ALTER m TYPE int USING m + 1; DELETE FROM t');
	holds($flow->resume, 'TABLE t', '(0,)', 'and so is one that goes after new values');
	$flow->pause->source->sql(<<~'SQL');
		INSERT INTO t VALUES (1, 1), (2, 2);
		BEGIN; UPDATE t SET m = 8; ALTER TABLE t ALTER m TYPE int USING m + 1;
		DELETE FROM t WHERE id = 1; UPDATE t SET id = 3; COMMIT
		SQL
	holds($flow->resume, 'TABLE t', '(0,) (3,9)', 'also in the transaction that has updated it');
	$flow->pause->source->sql('ALTER TABLE t ALTER id TYPE bigint, ALTER m TYPE bigint; UPDATE t SET m = 10');
	holds($flow->resume, 'TABLE t', '(0,) (3,10)', 'an update after a wider key is not left to the reconcile');
	return $flow->finish;
}

sub test_ordinary_types ()
{
	my $flow = new_flow('ordinary');
	my $uuid = '0cc175b9-c0f1-b6a8-31c3-99e269772661';
	$flow->source->sql(<<~"SQL");
		CREATE TABLE t (id text PRIMARY KEY, j json, at text, n text, day text, cents text);
		INSERT INTO t VALUES (md5('a'), '{"a":1}', '2024-01-01T10:00', '1.5', '2024-01-01 10:00', '0.125');
		SQL
	$flow->add_table('t', write_mode => 'soft_delete')->start->sync->source->sql('DELETE FROM t');
	$flow->sync->source->sql(<<~'SQL');
		ALTER TABLE t ALTER id TYPE uuid USING id::uuid, ALTER j TYPE jsonb, ALTER at TYPE timestamp USING at::timestamp,
			ALTER n TYPE numeric(9, 2) USING n::numeric, ALTER day TYPE date USING day::date,
			ALTER cents TYPE numeric(9, 2) USING cents::numeric
		SQL
	holds($flow, q{SELECT id, j -> 'a', at::time, n FROM t}, "($uuid,1,10:00:00,1.50)", 'a text may be spelled anew');
	holds($flow, 'SELECT day_old, cents_old FROM t', '("2024-01-01 10:00",0.125)', 'but is not cut or rounded');
	return $flow->finish;
}

sub test_chance_match ()
{
	my $flow = new_flow('chance', capture => 'compare');
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)');
	$flow->add_table('t', on_delete => 'ignore')->start->sync->pause;
	$flow->source->sql('ALTER TABLE t ALTER id TYPE bigint; DELETE FROM t; INSERT INTO t VALUES (2, 1)');
	$flow->resume->fails_with($TWICE, 'a poll cannot tell a new row from one whose key was rewritten');
	$flow->call('remove_table', source_table => 't')->add_table('t', on_delete => 'ignore', on_existing_rows => 'keep');
	holds($flow->resume, 'TABLE t', '(1,1) (2,1)', 'until it is added again');
	return $flow->finish;
}

sub test_formerly_generated ()
{
	my $flow = new_flow('generated', write_mode => 'append');
	$flow->source->sql(q{CREATE TABLE t (id int PRIMARY KEY, g text GENERATED ALWAYS AS ('g') STORED, secret text)});
	$flow->add_table('t', exclude_columns => '{secret}')->start->sync->pause->source->sql(<<~'SQL');
		ALTER TABLE t ADD x int; INSERT INTO t (id, secret) VALUES (1, 'hidden');
		ALTER TABLE t ALTER g DROP EXPRESSION; ALTER TABLE t RENAME secret TO private
		SQL
	holds($flow->resume, q{SELECT count(*) FROM t WHERE t::text ~ 'hidden'}, '(0)', 'no column is taken for an excluded one');
	return $flow->finish;
}

sub test_replaced_column ()
{
	my $flow = new_flow('replaced');
	$flow->source->sql('CREATE TABLE t AS SELECT 1 AS n, a, -a AS b FROM generate_series(1, 2) a');
	$flow->add_table('t', on_delete => 'ignore', projection => 'n, a')->start->sync;
	$flow->call('alter_table', source_table => 't', projection => 'n, b');
	$flow->fails_with($TWICE, 'rows that differ in a column that is no longer fed are not filled at random');
	$flow->call('alter_table', source_table => 't', target_table => 'anew');
	holds($flow, 'TABLE anew', '(1,-2) (1,-1)', 'another target gets them');
	return $flow->finish;
}

sub test_earlier_values ($capture)
{
	my $flow = new_flow('earlier', capture => $capture, write_mode => 'append');
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY, n numeric, k numeric); INSERT INTO t VALUES (1, 1.5, 1.5)');
	$flow->add_table('t')->start->sync->pause->source->sql(<<~'SQL');
		ALTER TABLE t ADD x int; UPDATE t SET n = 2.5; ALTER TABLE t RENAME n TO m; UPDATE t SET m = 3
		SQL
	holds($flow->resume, 'SELECT m FROM t', '(1.5) (2.5) (3)', 'a version between two changes of layout is whole');
	$flow->source->sql('ALTER TABLE t ALTER m TYPE int, ALTER k TYPE numeric(9, 2)');
	holds(
		$flow,
		'SELECT m_old, m, k FROM t',
		'(1.5,,1.50) (2.5,,1.50) (3,,1.50) (,3,1.50)',
		'values that a new type would round are kept'
	);
	return $flow->finish;
}

sub test_truncate ($capture)
{
	my $flow = new_flow('truncated', capture => $capture);
	my @tables = qw(kept versioned bag kept_bag created);
	on_each($flow, 'CREATE TABLE t (id int PRIMARY KEY, n int)', qw(kept versioned created));
	on_each($flow, 'CREATE TABLE t (id int, n int)', qw(bag kept_bag));
	on_each($flow, 'INSERT INTO t VALUES (1, 1), (2, 2)', @tables);
	$flow->target->sql(<<~'SQL');
		CREATE TABLE kept (id int PRIMARY KEY, n int); CREATE TABLE kept_bag (LIKE kept);
		CREATE TABLE versioned (LIKE kept, valid_from timestamptz, valid_to timestamptz);
		SQL
	$flow->target->sql("INSERT INTO $_ VALUES (8, 8), (9, 9)") for qw(kept versioned kept_bag);
	$flow->add_table($_, on_existing_rows => 'keep') for qw(kept kept_bag created);
	$flow->add_table('versioned', on_existing_rows => 'keep', write_mode => 'history');
	$flow->add_table('bag', on_delete => 'ignore')->start->sync->pause;
	on_each($flow, <<~'SQL', qw(kept versioned bag created));
		INSERT INTO t VALUES (3, 3), (4, 4), (8, 0); DELETE FROM t WHERE id = 2;
		BEGIN; UPDATE t SET n = 5 WHERE id = 3; TRUNCATE t; INSERT INTO t VALUES (3, 0); COMMIT
		SQL
	holds($flow->resume, 'TABLE kept', '(1,1) (3,0) (4,4) (8,0) (9,9)', 'TRUNCATE removes no kept row');
	$flow->like($flow->events('truncate'), qr/public.kept: .*stay/, 'which is on record');
	holds(
		$flow,
		'SELECT id, n, valid_to IS NULL FROM versioned WHERE id > 1',
		'(2,2,f) (3,0,t) (3,3,f) (4,4,t) (8,0,t) (8,8,f) (9,9,t)',
		'an insert closes the version that was kept'
	);
	holds($flow, 'TABLE created', '(3,0)', 'a created target had nothing to keep');
	holds($flow, 'TABLE bag', '(1,1) (2,2) (3,0) (3,5) (4,4) (8,0)', 'on_delete covers TRUNCATE');

	$flow->source->sql('BEGIN; TRUNCATE kept_bag; INSERT INTO kept_bag VALUES (1, 1), (3, 3); COMMIT');
	$flow->fails_with(qr/kept_bag was truncated/, 'without a key, a reload could not be told from the kept rows');
	$flow->call('stop_flow')->wait_for_state('stopped');
	holds($flow->start, 'TABLE kept_bag', '(1,1) (2,2) (3,3) (8,8) (9,9)', 'but a reconcile can');
	$flow->source->sql('TRUNCATE kept_bag');
	$flow->wait_for_state('failed')->call('alter_table', source_table => 'kept_bag', on_existing_rows => 'replace');
	$flow->resume->converges('or the rows go', [ ('TABLE kept_bag') x 2 ]);
	return $flow->finish;
}

# The projection refuses n = 'x', and the targets a negative one.
sub test_rejects ($capture)
{
	my $flow = new_flow('rejected', capture => $capture, on_error => 'quarantine');
	my %tables = (
		ignored => [ on_delete => 'ignore' ],
		bag => [ on_delete => 'ignore' ],
		marked => [ write_mode => 'soft_delete' ],
		versioned => [ write_mode => 'history' ]
	);
	my @tables = sort keys %tables;
	my $each = sub ($sql) { on_each($flow, $sql, @tables); return $flow };
	my $rejects = sub ($ids, $name) {
		holds($flow, q{SELECT substring(source_table, 8), substring(key, '=.(\d)') FROM replication.rejects},
			join(' ', map { my $table = $_; map { "($table,$_)" } @$ids } @tables), $name);
	};
	$each->('CREATE TABLE t (id int PRIMARY KEY, n text)')->source->sql('ALTER TABLE bag DROP CONSTRAINT bag_pkey');
	$flow->add_table($_, projection => 'id, n::int', $tables{$_}->@*) for @tables;
	$flow->start->sync->target->sql(join '', map { "ALTER TABLE $_ ADD CONSTRAINT positive CHECK (n > 0);" } @tables);
	$each->(q{INSERT INTO t VALUES (1, 'x'), (2, '-1'), (3, '-1')})->sync;
	$each->('DELETE FROM t WHERE id = 1')->sync;
	$rejects->([ 1, 2, 3 ], 'a rejected row that is deleted keeps its reject');

	$flow->call('stop_flow')->wait_for_state('stopped');
	$each->('DELETE FROM t WHERE id = 2')->start->sync;
	$rejects->([ 1, 2, 3 ], 'also if that is during a gap');
	$flow->target->sql(join '', map { "ALTER TABLE $_ DROP CONSTRAINT positive;" } @tables);
	$flow->result('retry_rejects');
	$rejects->([ 1, 2 ], 'a retry clears those that it makes up for');

	$flow->pause;
	$each->(q{INSERT INTO t VALUES (4, 'x'); UPDATE t SET n = '4' WHERE id = 4; DELETE FROM t WHERE id = 4})->resume;
	holds($flow, "SELECT id, n FROM $_", '(3,-1) (4,4)', "a row that is mended and then deleted reaches $_") for @tables;
	return $flow->finish;
}

for my $capture (captures())
{
	test_wider_key_amid_rewrites($capture);
	test_append_without_key($capture);
	test_order_of_backlog($capture);
	test_ordinary_backlogs($capture);
	test_delete_after_new_column($capture);
	test_changes_around_rewrite($capture);
	test_changes_after_rewrite($capture, @$_) for [qw(same n int)], [qw(wider n bigint)], [qw(key id int)];
	$_->($capture) for \&test_added_column, \&test_rewritten_column, \&test_earlier_values, \&test_truncate, \&test_rejects;
}
test_nested_update();
test_append_under_writes();
test_wider_key();
test_ordinary_types();
test_chance_match();
test_formerly_generated();
test_replaced_column();
done_testing();
