# Each of MySQL's types at its extremes: a row that is loaded, and the same row streamed.
# Needs: mariadb mysql
use v5.36;
use List::Util qw(pairkeys pairvalues);
use Replication::Test::MySQL;
use Test::More;

my $POINT = '000000000000f03f0000000000000040';
my $WIDE_SET = join ',', map { "m$_" } 1 .. 64;

sub same (@values)
{
	return map { ("'$_'" => $_) } @values;
}

# The source's type, the target's, and then values as the source takes them and the target prints them.
my @TYPES = (
	[ 'tinyint', 'smallint', same(-128, 127) ],
	[ 'tinyint(1)', 'smallint', same(2) ],
	[ 'tinyint unsigned', 'smallint', same(0, 255) ],
	[ 'smallint', 'smallint', same(-32768, 32767) ],
	[ 'smallint unsigned', 'integer', same(65535) ],
	[ 'mediumint', 'integer', same(-8388608, -1, 8388607) ],
	[ 'mediumint unsigned', 'integer', same(16777215) ],
	[ 'int', 'integer', same(-2147483648, 2147483647) ],
	[ 'int(12) unsigned zerofill', 'bigint', same(7, 4294967295) ],
	[ 'bigint', 'bigint', same('-9223372036854775808', '9223372036854775807') ],
	[ 'bigint unsigned', 'numeric(20,0)', same(0, 10000, '18446744073709551615') ],
	[ 'decimal(65,30)', 'numeric(65,30)', same(map { ($_, "-$_") } '9' x 35 . '.' . '9' x 30, '0.' . '0' x 29 . '1') ],
	[ 'decimal(9,0)', 'numeric(9,0)', same(0, -999999999, 100000000) ],
	[ 'decimal(5,5)', 'numeric(5,5)', same('0.00000', '-0.00010', '0.99999') ],
	[ 'decimal(12,2) zerofill', 'numeric(12,2)', same('1.50') ],
	[ 'float', 'real', same('1.2345678', '-3.4028233e+38', '1e-45', '1.6777216e+07') ],
	[ 'float(7,2)', 'real', same('0.1', '-99999.99') ],
	[
		'double',
		'double precision',
		same(qw(0.1 -1.7976931348623157e+308 5e-324 -2.2250738585072014e-308 -0.00012345678901234567))
	],
	[ 'bit(1)', 'bit(1)', 0 => 0, 1 => 1 ],
	[ 'bit(10)', 'bit(10)', 513 => '1000000001' ],
	[ 'bit(64)', 'bit(64)', "x'ffffffffffffffff'" => 1 x 64, 1 => 0 x 63 . 1 ],
	[ 'year', 'smallint', 0 => 0, same(1901, 2155) ],
	[ 'date', 'date', same(qw(0001-01-01 1582-10-10 2024-02-29 9999-12-31)), q{'0000-01-02'} => '0001-01-02 BC' ],
	[ 'datetime', 'timestamp(0) without time zone', same('1000-01-01 00:00:00', '9999-12-31 23:59:59') ],
	[ 'datetime(3)', 'timestamp(3) without time zone', same('1999-12-31 23:59:59.999') ],
	[
		'datetime(6)',
		'timestamp(6) without time zone',
		same('9999-12-31 23:59:59.999999', '2000-01-01 00:00:00.000001')
	],
	[
		'timestamp(6) NULL', 'timestamp(6) with time zone',
		q{'1970-01-01 05:30:01'} => '1970-01-01 00:00:01+00',
		q{'2038-01-19 08:44:07.999999'} => '2038-01-19 03:14:07.999999+00'
	],
	[ 'timestamp(1) NULL', 'timestamp(1) with time zone', q{'2020-01-01 05:30:00.5'} => '2020-01-01 00:00:00.5+00' ],
	[ 'time', 'interval', same(qw(-838:59:59 838:59:59 00:00:00)) ],
	[ 'time(2)', 'interval', same(qw(-00:00:00.01 -01:00:00.99 25:00:00.5)) ],
	[ 'time(4)', 'interval', same(qw(-00:00:01.0001 00:00:00.9999)) ],
	[ 'time(6)', 'interval', same(qw(-00:00:00.000001 -838:59:58.999999 12:34:56.789012)) ],
	[ 'char(3)', 'character varying(3)', q{'a  '} => 'a', same('', ' b') ],
	[ 'char(255) CHARACTER SET utf8mb4', 'character varying(255)', same('😀' x 255) ],
	[ 'char(4) CHARACTER SET utf16', 'character varying(4)', q{'é😀 '} => 'é😀' ],
	[ 'varchar(5) CHARACTER SET latin1', 'character varying(5)', "x'8081e99f'" => "€\xc2\x81éŸ", same('a  ') ],
	[ 'varchar(300) CHARACTER SET utf8mb3', 'character varying(300)', same('李' x 300) ],
	[ 'tinytext', 'text', same('x' x 255) ],
	[ 'longtext CHARACTER SET utf8mb4', 'text', same('é' x 70_000) ],
	[ 'binary(4)', 'bytea', "x'01000000'" => '\x01000000', "x''" => '\x00000000', "x'20202020'" => '\x20202020' ],
	[ 'varbinary(4)', 'bytea', "x'00ff00'" => '\x00ff00', "x''" => '\x' ],
	[ 'mediumblob', 'bytea', "x'00'" => '\x00' ],
	[
		q{enum('a','b''c','é','d\\\\e','😀','?') CHARACTER SET utf8mb4}, 'text',
		2 => "b'c",
		4 => 'd\e',
		0 => '',
		same(qw(é 😀 ?))
	],
	[ 'enum(' . join(',', map { "'e$_'" } 1 .. 300) . ')', 'text', same(qw(e1 e300)) ],
	[ q{set('a','é','😀') CHARACTER SET utf8mb4}, 'text', same('', 'é', 'a,é,😀') ],
	[ q{set('} . $WIDE_SET =~ s/,/','/gr . q{')}, 'text', same('m64', $WIDE_SET) ],
	[
		'geometry', 'bytea',
		q{ST_GeomFromText('POINT(1 2)')} => "\\x0101000000$POINT",
		q{ST_GeomFromText('POINT(1 2)', 3857)} => "\\x0101000020110f0000$POINT"
	]
);

