# Keys that another PostgreSQL compares otherwise than by their bytes, or does not keep unique; and rows that it retains.
use v5.36;
use Replication::Test;
use Replication::Test::Remote;
use Test::More;

my ($source_server, $hub_server) = start_servers(target => 'replication.window_memory = 1MB');
my $CITEXT = 'CREATE EXTENSION citext;';
my $CASELESS = q{CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);};
my $has_icu = $source_server->database('postgres')->sql(q{SELECT count(*) FROM pg_collation WHERE collname = 'en-x-icu'});
my @CASELESS_TYPES = ([ $CITEXT, 'citext' ], $has_icu ? [ $CASELESS, 'text COLLATE caseless' ] : ());

# Foreign keys act on the role that it writes as.
sub remote_flow ($name, $source_sql, $remote_sql, %options)
{
	my $remote = $source_server->new_database("${name}_remote");
	my $flow = Replication::Test::Remote->new(
		$name,
		source => $source_server->new_database($name),
		target => $hub_server->new_database($name),
		remote => $remote->as($source_server->new_owner($remote)),
		%options);
	$flow->source->sql($source_sql);
	$flow->remote->sql($remote_sql);
	return $flow;
}

sub family ($type, $name = 'parent')
{
	return "CREATE TABLE $name (k $type PRIMARY KEY, n int);
		CREATE TABLE ${name}_child (id int PRIMARY KEY, k $type REFERENCES $name ON DELETE CASCADE ON UPDATE CASCADE);";
}

sub respelled_keys ()
{
	my @keys = (
		[ '', 'numeric', '1.0', '1.00' ],
		[ '', 'numrange', '[1.0,2)', '[1.00,2)' ],
		map { [ @$_, 'ada', 'ADA' ] } @CASELESS_TYPES);
	my $tables = join '', map { $keys[$_][0] . family($keys[$_][1], "t$_") } keys @keys;
	my $flow = remote_flow('respelled', $tables, $tables);
	$flow->source->sql("INSERT INTO t$_ VALUES ('$keys[$_][2]'); INSERT INTO t${_}_child SELECT 1, k FROM t$_") for keys @keys;
	$flow->add_schema('public')->start->sync;
	$flow->source->sql("UPDATE t$_ SET k = '$keys[$_][3]'") for keys @keys;
	$flow->converges("a key of type $keys[$_][1] is spelled anew, and keeps what refers to it",
		map { [ ("TABLE $_") x 2 ] } "t$_", "t${_}_child")
	  for keys @keys;
	return $flow->finish;
}

sub coarser_key ($setup, $type)
{
	my $flow = remote_flow(
		'coarser',
		q{CREATE TABLE loose (k text PRIMARY KEY, n int); CREATE TABLE tight (k text PRIMARY KEY, n int);
		  INSERT INTO loose VALUES ('a', 1), ('A', 2), ('b', 3), ('B', 4); INSERT INTO tight VALUES ('a', 1)},
		"$setup CREATE TABLE loose (k $type, n int, mine serial); CREATE TABLE tight (k $type PRIMARY KEY, n int)",
		on_error => 'quarantine');
	$flow->add_schema('public')->start->sync;
	$flow->call('repair')->is($flow->remote->sql('SELECT max(mine) FROM loose'), 4, "$type: repair takes no two keys for one");
	$flow->source->sql(q{UPDATE loose SET n = 0 WHERE k = 'a'; DELETE FROM loose WHERE k = 'b'; INSERT INTO tight VALUES ('A', 2)});
	$flow->converges("$type: nor does a change", [ 'TABLE loose', 'SELECT k, n FROM loose' ]);
	$flow->is($flow->status('key', 'rejects'), '(k)=(A)', "$type: a key that has no room is a bad row");
	$flow->source->sql(q{DELETE FROM tight WHERE k = 'A'});
	$flow->converges("$type: which neither replaces nor deletes the other", [ ('TABLE tight') x 2 ]);
	return $flow->finish;
}

sub coarser_key_with_cascade ()
{
	my $flow = remote_flow('cascade', family('text'), $CITEXT . family('citext'));
	return $flow->refuses('add_table', { source_table => 'parent' }, qr/"k" may take two/, 'such a key under a cascade')
	  && $flow->finish;
}

