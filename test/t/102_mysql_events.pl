# The forms that changes take in the binary log, and those that it has but that never happened.
# Needs: mariadb mysql
use v5.36;
use Compress::Zlib qw(crc32);
use MIME::Base64 qw(encode_base64);
use PostgreSQL::Test::Utils qw(slurp_file);
use Replication::Test::MySQL;
use Test::More;

sub running_flow ($name, $server, $setup)
{
	my $flow = new_mysql_flow($name, $server);
	$flow->source->sql($setup);
	return $flow->add_database->start->sync;
}

sub is_streamed ($flow, $name, @pairs)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $trouble = $flow->target->error($flow->sync_text) || $flow->differences(@pairs);
	return $flow->is($trouble . $flow->events('reconcile') . $flow->events('mismatch'), '', $name);
}

sub has_logged ($flow, $pattern)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my ($file) = ($flow->source->sql('SHOW BINARY LOGS') =~ /^(\S+)/mg)[-1];
	return $flow->like($flow->source->sql("SHOW BINLOG EVENTS IN '$file'"), $pattern, "the log has $pattern");
}

sub many_rows ($first)
{
	return <<~"SQL";
		INSERT INTO t WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 99)
		SELECT $first + 100 * a.i + b.i, REPEAT(MD5(a.i), 20) FROM n a, n b;
		SQL
}

sub compression ($server)
{
	my $flow = running_flow('packed', $server, 'CREATE TABLE t (id int PRIMARY KEY, v text); FLUSH BINARY LOGS');
	my $setting = $server->is_mariadb ? 'GLOBAL log_bin_compress' : 'SESSION binlog_transaction_compression';
	$flow->source->sql("SET $setting = ON; INSERT INTO t VALUES (-1, ''); TRUNCATE /*"
		  . ' ' x 300 . '*/ t;'
		  . many_rows(0)
		  . "UPDATE t SET v = CONCAT(v, 'x') WHERE id % 2; DELETE FROM t WHERE id % 3 = 0; SET $setting = OFF");
	has_logged($flow, $server->is_mariadb ? qr/Query_compressed.*Update_rows_compressed/s : qr/Transaction_payload/);
	is_streamed($flow, 'compressed events, more than fit in memory');

	$flow->source->sql(<<~'SQL');
		SET GLOBAL binlog_checksum = NONE, GLOBAL binlog_row_metadata = FULL; DELETE FROM t WHERE id > 10;
		SET GLOBAL binlog_checksum = CRC32, GLOBAL binlog_row_metadata = DEFAULT;
		INSERT INTO t VALUES (-1, 'checked again');
		ALTER TABLE t ADD COLUMN big longtext; UPDATE t SET big = REPEAT(MD5(id), 280000) WHERE id = 1;
		UPDATE t SET v = 'more than one packet' WHERE id = 1;
		SQL
	is_streamed($flow, 'other checksums and metadata, and an event of 18 MB');
	$flow->drop;
	return;
}

