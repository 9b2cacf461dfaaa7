# BigQuery, as a mock: types, names, layouts, values that it cannot hold, and options.
use v5.36;
use JSON::PP;
use Replication::Test;
use Replication::Test::BigQuery;
use Replication::Test::Page qw(run_page);
use Replication::Test::Replay qw(sample_changes sample_names sample_tables);
use Test::More;

my ($source_server, $target_server) = start_servers(target => 'wal_level = logical');
my $target = $target_server->new_database('target');
my $mock = Replication::Test::BigQuery->new;

sub flow_from ($name, $sql, %options)
{
	my $source = $source_server->new_database($name, delete $options{database} // '');
	$source->sql($sql);
	return $mock->flow($name, $source, $target, %options);
}

sub column_of ($table, $column)
{
	my @records = sort { $a->{id} <=> $b->{id} } map { decode_json($_) } $mock->records($table);
	return [ map { $_->{$column} } @records ];
}

# Takes from the sample what BigQuery cannot hold.
my $TAME = <<~'SQL';
	SELECT format('CREATE FUNCTION tame() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN %s RETURN NEW; END $$',
		string_agg(format('NEW.%1$I = ' || cure || ';', attname), ' '))
	FROM pg_attribute, LATERAL (SELECT CASE
		WHEN atttypid = 'timestamptz[]'::regtype THEN $$array_remove(NEW.%1$I, 'infinity')$$
		WHEN attndims > 0 THEN 'array_remove(NEW.%1$I, NULL)'
		WHEN atttypid = 'numeric'::regtype THEN 'CASE WHEN abs(NEW.%1$I) < 1e38 AND scale(NEW.%1$I) < 39 THEN NEW.%1$I END'
		WHEN atttypid::regtype::text ~ '^(date|timestamp)' THEN 'CASE WHEN isfinite(NEW.%1$I) THEN NEW.%1$I END' END) _ (cure)
	WHERE attrelid = 'typed'::regclass AND cure IS NOT NULL \gexec
	CREATE TRIGGER tame BEFORE INSERT OR UPDATE ON typed FOR EACH ROW EXECUTE FUNCTION tame();
	UPDATE typed SET id = id;
	SQL

subtest 'many types and changes' => sub {
	my $flow = flow_from(sample => sample_tables() . $TAME)->add_schema('public')->start;
	$mock->replays($flow, 'the load', sample_names());
	for my $step (sample_changes())
	{
		$flow->source->sql($step->{sql});
		$mock->replays($flow, $step->{name}, sample_names());
	}
	is( join(' ', map { (split)[1] } ($mock->fields('sample.typed'))[ 1 .. 24, 37 .. 42 ]),
		'BOOLEAN INTEGER INTEGER INTEGER FLOAT FLOAT NUMERIC NUMERIC NUMERIC NUMERIC BIGNUMERIC BIGNUMERIC '
		  . 'STRING STRING STRING STRING STRING STRING BYTES DATE TIME STRING DATETIME TIMESTAMP '
		  . 'INTEGER[] STRING[] NUMERIC[] TIMESTAMP[] STRING[] BYTES[]',
		'columns have true types');
	is($mock->order(table => { name => 'sample.typed' })->{location}, 'europe-west3', 'the dataset is where we asked');
	is_deeply([ grep { $_->{outcome} ne 'DONE' } map { $mock->jobs("sample.$_") } sample_names() ], [], 'no job failed');
	$flow->finish;
};

subtest 'types that change' => sub {
	my $flow = flow_from(retyped => <<~'SQL')->add_schema('public')->start->sync;
		CREATE TABLE t (id int PRIMARY KEY, n numeric(5, 2), v int, _file int);
		INSERT INTO t VALUES (1, 1.25, 1, 1);
		SQL
	for my $sql (
		q{ALTER TABLE t ALTER n TYPE numeric(40, 2), ADD a int[]; INSERT INTO t VALUES (2, 1e35, 2, 2, '{}')},
		q{ALTER TABLE t ALTER v TYPE text, ALTER _file TYPE text; INSERT INTO t VALUES (3, 3, 'three', 'x')},
		q{ALTER TABLE t ALTER v TYPE int USING length(v), ALTER a TYPE int USING 4; INSERT INTO t VALUES (4, 4, 4)})
	{
		$flow->source->sql($sql);
		$mock->replays($flow, $sql, 't');
	}
	is( join(', ', grep { !/^__/ } $mock->fields('retyped.t')) =~ s/[0-9a-f]{8}/#/r,
		'id INTEGER, n NUMERIC, v INTEGER, _file INTEGER, n__bignumeric BIGNUMERIC, a INTEGER[], '
		  . 'v__string STRING, x_file__string__# STRING, a__integer INTEGER',
		'each type has a column of its own');
	$flow->finish;
};

subtest 'names' => sub {
	my @columns = (
		'a b', 'a_b', 'a-b', 'A_b', '1st', '_TABLE_x', '_table', '__Timestamp', '__empty_arrays', 'v__string', 'größe',
		'größé', '"}],`\\');
	my $definitions = join ', ', map { '"' . s/"/""/gr . '" int' } @columns;
	my $flow = flow_from(names => <<~"SQL", server => { dataset => undef });
		CREATE TABLE odd (id int PRIMARY KEY, $definitions);
		INSERT INTO odd VALUES (0, @{[ join ', ', 1 .. @columns ]});
		CREATE SCHEMA "../s?";
		CREATE TABLE "../s?"."t`; --" (id int); CREATE TABLE "../s?"."t\$#%.." (id int); CREATE TABLE "../s?"."T-1" (id int);
		SQL
	$flow->add_schema('public')->add_schema('"../s?"')->start->sync;
	$flow->source->sql('ALTER TABLE odd DROP a_b, ADD "ID" int; UPDATE odd SET "ID" = 99');
	$flow->sync;
	my (undef, $last) = map { JSON::PP->new->decode($_) } $mock->records('public.odd');
	is_deeply(
		[ @$last{ 'id', 'ID', @columns } ],
		[ 0, 99, 1, undef, 3 .. @columns ],
		'each column keeps a field of its own');
	is( join(' ', map { s/[0-9a-f]{8}/#/gr } grep { /^___s/ } $mock->order('tables')->@*),
		'___s___#.T-1 ___s___#.t___--__# ___s___#.t_______#',
		'so does each table, in the dataset of its schema');
	$flow->finish;

	$flow = flow_from(one => <<~'SQL');
		CREATE SCHEMA sales; CREATE TABLE sales.t (id int); CREATE TABLE t (id int); CREATE TABLE sales__t (id int);
		SQL
	$flow->add_table('public.t')->add_table('sales.t')->start->sync;
	is(join(' ', grep { /^one/ } $mock->order('tables')->@*), 'one.sales__t one.t', 'schemas may share a dataset');
	$flow->refuses('add_table', { source_table => 'public.sales__t' }, qr/sales__t/, 'but no two tables a name');
	$flow->finish;
};

subtest 'values that BigQuery cannot hold' => sub {
	my $most = '578960446186580977117854925043439539266.34992332820282019728792003956564819967';
	my $least = '-' . $most =~ s/7$/8/r;
	my @wide = ($most =~ s/7$/8/r, $least =~ s/8$/9/r, qw(1e100 Infinity -Infinity 6e-39));
	my @bad = (
		(map { [ n => $_ ] } @wide, 'NaN'),
		[ small => 'NaN' ],
		(map { ([ d => $_ ], [ ts => $_ ], [ tz => $_ ]) } 'infinity', '-infinity', '10000-01-01', '0001-12-31 BC'),
		[ t => '24:00' ],
		(map { [ a => $_ ] } '{1,NULL}', '{{1},{2}}', '[0:0]={1}', '{1,1e100}'));
	my @good = map { [ n => $_ ] } $most, $least, '0.5' . '0' x 50;
	my $inserts = sub ($id, @values) {
		join '', map { "INSERT INTO t (id, $_->[0]) VALUES (@{[ $id++ ]}, '$_->[1]');" } @values;
	};
	my $table = q{SET TimeZone = 'UTC'; CREATE TABLE t (id int PRIMARY KEY, n numeric, small numeric(4, 2), d date,
		ts timestamp, tz timestamptz, t time, a numeric[]);};

	my $flow = flow_from(unfit => $table . $inserts->(1, @good) . $inserts->(100, @bad), on_error => 'quarantine');
	$flow->add_table('public.t')->start->sync;

	# The first attempt's quarantine is rolled back, though its job succeeds.
	$mock->order(fault => { on => 'POST upload', forward => 1, status => 403, reason => 'quotaExceeded', times => 1 });
	$flow->source->sql(q{SET TimeZone = 'UTC';} . $inserts->(200, @bad, [ n => 1 ]));
	$flow->sync;
	is($mock->order('struck'), 1, 'a job is refused after it has run');
	is_deeply(column_of('unfit.t', 'n'), [ $most, $least, '0.5' . '0' x 37, 1 ], 'all that fits arrives');
	is($flow->status('count(*)', 'rejects'), 2 * @bad, 'the rest is in quarantine');
	$flow->source->sql(q{UPDATE t SET d = 'infinity' WHERE id = 1; DELETE FROM t WHERE id = 1});
	$flow->sync;
	like(($mock->records('unfit.t'))[-1], qr/^\{"id":1,"__operation_type":"D"/, 'a bad row can still be deleted');
	$flow->finish;

	$flow = flow_from(clamped => $table)->add_table('public.t')->start->sync;
	$flow->source->sql($inserts->(1, map { [ n => $_ ] } @wide));
	$flow->fails_with(qr/cannot hold a value of column "n".*\(id\)=\(1\)/s, 'without one, the flow fails');
	$target->sql(q{ALTER SERVER bq_clamped OPTIONS (ADD clamp_decimals 'true')});
	$flow->resume->sync;
	is_deeply(
		column_of('clamped.t', 'n'),
		[ $most, $least, $most, $most, $least, '0.' . '0' x 37 . '1' ],
		'clamp_decimals takes the nearest');

	$flow->source->sql(q{INSERT INTO t (id, d) VALUES (99, 'infinity')});
	$flow->fails_with(qr/column "d".*\(id\)=\(99\)/s, 'a value that is refused from the outbox');
	$flow->call('alter_table', source_table => 'public.t', projection => '*, d::text AS d')->resume->sync;
	is(column_of('clamped.t', 'd')->[-1], 'infinity', 'arrives with a projection');
	like($flow->events('gap'), qr/refused \(1\).*\(id\)=\(99\)/, 'whose reload stands for its record');
	$flow->drop;
};

subtest 'tables that were there before' => sub {
	my $flow = flow_from(theirs => join '',
		map { "CREATE TABLE $_ AS SELECT 1 AS id, 1.234::numeric(6, 3) AS n, 1.5::numeric(3, 1) AS m;" }
		  qw(empty filled strict view clash cased));
	my $id = { name => 'id', type => 'INTEGER' };
	my $create = sub ($name, $fields, %rest) {
		$mock->order(create => { name => "theirs.$name", fields => $fields, %rest });
	};
	$create->(empty => [ $id, map { { name => $_, type => 'NUMERIC', precision => '9', scale => '2' } } qw(n m) ]);
	for my $case (
		[ filled => qr/already/, [$id], rows => [ { id => 1 } ] ],
		[ strict => qr/"id" .* is REQUIRED/, [ +{ %$id, mode => 'REQUIRED' } ] ],
		[ view => qr/not an ordinary table/, [$id], type => 'VIEW' ],
		[ clash => qr/"__timestamp" .* not of type TIMESTAMP/, [ { name => '__timestamp', type => 'DATE' } ] ],
		[ cased => qr/only in case/, [$id], tableReference => { tableId => 'CASED' } ])
	{
		my ($name, $pattern, @definition) = @$case;
		$create->($name, @definition);
		$flow->refuses('add_table', { source_table => "public.$name" }, $pattern, "table $name is refused");
	}
	$mock->replays($flow->add_table('public.empty')->start, 'an empty one is used, in its own location', 'empty');
	is( join(', ', grep { /^[nm]/ } $mock->fields('theirs.empty')),
		'n NUMERIC, m NUMERIC, n__numeric NUMERIC',
		'but not a column that would round');

	$mock->order(drop => { name => 'theirs.empty' });
	$flow->source->sql('INSERT INTO empty VALUES (2)');
	$flow->fails_with(qr/"my-project.theirs.empty" is gone/, 'a deleted table is not replaced by a partial one');
	$flow->call('remove_table', source_table => 'public.empty')->add_table('public.empty')->resume;
	$mock->replays($flow, 'the remedy works', 'empty');
	$flow->finish;
};

subtest 'large rows and loads' => sub {
	my $flow = flow_from(large => <<~'SQL', server => { load_size => '1kB' }, on_error => 'quarantine');
		CREATE TABLE t (id int PRIMARY KEY, v text);
		INSERT INTO t SELECT n, repeat('x', 100000) FROM generate_series(1, 7) n;
		CREATE TABLE huge AS SELECT 1 AS id, repeat(chr(1), 17000000) AS v;
		SQL
	$mock->replays($flow->add_schema('public')->start, 'a large part', 't');
	is(scalar $mock->jobs('large.t'), 3, 'is cut into jobs');
	like($flow->status('error', 'rejects'), qr/100 MB/, 'a row that is too long as JSON is a bad one');
	$flow->finish;
};

subtest 'a database that is not in UTF-8' => sub {
	my $source = $source_server->new_database('latin');
	my $latin = $target_server->new_database('latin', q{ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0});
	$source->sql(q{CREATE TABLE t (id int PRIMARY KEY, "größe" text); INSERT INTO t VALUES (1, 'süß')});
	my $flow = $mock->flow(latin => $source, $latin)->add_schema('public')->start->sync;
	$source->sql(q{ALTER TABLE t ADD "é" text[]; UPDATE t SET "é" = '{à}'});
	$mock->replays($flow, 'names and values are converted', 't');
	$flow->finish;
};

subtest 'options' => sub {
	my $server = 'CREATE SERVER other FOREIGN DATA WRAPPER replication_bigquery OPTIONS';
	my ($here, $key) = ($mock->addresses, literal($mock->key));
	for my $case (
		[ $here, qr/"project"/ ],
		[ "$here, project 'a/b'", qr/"project"/ ],
		[ "$here, project '..'", qr/"project"/ ],
		[ "$here, project 'p', dataset 'a`b'", qr/"dataset"/ ],
		[ "$here, project 'p', location 'a\"'", qr/"location"/ ],
		[ "$here, project 'p', project_id 'p'", qr/two names/ ],
		[ "$here, project 'p', credentials 'x'", qr/user mapping/ ],
		[ "project 'p', endpoint '@{[ $mock->url ]}'", qr/needs option "token_url"/ ])
	{
		like($target->error("$server ($case->[0])"), $case->[1], "refused: @{[ $case->[0] =~ s/\Q$here\E(, )?//r ]}");
	}

	my $flow = flow_from(aliases => 'CREATE TABLE t AS SELECT 1 AS id');
	$target->sql(<<~"SQL");
		$server (project_id 'my-project', dataset_id 'aliases', region 'EU',
			url '@{[ $mock->url('/bigquery/v2') ]}', token_uri '@{[ $mock->url('/token') ]}');
		SQL
	my $mapping = 'CREATE USER MAPPING FOR CURRENT_USER SERVER other OPTIONS';
	like($target->error("$mapping (key $key, token_url '@{[ $mock->url ]}')"),
		qr/token_url/, 'a user mapping cannot say where to log in');
	for my $bad ('{"private_key": "secret', '["secret"]', $mock->key(other => 'ec'), $mock->key =~ s/MII/secret/r)
	{
		my $error = $target->error("$mapping (key @{[ literal($bad) ]})");
		ok($error =~ /JSON key file/ && $error !~ /secret|BEGIN/, 'a bad key is refused, and not repeated');
	}
	like($flow->call_error('alter_flow', target => 'other') || $flow->call_error('add_table', source_table => 'public.t'),
		qr/no service account/, 'a key is needed');
	$target->sql("$mapping (credentials $key)");
	$flow->call('alter_flow', target => 'other')->add_table('public.t')->start;
	$mock->replays($flow, 'the names of other tools work', 't');
	$flow->finish;
};

subtest 'the manual' => sub {
	my $database = $target_server->new_database('manual');
	my $file = PostgreSQL::Test::Utils::tempdir() . '/key.json';
	PostgreSQL::Test::Utils::append_to_file($file, $mock->key);
	$database->sql('CREATE EXTENSION replication CASCADE');
	run_page(
		'docs/bigquery.md',
		databases => { target => $database },
		replace => { q{location 'EU'} => q{location 'EU', } . $mock->addresses, 'key.json' => $file });
	is_deeply(column_of('erp.orders', 'amount'), [ '19.90', '5.00' ], 'its rows arrive');
};

done_testing();