sub unguarded_keys ()
{
	my $columns = '(id int PRIMARY KEY, day int)';
	my $flow = remote_flow(
		'unguarded',
		"CREATE TABLE parted $columns; CREATE TABLE kept $columns; CREATE TABLE bound $columns;
		 INSERT INTO parted VALUES (1, 1), (2, 2); INSERT INTO kept VALUES (1, 1); INSERT INTO bound VALUES (1, 1)",
		'CREATE TABLE parted (id int, day int) PARTITION BY LIST (day);
		 CREATE TABLE parted_1 PARTITION OF parted (PRIMARY KEY (id)) FOR VALUES IN (1);
		 CREATE TABLE parted_2 PARTITION OF parted (PRIMARY KEY (id)) FOR VALUES IN (2);
		 CREATE TABLE kept (id int, day int);
		 CREATE TABLE days AS SELECT generate_series(1, 2) AS day; ALTER TABLE days ADD PRIMARY KEY (day);
		 CREATE TABLE bound (id int, day int REFERENCES days)');
	$flow->add_table('parted')->add_table('kept', on_delete => 'ignore')->add_table('bound', on_existing_rows => 'keep');
	$flow->start->sync->remote->sql('INSERT INTO parted VALUES (1, 2), (2, 1); INSERT INTO bound VALUES (2, 1)');
	$flow->call('repair')->converges('repair leaves one row of a key that two partitions have', [ ('TABLE parted') x 2 ]);

	$flow->source->sql(
		'BEGIN; DELETE FROM kept; INSERT INTO kept VALUES (1, 2); DELETE FROM bound; INSERT INTO bound VALUES (1, 2), (2, 2); COMMIT');
	$flow->converges('a key that returns replaces the row that was kept', map { [ ("TABLE $_") x 2 ] } qw(kept bound));
	return $flow->finish;
}

# A reconcile cannot bring the rows that the source has deleted.
sub kept_rows_around_ddl ($capture)
{
	my $flow = remote_flow('archive', 'CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)',
		'SELECT', capture => $capture);
	my $rows = q{SELECT string_agg(id || ':' || n, ' ' ORDER BY id) FROM t};
	$flow->add_table('t', on_delete => 'ignore')->start->sync->pause->source->sql(<<~'SQL');
		INSERT INTO t VALUES (2, 0); UPDATE t SET n = 5; DELETE FROM t; ALTER TABLE t ADD m int DEFAULT 7;
		INSERT INTO t VALUES (3, 3), (4, 4), (5, 5); DELETE FROM t WHERE id = 3
		SQL
	$flow->is($flow->resume->sync->remote->sql($rows), '1:5 2:5 3:3 4:4 5:5', 'rows that came and went around DDL are kept');

	$flow->pause->source->sql(
		'ALTER TABLE t ADD o int; UPDATE t SET n = 99999; ALTER TABLE t ALTER n TYPE int2 USING 1');
	$flow->is($flow->resume->sync->remote->sql($rows), '1:5 2:5 3:3 4:1 5:1', 'a reconcile stands for values that a new type refuses');
	return $flow->finish;
}

sub kept_rows_and_new_shapes ()
{
	my $flow = remote_flow('rekeyed', 'CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)',
		'CREATE TABLE t (id int, n int CHECK (n >= 0))');
	$flow->add_table('t', on_delete => 'ignore')->start->sync->source->sql('UPDATE t SET n = -1 WHERE id = 2');
	$flow->fails_with(qr/violates check constraint/, 'a change that the target refuses');
	$flow->call('alter_table', source_table => 't', projection => 'id, abs(n) AS n')->resume;
	$flow->converges('is mended by a projection', [ 'SELECT id, abs(n) FROM t', 'TABLE t' ]);

	$flow->call('alter_table', source_table => 't', projection => '*')->source->sql('UPDATE t SET n = 0');
	$flow->sync->call('pause_table', source_table => 't')->source->sql('UPDATE t SET n = 1; DELETE FROM t');
	$flow->sync->source->sql('ALTER TABLE t DROP CONSTRAINT t_pkey, ADD k serial PRIMARY KEY');
	$flow->sync->call('resume_table', source_table => 't')->sync;
	$flow->is($flow->remote->sql('SELECT array_agg(id ORDER BY id) FROM t'), '{1,2}', 'kept rows outlast changes that predate the key');
	$flow->like($flow->events('gap'), qr/the reconcile stands for/, 'which count as a gap');
	return $flow->finish;
}

sub written_by_others ($capture)
{
	my @tables = qw(wide wide_key doubled);
	my $flow = remote_flow(
		'written',
		join('', map { "CREATE TABLE $_ (id int PRIMARY KEY, n int); INSERT INTO $_ VALUES (1, 1), (2, 2), (3, 3);" } @tables),
		'CREATE TABLE wide (id int PRIMARY KEY, n numeric(6, 2)); CREATE TABLE wide_key (id numeric PRIMARY KEY, n int);
		 CREATE TABLE doubled (id int, n int)',
		capture => $capture);
	my $scribble = 'UPDATE wide SET n = 1.2 WHERE id = 1; INSERT INTO wide_key VALUES (1.2, 1);
		UPDATE wide_key SET id = 2.2 WHERE id = 2; INSERT INTO doubled VALUES (1, 0), (2, 2)';
	my @pairs = map { [ "SELECT id::float8, n::float8 FROM $_", "SELECT id::float8, n::float8 FROM $_" ] } @tables;
	$flow->add_table($_, key => '{id}', $capture eq 'watermark' ? (watermark => 'n') : ()) for @tables;
	$flow->start->sync->pause->remote->sql($scribble);
	$flow->is($flow->verdict, '0|3|2', "verify takes no 1.2 for the source's 1");
	$flow->source->sql("UPDATE $_ SET n = 4 WHERE id = 2") for @tables;
	$flow->resume;
	$flow->call('repair') if $capture ne 'watermark';
	$flow->converges('a comparison removes the wrong rows, and no other', @pairs);
	return $flow->finish;
}

# Its rows refer to parents that wait for it in the outbox.
sub backlog_under_foreign_keys ($capture, $on_error, $ddl, %retention)
{
	my $tables = 'CREATE TABLE parent (id int PRIMARY KEY);
		CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent, n int, spare int);
		CREATE TABLE note (id int, parent int REFERENCES parent, n int, spare int);';
	my $flow = remote_flow('bound', $tables, $tables, capture => $capture, on_error => $on_error);
	my $on_both = sub ($sql) { $flow->source->sql($sql =~ s/[@]/$_/gr) for qw(child note) };
	my $rows = sub ($table) { $flow->remote->sql("SELECT string_agg(concat(id, parent, n), ' ' ORDER BY id, n) FROM $table") };
	my $name = "@{[ %retention ]}, $on_error, $ddl";
	$flow->source->sql('INSERT INTO parent VALUES (1)');
	$on_both->('INSERT INTO @ VALUES (1, 1, 0), (2, 1, 0), (3, 1, 0)');
	$flow->add_table($_, %retention) for qw(parent child note);
	$flow->start->sync->pause->source->sql('INSERT INTO parent VALUES (2)');
	$on_both->('INSERT INTO @ VALUES (4, 2, 0), (5, 2, 0); UPDATE @ SET parent = 2, n = 1 WHERE id IN (2, 3)');
	$on_both->('DELETE FROM @ WHERE id IN (3, 4)');
	$on_both->("ALTER TABLE @ $ddl");
	$flow->source->sql('INSERT INTO parent VALUES (3)');
	$on_both->('INSERT INTO @ VALUES (6, 3, 0), (7, 3, 0)');
	$on_both->('DELETE FROM @ WHERE id = 6');
	$flow->resume->sync;

	my $expected = $retention{on_delete} ? '110 221 321 420 520 630 730' : '110 221 520 730';
	$flow->is($rows->($_), $expected, "$name: $_ gets its backlog") for qw(child note);
	$flow->is($flow->events('gap') . $flow->status('key', 'rejects'), '', "$name: with no gap and no reject");
	return $flow->finish;
}