# Today's functions make no such value, so an event is played back with its type byte changed.
sub opaque_json_string ($server)
{
	my $flow = running_flow('opaque', $server, 'CREATE TABLE t (id int PRIMARY KEY, j json); FLUSH BINARY LOGS');
	my $source = $flow->source;
	$source->sql(q{INSERT INTO t VALUES (1, JSON_ARRAY(_binary 'a"b')); DELETE FROM t});
	my ($file) = ($source->sql('SHOW BINARY LOGS') =~ /^(\S+)/mg)[-1];
	my $log = slurp_file($server->data_dir . "/$file");
	my %events;
	for (split /\n/, $source->sql("SHOW BINLOG EVENTS IN '$file'"))
	{
		my (undef, $start, $type, undef, $end) = split /\t/;
		my $event = substr($log, $start, $end - $start - 4) =~ s/\x0f(\x03a"b)/\xfd$1/r;
		$events{$type} //= encode_base64($event . pack('V', crc32($event)), '');
	}
	$source->sql("BINLOG '$events{Format_desc}'; BINLOG '$events{Table_map}\n$events{Write_rows}'");
	$flow->is($source->sql('SELECT JSON_TYPE(j->"$[0]"), j->>"$[0]" FROM t'), qq{BLOB\ta"b}, 'the source has an opaque string');
	is_streamed($flow, 'which is streamed as the source prints it');
	$flow->drop;
	return;
}

sub partial_json ($server)
{
	my $flow = running_flow('json', $server, <<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, other json, j json);
		INSERT INTO t VALUES (1, '[0]', JSON_OBJECT('a', JSON_ARRAY(1, 2.50, 3), 'b "c', 'text', 'o',
			JSON_OBJECT('n', 1e0),
			'pad', REPEAT('x', 500)));
		FLUSH BINARY LOGS;
		SQL
	$flow->source->sql('SET binlog_row_value_options = PARTIAL_JSON;' . join '',
		map { "UPDATE t SET j = $_;" } split /\n/, <<~'SQL');
		JSON_SET(j, '$.a[0]', 7, '$."b \\"c"', 'é')
		JSON_REPLACE(j, '$.a[last]', 9, '$.o.n', NULL)
		JSON_REMOVE(j, '$.a[last-2]')
		JSON_SET(j, '$.o.new', CAST('[1.0, {}]' AS JSON), '$.a[5]', TRUE)
		JSON_REMOVE(JSON_SET(j, '$.pad', 'short'), '$.o.n')
		SQL
	has_logged($flow, qr/Update_rows_partial/);
	is_streamed($flow, 'partial updates of JSON');
	$flow->source->sql(q{SET binlog_row_value_options = PARTIAL_JSON; UPDATE t SET j = JSON_SET(j, '$.pad[0]', 'y')});
	$flow->converges('one that takes a scalar for an array');
	$flow->drop;
	return;
}

sub rows_not_logged ($server)
{
	my $flow = running_flow('unlogged', $server, <<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, a int, b text); INSERT INTO t VALUES (1, 1, 'x'), (2, 2, 'y');
		SQL
	$server->new_database('other')
	  ->sql('CREATE TABLE t (n int); SET binlog_format = STATEMENT; INSERT INTO t VALUES (1)');
	is_streamed($flow, 'a statement in another database is passed over');

	$flow->source->sql('SET binlog_row_image = MINIMAL; UPDATE t SET a = 5 WHERE id = 1');
	$flow->converges('a session with minimal row images');
	$flow->source->sql('SET binlog_format = STATEMENT; UPDATE t SET a = a + 1');
	$flow->converges('a session that logs statements');
	$flow->like($flow->events('reconcile'), qr/\A(?=.*binlog_row_image)(?=.*binlog_format)/s, 'the events say why');

	$flow->source->sql('SET sql_log_bin = 0; DELETE FROM t WHERE id = 2');
	$flow->like($flow->result('repair'), qr/\|1\|0\|1\|0$/, 'repair finds what was kept from the log');
	$flow->drop;
	return;
}

sub undone_statements ($server)
{
	my $flow = running_flow('lasting', $server,
		'CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE plain (id int) ENGINE = MyISAM');
	for my $end ('ROLLBACK', 'ROLLBACK TO a; COMMIT')
	{
		$flow->source->sql(
			"SET binlog_format = STATEMENT; BEGIN; SAVEPOINT a; INSERT INTO t VALUES (1); INSERT INTO plain VALUES (1); $end");
		$flow->converges("what a statement wrote to MyISAM outlasts $end");
	}
	$flow->source->sql(<<~"SQL");
		BEGIN; INSERT INTO t VALUES (7); SAVEPOINT caf\xc3\xa9; INSERT INTO t VALUES (8);
		UPDATE t, plain SET t.id = 9, plain.id = 2 WHERE t.id = 8; ROLLBACK TO CAF\xc3\x89; COMMIT
		SQL
	$flow->converges('a savepoint that is spelled in two ways');
	$flow->drop;
	return;
}

sub rollbacks ($server)
{
	my $flow = running_flow('undone', $server, <<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE plain (id int) ENGINE = MyISAM;
		INSERT INTO plain VALUES (0); FLUSH BINARY LOGS;
		SQL
	my $source = $flow->source;
	$source->sql(<<~"SQL");
		BEGIN; INSERT INTO t VALUES (-1, 'kept'); SAVEPOINT a; @{[ many_rows(100) ]} SAVEPOINT b;
		UPDATE t, plain SET t.v = 'undone', plain.id = 1 WHERE t.id = -1; ROLLBACK TO a;
		INSERT INTO t VALUES (-3, 'kept'); COMMIT;
		BEGIN; SAVEPOINT first; INSERT INTO t VALUES (-4, 'undone'); INSERT INTO plain VALUES (2);
		ROLLBACK TO first; COMMIT;
		BEGIN; INSERT INTO t VALUES (-5, 'undone'); INSERT INTO plain VALUES (3); ROLLBACK;
		SQL
	has_logged($flow, $server->is_mariadb ? qr/ROLLBACK TO/ : qr/SAVEPOINT/);
	is_streamed($flow, 'rows that were rolled back beside a MyISAM table');

	my $prepare =
	  sub ($id) { $source->sql("XA START 'x$id'; INSERT INTO t VALUES ($id, ''); XA END 'x$id'; XA PREPARE 'x$id'") };
	$prepare->($_) for 1 .. 3;
	$source->sql(
		q{INSERT INTO plain VALUES (4); XA START 'y'; INSERT INTO t VALUES (4, ''); XA END 'y'; XA COMMIT 'y' ONE PHASE}
	);
	is_streamed($flow, 'other changes pass prepared transactions');
	$source->sql(q{XA COMMIT 'x3'});
	$flow->sync->pause;
	$server->restart;
	$source->sql(q{XA ROLLBACK 'x1'; XA COMMIT 'x2'});
	is_streamed($flow->resume, 'they are resolved after both sides start again');

	$prepare->(5);
	my $late = new_mysql_flow('late', $server, source => $source)->add_table($flow->table('t'))->start;
	$late->wait_for_state('waiting');
	$source->sql(q{XA COMMIT 'x5'});
	is_streamed($late, 'a load waits for one that was prepared before the flow began',
		[ 'SELECT * FROM t', 'TABLE t' ]);
	$_->drop for $flow, $late;
	return;
}

for my $server (start_mysql_servers())
{
	compression($server);
	partial_json($server) unless $server->is_mariadb;
	opaque_json_string($server) unless $server->is_mariadb;
	rows_not_logged($server);
	rollbacks($server);
	undone_statements($server);
}
done_testing();