my %OWN_TYPES = (
	mariadb => [
		[ 'json', 'text', same('{"b": 1,  "a": [1.0]}') ],
		[ 'uuid', 'uuid', same(qw(123e4567-e89b-12d3-a456-426655440000 00000000-0000-0000-0000-000000000000)) ],
		[ 'inet6', 'inet', same(qw(::1 2001:db8::)) ],
		[ 'inet4', 'inet', same(qw(10.0.0.0 255.255.255.255)) ],
		[ 'text COMPRESSED', 'text', same('', 'short', 'long' x 1000) ],
		[ 'varchar(255) COMPRESSED', 'character varying(255)', same('', 'short', 'x' x 255) ]
	],
	mysql => [
		[
			'json', 'jsonb',
			same(
				'null',
				'""',
				'{}',
				'[true, false, null, [], {"": {"a": [1]}}]',
				'[-32768, 65535, -2147483648, 4294967295, -9223372036854775808, 18446744073709551615]',
				'[1.0, 0.1, 123456789012345.0]',
				'{"é": "' . '😀' x 20_000 . '", "zzz": [70000]}'
			),
			q{'"\\\\"\\\\\\\\\\\\n\\\\u0001"'} => '"\"\\\\\n\u0001"',
			q{'[1e15, 1e23, 1234567890123456.0, 1.5e-7, -0.0]'} =>
			  '[1000000000000000, 100000000000000000000000, 1234567890123456, 0.00000015, 0.0]',
			'JSON_ARRAY(1.50, -0.001, 12345678901234567890.123456789)' =>
			  '[1.50, -0.001, 12345678901234567890.123456789]',
			q{JSON_ARRAY(DATE '2020-01-02', TIME '23:00:00.5', TIME '-01:02:03', TIMESTAMP '2020-01-02 03:04:05.6')}
			  => '["2020-01-02", "23:00:00.500000", "-01:02:03.000000", "2020-01-02 03:04:05.600000"]',
			q{JSON_ARRAY(x'ff', CAST(REPEAT('a', 58) AS BINARY))} => '["base64:type15:/w==", "base64:type15:'
			  . 'YWFh' x 19
			  . '\nYQ=="]'
		]
	]
);