sub backlog_that_ddl_undoes ()
{
	my $tables = 'CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent);';
	my $flow = remote_flow('undone', $tables, $tables);
	$flow->source->sql('INSERT INTO parent VALUES (1); INSERT INTO child SELECT generate_series(1, 30000), 1');
	$flow->add_table('parent')->add_table('child', on_delete => 'ignore')->start->sync->pause;
	$flow->source->sql('INSERT INTO parent VALUES (2); UPDATE child SET parent = 2');
	$flow->source->sql('ALTER TABLE child ALTER parent TYPE int USING 1 + id % 2');
	$flow->resume->converges('a reconcile has the last word, also on a backlog that memory does not hold');
	return $flow->finish;
}

respelled_keys();
coarser_key(@$_) for @CASELESS_TYPES;
coarser_key_with_cascade();
unguarded_keys();
kept_rows_around_ddl($_) for captures();
kept_rows_and_new_shapes();
written_by_others($_) for 'trigger', 'watermark';
for my $capture (captures())
{
	backlog_under_foreign_keys($capture, 'quarantine', 'ADD m int DEFAULT 7', on_delete => 'ignore');
	backlog_under_foreign_keys($capture, 'stop', 'ADD m int DEFAULT 7', on_existing_rows => 'keep');
	backlog_under_foreign_keys($capture, 'quarantine', 'DROP spare, ADD m int DEFAULT 7', on_delete => 'ignore')
	  if $capture eq 'log';
}
backlog_that_ddl_undoes();
done_testing();
