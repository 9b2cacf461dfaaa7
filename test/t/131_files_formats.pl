# Every format, written to the local disk and read back by pyarrow.
# Needs: duckdb pyarrow
use v5.36;
use JSON::PP qw(decode_json);
use List::Util qw(uniq);
use Replication::Test;
use Replication::Test::Lake;
use Replication::Test::Replay qw(sample_changes sample_names sample_tables);
use Test::More;

my ($source_server, $target_server) =
  start_servers(target => Replication::Test::Lake->duckdb_setting . 'max_worker_processes = 16');
my $disk = Replication::Test::Lake->on_disk;
my $target = $target_server->new_database('target');

sub files_of ($lake, $pattern)
{
	return grep { $_->{path} =~ $pattern } $lake->files;
}

sub records_in (@files)
{
	return map { $_->{records}->@* } @files;
}

subtest 'many types, and every kind of change' => sub {
	my $source = $source_server->new_database('sample');
	$source->sql(sample_tables());
	my %lakes = map { $_ => $disk->below($_, format => $_) } qw(csv json jsonl);
	$lakes{parquet} = $disk->below('parquet');
	my %flows = map { $_ => $lakes{$_}->flow($source, $target)->add_schema('public')->start } keys %lakes;

	for my $step ({ name => 'the load', sql => 'SELECT' }, sample_changes())
	{
		$source->sql($step->{sql});
		$lakes{$_}->replays($flows{$_}, $step->{name}, sample_names()) for sort keys %lakes;
	}
	$_->drop for values %flows;

	for my $format (sort keys %lakes)
	{
		my @files = $lakes{$format}->files;
		is_deeply([ uniq map { $_->{path} =~ s/.*\.//r } grep { $_->{path} !~ /_SUCCESS$/ } @files ],
			[$format], "$format is the extension of all data files");
	}

	my @typed = files_of($lakes{parquet}, qr{typed/.*part-});
	my $types = $source->sql(<<~'SQL');
		SELECT json_object_agg(attname, format_type(atttypid, atttypmod)) FROM pg_attribute
		WHERE attrelid = 'typed'::regclass AND attnum > 0
		SQL
	my %type_of = (decode_json($types)->%*, map { $_ => $_ } qw(__operation_type __sequence_number __timestamp));
	my %found = map { $type_of{$_} => $typed[0]{types}{$_} } keys %type_of;
	my %expected = (
		boolean => 'bool',
		smallint => 'int16',
		integer => 'int32',
		bigint => 'int64',
		oid => 'int64',
		real => 'float',
		'double precision' => 'double',
		'numeric(4,2)' => 'decimal128(4, 2)',
		'numeric(9,0)' => 'decimal128(9, 0)',
		'numeric(18,5)' => 'decimal128(18, 5)',
		'numeric(38,9)' => 'decimal128(38, 9)',
		bytea => 'binary',
		date => 'date32[day]',
		'time without time zone' => 'time64[us]',
		'timestamp without time zone' => 'timestamp[us]',
		'timestamp with time zone' => 'timestamp[us, tz=UTC]',
		uuid => 'extension<arrow.uuid>',
		json => 'extension<arrow.json>',
		jsonb => 'extension<arrow.json>',
		positive => 'int32',
		'integer[]' => 'list<element: int32>',
		'text[]' => 'list<element: string>',
		'mood[]' => 'list<element: string>',
		'bytea[]' => 'list<element: binary>',
		'jsonb[]' => 'list<element: extension<arrow.json>>',
		'numeric(6,2)[]' => 'list<element: decimal128(6, 2)>',
		'timestamp with time zone[]' => 'list<element: timestamp[us, tz=UTC]>',
		__sequence_number => 'int64',
		__timestamp => 'timestamp[us, tz=UTC]');
	is_deeply(\%found, { map { $_ => $expected{$_} // 'string' } keys %found }, 'Parquet has true types, or else text');
	is_deeply($_->{types}, $typed[0]{types}, 'and has them in every file') for @typed[ 1 .. $#typed ];
};

subtest 'the options of the formats' => sub {
	my $source = $source_server->new_database('options');
	$source->sql(<<~'SQL');
		CREATE TABLE t (id bigint PRIMARY KEY, "a;b" text, doc jsonb, list int[]);
		INSERT INTO t VALUES (9007199254740993, 'x;y', 'null', '{{1,2},{3,4}}'), (2, '', NULL, '[0:0]={1}'), (3, NULL, '{}', '{}');
		SQL
	my %lakes = (
		semicolon => $disk->below('semicolon', format => 'csv', delimiter => ';'),
		bare => $disk->below('bare', format => 'csv', delimiter => 'tab', header => 'false'),
		lines => $disk->below('lines', format => 'jsonl'),
		values => $disk->below('valued', format => 'json', orient => 'values'),
		map { $_ => $disk->below("packed_$_", compression => $_, misfits => 'text') } qw(snappy zstd gzip none));
	my @flows =
	  map { $_->flow($source, $target, load_type => 'initial_only')->add_table('public.t')->start } values %lakes;
	$_->sync for @flows;

	my $content = sub ($lake) {
		my ($path) = glob $lakes{$lake}->folder . '/public/t/initial/part-*';
		return PostgreSQL::Test::Utils::slurp_file($path) =~ s/\d{4}-\d\d-\d\d[ T][\d:.]+\+00(?::00)?/TIME/gr;
	};
	is($content->('semicolon'), <<~'CSV', 'CSV quotes what needs it, and the empty string');
		id;"a;b";doc;list;__operation_type;__sequence_number;__timestamp
		9007199254740993;"x;y";null;{{1,2},{3,4}};L;;TIME
		2;"";;[0:0]={1};L;;TIME
		3;;{};{};L;;TIME
		CSV
	like($content->('bare'), qr/\A9007199254740993\tx;y\tnull\t/, 'CSV with tabs and no header');
	is($content->('lines'), <<~'JSON', 'JSON records are flat, with nulls and whole integers');
		{"id":9007199254740993,"a;b":"x;y","doc":"null","list":[[1,2],[3,4]],"__operation_type":"L","__sequence_number":null,"__timestamp":"TIME"}
		{"id":2,"a;b":"","doc":null,"list":"[0:0]={1}","__operation_type":"L","__sequence_number":null,"__timestamp":"TIME"}
		{"id":3,"a;b":null,"doc":"{}","list":[],"__operation_type":"L","__sequence_number":null,"__timestamp":"TIME"}
		JSON
	is_deeply(decode_json($content->('values'))->[2], [ 3, undef, '{}', [], 'L', undef, 'TIME' ], 'JSON of values');
	is((files_of($lakes{$_}, qr/part-/))[0]{compression}, uc s/none/uncompressed/r, "compression $_")
	  for qw(snappy zstd gzip none);
};

subtest 'values at the edge of what Parquet holds' => sub {
	my $source = $source_server->new_database('edges');
	my $seed = seed_random();
	$source->sql(<<~"SQL");
		SELECT setseed(1.0 / $seed);
		CREATE TABLE zeros (id int PRIMARY KEY, a float8, b real, list float8[], note text);
		INSERT INTO zeros SELECT n, z::float8, z::real, array_fill(z::float8, ARRAY[n % 5]), CASE WHEN n % 7 > 0 THEN repeat('é', n % 9) END
			FROM generate_series(1, 5000) n, LATERAL (SELECT (ARRAY['0', '-0', 'NaN', NULL])[1 + n % 4]) v(z);
		CREATE TABLE decimals (a numeric(1), b numeric(5, 1), c numeric(10, 3), d numeric(19, 7), e numeric(38), f numeric(38, 38),
			g numeric(3, -5), h numeric(2, 6));
		INSERT INTO decimals SELECT r * 9, r * 9999, r * 1e6, r * 1e11, r * 1e37, r, r * 9e7, r / 11000
			FROM (SELECT (random() - 0.5)::numeric * random()::numeric * random()::numeric / 10::numeric ^ (n % 12) r FROM generate_series(1, 1000) n) s;
		CREATE TABLE unfit (id int PRIMARY KEY, amount numeric(6, 2), list int[], clock time, far timestamp);
		INSERT INTO unfit VALUES (1, 1, '{1}', '12:00', '2024-01-01');
		SQL
	my $lake = $disk->below('edges');
	my $flow = $lake->flow($source, $target)->add_schema('public')->start;
	$lake->replays($flow, 'negative zeros, and decimals of every width', qw(zeros decimals unfit));

	$source->sql(<<~'SQL');
		INSERT INTO unfit (id, amount) VALUES (2, 2), (3, 'NaN'), (4, 4);
		INSERT INTO unfit (id, list, clock, far) VALUES (5, '{{1},{2}}', '24:00', '294276-01-01'), (6, '[2:2]={1}', NULL, NULL);
		SQL
	$flow->fails_with(qr/column "amount" does not fit.*cannot hold NaN.*\(id\)=\(3\)/, 'a value that its type cannot hold');
	$target->sql("ALTER SERVER @{[ $lake->server_name ]} OPTIONS (misfits 'text')");
	$lake->replays($flow->resume, 'is written as text on request', 'unfit');
	$source->sql('INSERT INTO unfit (id) VALUES (7)');
	$flow->sync;
	is_deeply(
		[ map { join ' ', $_->{types}->@{qw(amount list clock far)} } files_of($lake, qr{unfit/delta}) ],
		[
			'decimal128(6, 2) list<element: int32> time64[us] timestamp[us]',
			'string list<element: int32> time64[us] timestamp[us]',
			'string string string string',
			'decimal128(6, 2) list<element: int32> time64[us] timestamp[us]' ],
		'its column is text in a new file, and has its type again in the next');
	like($target_server->log_text, qr/WARNING: +column "amount" is written as text/, 'and the log says so');
	$flow->drop;

	$source->sql(q{ALTER TABLE unfit ADD amounts numeric(6, 2)[]; INSERT INTO unfit (id, amounts) VALUES (8, '{NULL,NaN}')});
	$source->sql(q{INSERT INTO unfit (id, clock, far) VALUES (9, '24:00', NULL), (10, NULL, '294276-01-01')});
	$flow = $disk->below('misfits')->flow($source, $target, on_error => 'quarantine')->add_table('unfit')->start->sync;
	is($flow->status(q{string_agg(substring(key FROM '\d+'), ' ' ORDER BY length(key), key)}, 'rejects'),
		'3 5 6 8 9 10', 'otherwise each kind is a bad row');
	$flow->drop;
};

subtest 'a database that is not in UTF-8' => sub {
	my $source = $source_server->new_database('latin');
	$source->sql(
		q{CREATE TABLE "größe" ("maß" text, list text[]); INSERT INTO "größe" VALUES ('süß und länger als zwölf', '{ä}')}
	);
	my $latin = $target_server->new_database('latin', 'ENCODING LATIN1 TEMPLATE template0');
	for my $format (qw(parquet csv jsonl))
	{
		my $lake = $disk->below("latin_$format", format => $format);
		$lake->flow($source, $latin, load_type => 'initial_only')->add_schema('public')->start->sync;
		like(
			join('', records_in(files_of($lake, qr{^public/größe/}))),
			qr/^\{"maß": ?"süß und länger als zwölf", ?"list": ?(?:\["ä"\]|"\{ä\}")/,
			"$format is in UTF-8, like the names of its folders");
	}
};

subtest 'text that has no form in UTF-8 is a bad row' => sub {
	my ($source, $home) = map { $_->new_database('bytes', 'ENCODING SQL_ASCII TEMPLATE template0') } $source_server,
	  $target_server;
	$source->sql('CREATE TABLE t (id int PRIMARY KEY, v text[])');
	my $lake = $disk->below('bytes');
	my $flow = $lake->flow($source, $home)->add_table('public.t')->start->sync;
	$source->sql(q{INSERT INTO t VALUES (1, ARRAY[E'\xe9']), (2, '{fine}')});
	$flow->fails_with(qr/invalid byte sequence.*\(id\)=\(1\)/, 'it stops the flow');
	$flow->call('alter_flow', on_error => 'quarantine')->resume->sync;
	is($flow->status('count(*)', 'rejects'), 1, 'or is set aside');
	$source->sql('DELETE FROM t WHERE id = 1');
	$lake->replays($flow, 'and the others go on', 't');
	$flow->drop;
};

done_testing();