sub types ($server)
{
	my $flow = new_mysql_flow('types', $server);
	my @types = (@TYPES, $OWN_TYPES{ $server->kind }->@*);
	my $inserts = sub ($first) {
		my $sql = q{SET sql_mode = '', time_zone = '+05:30';};
		for my $n (keys @types)
		{
			my ($id, undef, undef, @values) = ($first, $types[$n]->@*);
			$sql .=
			  "INSERT INTO t$n VALUES " . join(', ', map { '(' . $id++ . ", $_)" } pairkeys(@values), 'NULL') . ';';
		}
		return $sql;
	};
	$flow->source->sql(
		join('', map { "CREATE TABLE t$_ (id int PRIMARY KEY, v $types[$_][0]);" } keys @types) . $inserts->(0));
	$flow->add_database->start->sync;
	$flow->source->sql($inserts->(100));
	$flow->sync;

	my $values = q{string_agg(COALESCE(CASE WHEN v IS NOT NULL THEN format('%s', v) END, 'NULL'), '|' ORDER BY id)};
	my @found = split /\n/, $flow->target->sql(q{SET TimeZone = 'UTC';} . join '', map { <<~"SQL" } keys @types);
		SELECT format_type(atttypid, atttypmod), (SELECT $values FROM t$_)
		FROM pg_attribute WHERE attrelid = 't$_'::regclass AND attname = 'v';
		SQL
	for my $n (keys @types)
	{
		my ($theirs, $ours, @values) = $types[$n]->@*;
		is(
			$found[$n],
			join('|', $ours, (pairvalues(@values), 'NULL') x 2),
			$server->kind . ': ' . substr $theirs,
			0, 40
		);
	}
	$flow->is($flow->events('reconcile'), '', 'the second of each was streamed');
	$flow->drop;
	return;
}

# The source's own conversion is the measure.
sub character_sets ($server)
{
	my $flow = new_mysql_flow('charsets', $server);
	my $source = $flow->source;
	my @sets = grep { $_ ne 'binary' } split /\n/,
	  $source->sql('SELECT character_set_name FROM information_schema.character_sets');
	my $text = 'aZ~{]\\\\ éñßÅøœ€ŁčőĞ ЖщЇ Ωλ אב عر ไท აბ Աբ 中文體ｶﾅあ丂 한글 ①㈱ 😀𠀀';
	my $insert = sub ($id) { "SET sql_mode = ''; INSERT INTO t VALUES ($id" . ", '$text'" x @sets . ');' };
	$source->sql('CREATE TABLE t (id int PRIMARY KEY' . join('', map { ", c_$_ text CHARACTER SET $_" } @sets) . ');');
	$source->sql($insert->(1) . q{CREATE TABLE k (k varchar(5) PRIMARY KEY); INSERT INTO k VALUES ('a'), ('b')});
	$flow->add_database->start->sync;
	$source->sql($insert->(2) . q{UPDATE k SET k = 'A' WHERE k = 'a'; UPDATE k SET k = 'b ' WHERE k = 'b'});
	$flow->converges(@sets . ' character sets, and keys that change only their spelling');
	$flow->drop;
	return;
}

# MariaDB 11.8 logs generated columns for inserts only.
sub logs_generated_columns ($server)
{
	return !$server->is_mariadb || $server->sql('SELECT version()') =~ /^10\./;
}

sub generated_columns_left_out ($server)
{
	my $flow = new_mysql_flow('projected', $server);
	$flow->source->sql(<<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, n int, twice int AS (n * 2), kept int AS (n + 1) STORED);
		INSERT INTO t (id, n) VALUES (1, 1), (2, 2);
		SQL
	$flow->add_table($flow->table('t'), projection => 'id, n, n * 2 AS twice')->start->sync;
	$flow->source->sql('UPDATE t SET n = 5 WHERE id = 1; DELETE FROM t WHERE id = 2');
	$flow->is($flow->sync->target->sql('TABLE t'), '1|5|10', 'a projection computes a generated column');
	$flow->is($flow->events('reconcile'), '', 'and the table is streamed from every server');
	$flow->drop;
	return;
}

sub generated_columns_untouched ($server)
{
	my $flow = new_mysql_flow('untouched', $server);
	$flow->source->sql(<<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, n int, note text, twice int AS (N * 2),
			kept text AS (CONCAT(twice, '`note`')) STORED);
		CREATE TABLE zoned (id int PRIMARY KEY, at timestamp NULL, note text, day date AS (DATE(at)) STORED);
		INSERT INTO t (id, n) VALUES (1, 1), (2, 2), (3, 3);
		SET time_zone = '+00:00'; INSERT INTO zoned (id, at) VALUES (1, '2020-01-01 23:00:00');
		SQL
	$flow->add_database->start->sync;
	$flow->source->sql(<<~'SQL');
		INSERT INTO t (id, n) VALUES (4, 4); UPDATE t SET note = 'x' WHERE id IN (1, 4);
		UPDATE t SET id = 5 WHERE id = 2; DELETE FROM t WHERE id = 3;
		SQL
	my @pairs = map { [ $_, $_ ] } 'SELECT * FROM t', 'SELECT id, note, day FROM zoned';
	$flow->converges('deletes, and updates of what no generated column reads', @pairs);
	$flow->is($flow->events('reconcile'), '', 'are streamed from every server');
	$flow->source->sql(q{UPDATE t SET n = 9 WHERE id = 1; SET time_zone = '+05:00'; UPDATE zoned SET note = 'x'});
	$flow->converges('other updates change the generated columns', @pairs);
	$flow->drop;
	return;
}

