# The options and rights of replication_files, a missing library, and the manual's examples.
# Needs: duckdb minio pyarrow
use v5.36;
use Replication::Test;
use Replication::Test::Lake;
use Replication::Test::Page qw(run_page);
use Test::More;

my ($source_server, $target_server) = start_servers(target => q{replication.duckdb_library = '/nowhere/libduckdb.so'});
my $disk = Replication::Test::Lake->on_disk;
my $target = $target_server->new_database('target');
my $source = $source_server->new_database('source');
$source->sql('CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE cases (a int, "A" int)');
$target->sql('CREATE EXTENSION replication CASCADE');

# Runs each statement and takes it back.  Returns the error with its hint, or "accepted", for each.
sub verdicts ($database, @statements)
{
	return split /\n/, $database->sql(<<~"SQL");
		CREATE FUNCTION pg_temp.verdict(statement text) RETURNS text LANGUAGE plpgsql AS \$\$ DECLARE hint text; BEGIN
			EXECUTE statement; RAISE 'accepted';
		EXCEPTION WHEN others THEN
			GET STACKED DIAGNOSTICS hint = pg_exception_hint; RETURN concat_ws(' / ', sqlerrm, nullif(hint, ''));
		END \$\$;
		SELECT pg_temp.verdict(s) FROM unnest(@{[ literal(\@statements) ]}::text[]) s;
		SQL
}