sub hidden_columns ($server)
{
	my $flow = new_mysql_flow('hidden', $server);
	my $index = $server->is_mariadb ? 'UNIQUE (note)' : q{KEY ((id * 2)), KEY ((CAST(doc->'$' AS UNSIGNED ARRAY)))};
	$flow->source->sql(<<~"SQL");
		CREATE TABLE t (id int, note text, twice int AS (id * 2), kept int AS (id + 1) STORED, doc json,
			unseen int DEFAULT 7 INVISIBLE, $index);
		INSERT INTO t (id, note, doc) VALUES (1, 'a', '[1]'), (2, 'b', '[2]');
		SQL
	$flow->add_database->start->sync;
	$flow->source->sql(
		q{INSERT INTO t (id, note) VALUES (3, 'c'); UPDATE t SET note = 'd' WHERE id = 1; DELETE FROM t WHERE id = 2});
	$flow->converges('generated, invisible and hidden columns');
	$flow->like(
		$flow->events('reconcile') . $flow->events('mismatch'),
		logs_generated_columns($server) ? qr/\A\z/ : qr/logged only part of a row/,
		'they are streamed, if the source logs them');
	$flow->pause->source->sql(q{INSERT INTO t (id, note) VALUES (4, 'e'); ALTER TABLE t ADD later bigint});
	$flow->resume->converges('a new column does not get the value of a hidden one whose place it takes');
	$flow->source->sql(q{INSERT INTO t (id, note, later) VALUES (5, 'f', 55)});
	$flow->converges('and is streamed from then on');
	$flow->drop;
	return;
}

sub invalid_values ($server)
{
	my $flow = new_mysql_flow('invalid', $server);
	my $insert = sub ($n) { <<~"SQL" };
		SET sql_mode = 'ALLOW_INVALID_DATES';
		INSERT INTO t VALUES (${n}1, '0000-00-00', 0, 0, 'a'), (${n}2, '2020-00-15', '2020-02-31 10:00:00', NULL, 'a'),
			(${n}3, '2020-01-01', NULL, NULL, x'610062'), (${n}4, '2020-01-01', NULL, NULL, x'81'),
			(${n}5, '2020-01-01', NULL, NULL, 'fine');
		INSERT INTO k VALUES ($n, '0000-00-00', ''), ($n, '2020-00-01', ''), ($n, '2020-00-02', ''),
			($n, '2020-01-01', x'00');
		SQL
	$flow->source->sql(<<~'SQL' . $insert->(1));
		CREATE TABLE t (id int PRIMARY KEY, d date NOT NULL, dt datetime, ts timestamp NULL,
			s text CHARACTER SET cp1250);
		CREATE TABLE k (n int, d date, s varchar(1), PRIMARY KEY (n, d, s));
		SQL
	$flow->add_table($flow->table('t'))->start->fails_with(qr/0000-00-00.*column "d".*\(id\)=\(11\)/, 'a zero date');
	$flow->like($flow->status('remedy'), qr/on_invalid_value => 'convert'/, 'the remedy names the option');

	$flow->add_table($flow->table('k'))->call('alter_flow', on_error => 'quarantine')->resume->sync;
	$flow->source->sql($insert->(2));
	$flow->sync->is(
		$flow->status('count(*)', 'rejects') . ' ' . $flow->target->sql('SELECT array_agg(id ORDER BY id) FROM t'),
		'16 {15,25}', 'loaded and streamed, they go to quarantine');

	$flow->call('alter_flow', on_invalid_value => 'convert')->call('retry_rejects');
	$flow->source->sql($insert->(3));
	$flow->sync->is(
		$flow->target->sql('SELECT id % 10, d, dt, ts, s, count(*) FROM t GROUP BY 1, 2, 3, 4, 5 ORDER BY 1'),
		"1||||a|3\n2||||a|3\n3|2020-01-01|||a\xEF\xBF\xBDb|3\n4|2020-01-01|||\xEF\xBF\xBD|3\n5|2020-01-01|||fine|3",
		'loaded and streamed, they are converted alike'
	);
	$flow->is(
		$flow->target->sql('SELECT d, count(*) FROM k GROUP BY d') . ' ' . $flow->status('count(*)', 'rejects'),
		'-infinity|3 9',
		'no two keys are merged'
	);
	$flow->drop;
	return;
}

my $options = ['--default-time-zone=-08:00'];
for my $server (start_mysql_servers(mariadb => $options, mysql => $options))
{
	types($server);
	character_sets($server);
	hidden_columns($server);
	generated_columns_left_out($server);
	generated_columns_untouched($server);
	invalid_values($server);
}
done_testing();