subtest 'options' => sub {
	my $server = 'CREATE SERVER s FOREIGN DATA WRAPPER replication_files';
	my $with = sub ($options) { "$server OPTIONS (url 's3://b/p', $options)" };
	my $mapping =
	  sub ($options) { "$server OPTIONS (url 's3://b'); CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS ($options)" };
	my @cases = (
		[ $server => qr/"url" is required/ ],
		(
			map { [ "$server OPTIONS (url '$_')" => qr/^accepted$/ ] }
			  qw(s3://b S3://b.c/ gs://b/p//q/ az://c/p file:///a/b/)),
		(
			map { [ "$server OPTIONS (url '$_')" => qr{invalid value for option "url" / Give file} ] }
			  qw(/a file://a/b file:/// file:///a/../b s3:// s3://b/. s3://../b s3://key:hush@b/p az://c/p?sig=hush https://b/p)
		),
		[
			$with->(q{format 'CSV', delimiter '|', header 'off', compression 'none', file_size '1GB', file_age '5s'}) =>
			  qr/^accepted$/ ],
		[ $with->(q{format 'avro'}) => qr/Give parquet, csv, json or jsonl/ ],
		[ $with->(q{compression 'zstd); --'}) => qr/Give snappy, zstd, gzip or none/ ],
		[ $with->(q{format 'csv', compression 'gzip'}) => qr/"compression" is only for format parquet/ ],
		[ $with->(q{delimiter ';'}) => qr/"delimiter" is only for format csv/ ],
		[ $with->(q{format 'jsonl', orient 'values'}) => qr/"orient" is only for format json/ ],
		(
			map { [ $with->("format 'csv', delimiter '$_'") => qr/invalid value for option "delimiter"/ ] } '',
			'"', ',,', 'L', 'é'),
		[ $with->(q{file_size '2GB'}) => qr/from 1kB to 1GB/ ],
		[ $with->(q{region 'x.example.com/'}) => qr/invalid value for option "region"/ ],
		[ $with->(q{endpoint 'http://key:hush@127.0.0.1'}) => qr/invalid value for option "endpoint"/ ],
		[ $with->(q{account_name 'a'}) => qr{only for az://} ],
		[ $with->(q{secret_access_key 'hush'}) => qr/invalid option "secret_access_key"/ ],
		[ $mapping->(q{endpoint 'http://127.0.0.1'}) => qr/invalid option "endpoint"/ ],
		[ $mapping->(q{secret_access_key 'hush'}) => qr/one whole set of credentials/ ],
		[ $mapping->(q{account_key 'hush', sas_token 'hush'}) => qr/one whole set of credentials/ ],
		[ $mapping->(q{account_key 'hush!'}) => qr/Base64/ ],
		[ $mapping->(q{access_key_id E'hush\r\nX: y', secret_access_key 'hush'}) => qr/ASCII text without blanks/ ]);
	my @verdicts = verdicts($target, map { $_->[0] } @cases);
	like($verdicts[$_], $cases[$_][1], $cases[$_][0] =~ s/\Q$server//r) for keys @cases;
	unlike("@verdicts", qr/hush/, 'no message repeats a secret');
};

subtest 'Parquet alone needs DuckDB' => sub {
	my $flow = $disk->below('library')->flow($source, $target, load_type => 'initial_only');
	$flow->refuses(
		'add_table',
		{ source_table => 'public.t' },
		qr{needs DuckDB.*/nowhere/libduckdb.so.*npm install}s,
		'without it');
	my $csv = $disk->below('plain', format => 'csv');
	$csv->replays($csv->flow($source, $target, load_type => 'initial_only')->add_table('public.t')->start,
		'CSV works', 't');

	$target_server->configure('replication.duckdb_library' => 'libm.so.6');
	$flow->refuses('add_table', { source_table => 'public.t' }, qr/not a release of DuckDB/, 'with another library');
	$target_server->configure('replication.duckdb_library' => $ENV{REPLICATION_DUCKDB});
	$flow->refuses(
		'add_table',
		{ source_table => 'public.cases' },
		qr/"a" and "A" cannot share/,
		'names that it would change');
};

subtest 'file:// takes pg_write_server_files' => sub {
	my $home = $target_server->new_database('home');
	my $role = $target_server->new_owner($home);
	$home->sql(<<~"SQL");
		CREATE EXTENSION replication CASCADE;
		GRANT USAGE ON FOREIGN DATA WRAPPER replication_files, postgres_fdw TO $role;
		CREATE TABLE t (id int PRIMARY KEY);
		ALTER TABLE t OWNER TO $role;
		SQL
	my ($owner, $lake) = ($home->as($role), $disk->below('rights', format => 'jsonl'));
	my $denied = qr{permission denied to write to a file:// url};
	like($owner->error($lake->server_sql), $denied, 'to create a server');

	$home->sql($lake->server_sql . "GRANT USAGE ON FOREIGN SERVER rights_lake TO $role");
	my $define = <<~'SQL';
		BEGIN;
		SELECT replication.create_flow('rights', source => NULL, target => 'rights_lake', capture => 'trigger');
		SELECT replication.add_table('rights', 'public.t');
		SELECT replication.start_flow('rights');
		COMMIT;
		SQL
	like($owner->error($define), $denied, "to use another's");

	my $sync = q{CALL replication.wait_for_sync('rights', timeout => '60s');};
	$home->sql("GRANT pg_write_server_files TO $role");
	$owner->sql($define . $sync);
	$home->sql("REVOKE pg_write_server_files FROM $role");
	like($owner->error("INSERT INTO t VALUES (1); $sync"), $denied, 'and to go on writing');
	is_deeply([ map { $_->{path} } $lake->files ], ['public/t/initial/_SUCCESS'], 'nothing is written without it');
};

subtest 'the manual' => sub {
	my $store = Replication::Test::Lake->minio;
	my $lake = $store->below('erp');
	$source->sql(q{CREATE TABLE orders (id int PRIMARY KEY, status text); INSERT INTO orders VALUES (9, 'old')});
	$target->sql(<<~"SQL");
		CREATE SERVER erp FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '@{[ $source_server->port ]}', dbname '@{[ $source->name ]}');
		CREATE USER MAPPING FOR CURRENT_USER SERVER erp OPTIONS (user 'postgres');
		CREATE TABLE records (id int, status text, __operation_type text, __sequence_number bigint);
		INSERT INTO records VALUES (9, 'old', 'L', NULL), (NULL, NULL, 'T', 1), (1, 'new', 'I', 2), (2, 'new', 'I', 3),
			(3, 'new', 'I', 4), (1, 'paid', 'U', 5), (2, 'new', 'D', 6);
		SQL
	run_page(
		'docs/files.md',
		databases => { target => $target },
		replace => {
			q{'s3://bucket/erp', region 'eu-central-1'} =>
			  join(', endpoint ', map { literal($lake->option($_)) } qw(url endpoint)),
			q{'AKIA…'} => literal($store->mapping->{access_key_id}),
			q{'…'} => literal($store->mapping->{secret_access_key}) });
	is($lake->differences($source, 'orders'), '', 'its flow writes the table');
};

done_testing();
