# Debezium's format, the names and settings of topics, options, TLS and SASL.
# Needs: kcat
use v5.36;
use JSON::PP;
use MIME::Base64 qw(decode_base64);
use Math::BigInt;
use Replication::Test;
use Replication::Test::Kafka;
use Test::More;

my (undef, $server) = start_servers();
my $cluster = Replication::Test::Kafka->new;
my $kafka = $cluster->with_front;
my $json = JSON::PP->new->canonical->utf8->allow_bignum;

sub decoded ($topic)
{
	my $decode = sub ($text) { defined $text ? $json->decode($text) : undef };
	return map { { key => $decode->($_->{key}), value => $decode->($_->{value}) } } $kafka->messages($topic);
}

# Whether Kafka Connect's converter could read the value by its schema.
sub fits ($schema, $value)
{
	return $schema->{optional} if !defined $value;
	my $type = $schema->{type};
	return !grep { !fits($schema->{items}, $_) } @$value if $type eq 'array';
	return keys %$value == $schema->{fields}->@* && !grep { !fits($_, $value->{ $_->{field} }) } $schema->{fields}->@*
	  if $type eq 'struct';
	my %forms = (boolean => qr/true|false/, string => qr/".*"/, bytes => qr{"[\w+/]*=*"}, int => qr/-?\d+/);
	my $form = $forms{ $type =~ s/\d+//r } // qr/[-\d.e+]+|"NaN"/;
	return $json->encode($value) =~ /\A(?:$form)\z/;
}

# A type, a value, and what Debezium makes of it: the schema's type and name, and the JSON.
my @MAPPINGS = (
	[ boolean => 't', 'boolean', 'true' ],
	[ smallint => -5, 'int16', -5 ],
	[ bigint => '9007199254740993', 'int64', '9007199254740993' ],
	[ oid => 4294967295, 'int64', 4294967295 ],
	[ real => 1.5, 'float', 1.5 ],
	[ float8 => 'NaN', 'double', '"NaN"' ],
	[ 'char(3)' => 'é"', 'string', '"é\" "' ],
	[ bytea => '\x00ff', 'bytes', '"AP8="' ],
	[ 'bit(1)' => 1, 'boolean', 'true' ],
	[ 'bit(10)' => '1000000011', 'bytes Bits', '"AwI="' ],
	[ 'numeric(6,2)' => '-1.28', 'bytes Decimal', '"gA=="' ],
	[ numeric => '1.280', 'struct VariableScaleDecimal', '{"scale":3,"value":"BQA="}' ],
	[ money => '-0.05', 'bytes Decimal', '"+w=="' ],
	[ date => '1969-12-31', 'int32 Date', -1 ],
	[ date => 'infinity', 'int32 Date', -2147472692 ],
	[ 'time(3)' => '00:00:01.5', 'int32 Time', 1500 ],
	[ time => '00:00:01.5', 'int64 MicroTime', 1500000 ],
	[ timetz => '01:00:00.5+02', 'string ZonedTime', '"23:00:00.5Z"' ],
	[ 'timestamp(3)' => '1969-12-31 23:59:59.999', 'int64 Timestamp', -1 ],
	[ timestamp => '2018-06-20 15:13:16.945104', 'int64 MicroTimestamp', 1529507596945104 ],
	[ timestamp => '-infinity', 'int64 MicroTimestamp', '-9223372036832400000' ],
	[ timestamptz => '2024-02-29 01:02:03.4+02', 'string ZonedTimestamp', '"2024-02-28T23:02:03.400000Z"' ],
	[ 'timestamptz(0)' => '0002-01-01 00:00Z BC', 'string ZonedTimestamp', '"-0001-01-01T00:00:00Z"' ],
	[ timestamptz => 'infinity', 'string ZonedTimestamp', '"infinity"' ],
	[ interval => '1 month 1 day 1 second', 'int64 MicroDuration', 2716201000000 ],
	[ jsonb => '{"a":1}', 'string Json', '"{\"a\": 1}"' ],
	[ uuid => 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'string Uuid', '"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"' ],
	[ point => '(1,2)', 'struct Point', '{"srid":null,"wkb":"AQEAAAAAAAAAAADwPwAAAAAAAABA","x":1,"y":2}' ],
	[ int4range => '[1,5)', 'string', '"[1,5)"' ],
	[ 'date[]' => '{1970-01-02,NULL}', 'array', '[1,null]' ]);

subtest "Debezium's format" => sub {
	my $flow = $kafka->outbound_flow('dbz', { format => 'debezium' });
	my @numbers = map { ($_, "-$_") } 1, 127, 128, 129, 255, 256, 32768, '1' . '0' x 15, '9' x 300;
	$flow->source->sql(<<~"SQL");
		CREATE TABLE typed (id int PRIMARY KEY, @{[ join ', ', map { "c$_ $MAPPINGS[$_][0]" } keys @MAPPINGS ]});
		INSERT INTO typed VALUES (1, @{[ join ', ', map { literal($_->[1]) } @MAPPINGS ]});
		CREATE TABLE numbers AS SELECT unnest(@{[ literal([ 0, @numbers ]) ]}::numeric[]) n;
		CREATE TABLE "my orders" (id int PRIMARY KEY, amount numeric(4,0));
		INSERT INTO "my orders" VALUES (1, 1);
		SQL
	$flow->add_schema('public')->start->sync;
	$flow->source->sql(<<~'SQL');
		INSERT INTO typed VALUES (2);
		UPDATE "my orders" SET amount = 2; UPDATE "my orders" SET id = 2; TRUNCATE "my orders";
		SQL
	$flow->sync;

	my @typed = decoded('dbz.public.typed');
	my $fields = $typed[0]{value}{schema}{fields}[1]{fields};
	for my $i (keys @MAPPINGS)
	{
		my ($type, $text, $schema, $expected) = $MAPPINGS[$i]->@*;
		my $named = join ' ', $fields->[ $i + 1 ]{type}, ($fields->[ $i + 1 ]{name} // '') =~ /(\w+)\z/;
		is("$named " . $json->encode($typed[0]{value}{payload}{after}{"c$i"}), "$schema $expected", "$type $text");
	}
	my $unscaled = sub ($text) {
		my $bytes = decode_base64($text);
		return Math::BigInt->from_bytes($bytes) - (ord $bytes > 127 ? Math::BigInt->new(256)**length $bytes : 0);
	};
	my @sent = decoded('dbz.public.numbers');
	is(join(' ', map { $unscaled->($_->{value}{payload}{after}{n}{value}) } @sent), "0 @numbers", "two's complement");
	is($sent[0]{key}, undef, 'a table without a key has none');

	my @orders = decoded('dbz.public.my_orders');
	my $brief = sub ($message) {
		my $value = $message->{value} && $message->{value}{payload};
		return $json->encode(
			[ $message->{key} && $message->{key}{payload}, $value && @$value{qw(op before after)} ]) =~ tr/"//dr;
	};
	is(join("\n", (map { $brief->($_) } @orders), ''), <<~'TEXT', 'a change of each kind');
		[{id:1},r,null,{amount:AQ==,id:1}]
		[{id:1},u,{amount:AQ==,id:1},{amount:Ag==,id:1}]
		[{id:1},d,{amount:Ag==,id:1},null]
		[{id:1},null]
		[{id:2},c,null,{amount:Ag==,id:2}]
		[null,t,null,null]
		TEXT
	my @parts = grep { defined } map { values %$_ } @orders, @typed, @sent;
	is(scalar(grep { !fits($_->{schema}, $_->{payload}) } @parts), 0, 'all keys and values fit their schemas');
	is($orders[0]{key}{schema}{name}, 'dbz.public.my_orders.Key', 'which are named for the topic');

	my ($read, $updated, $deleted) = map { $_->{value}{payload}{source} } @orders[ 0 .. 2 ];
	is("@$updated{qw(connector name db schema table snapshot)} $read->{snapshot}",
		"postgresql dbz @{[ $flow->source->name ]} public my orders false true", 'the source');
	ok($updated->{txId} + 1 == $deleted->{txId} && $updated->{lsn} < $deleted->{lsn}, 'its transaction and order');
	cmp_ok(abs($updated->{ts_ms} / 1000 - time), '<', 600, 'and its time');

	$flow->source->sql(q{INSERT INTO numbers VALUES ('NaN')});
	$flow->fails_with(qr/cannot hold NaN or infinity in column "n"/, 'a value that the format cannot hold');
	$flow->target->sql(q{ALTER SERVER dbz_out OPTIONS (decimal_handling 'string', schemas 'false', tombstones 'false')});
	$flow->source->sql('INSERT INTO "my orders" VALUES (3, 30); DELETE FROM "my orders"');
	$flow->resume->sync;
	is((decoded('dbz.public.numbers'))[-1]{value}{after}{n}, 'NAN', 'goes as a string');
	my $final = (decoded('dbz.public.my_orders'))[-1];
	is($json->encode([ $final->{key}, $final->{value}{before} ]),
		'[{"id":3},{"amount":"30","id":3}]', 'without schemas and tombstones');

	$flow->source->sql('CREATE SCHEMA s; CREATE TABLE s."a b" (); CREATE TABLE s.a_b (n int); ALTER TABLE s."a b" ADD n int');
	$flow->add_table('s.a_b')->sync;
	$flow->refuses(add_table => { source_table => 's."a b"' }, qr/dbz.s.a_b/, 'two tables cannot share a topic');
	$flow->finish;
};

subtest 'topics' => sub {
	my $flow = $kafka->outbound_flow('named',
		{ topic_prefix => 'n-', partitions => 3, replication_factor => 2, cleanup_policy => 'compact' });
	my @names = ('a b', 'a_b', 'a/b', '日本', '中国', 'a.b', 'plain', 'small', 'taken');
	$flow->source->sql(join '', map { qq{CREATE TABLE "$_" (id int PRIMARY KEY, t text); INSERT INTO "$_" VALUES (1);} } @names);
	$kafka->front(
		topics => {
			'n-public.small' => { partitions => 1, configs => { 'max.message.bytes' => '500000' } },
			'n-public.taken' => { partitions => 1 }
		});
	$kafka->produce('n-public.taken', 0, 'something');
	$flow->refuses(add_table => { source_table => 'taken' }, qr/already holds/, 'a topic that has messages');
	$flow->add_table('taken', on_existing_rows => 'replace')->add_table('plain', target_table => 'Chosen');
	$flow->add_schema('public')->start->sync;

	my $topics = $kafka->front->{topics};
	is(join(' ', sort map { s/-[0-9a-f]{8}\z/-*/r } keys %$topics),
		'n-chosen n-public.__-* n-public.__-* n-public.a.b-* n-public.a_b n-public.a_b-* n-public.a_b-* '
		  . 'n-public.small n-public.taken',
		'each table has a topic of its own');
	is_deeply($topics->{'n-chosen'}, { partitions => 3, replicas => 2, configs => { 'cleanup.policy' => 'compact' } },
		'with the settings of the server');
	$flow->source->sql('TRUNCATE plain');
	$flow->sync;
	is(scalar(grep { $_->{key} eq 'null' } $kafka->messages('n-chosen')), 3, 'a compacted topic gets only keyed messages');

	$flow->source->sql(q{UPDATE small SET t = repeat('x', 600000)});
	$flow->fails_with(qr/too large for topic "n-public.small", which takes 500000/, "a topic's own limit counts");
	$topics->{'n-public.small'}{configs}{'max.message.bytes'} = '3000000';
	$kafka->front(topics => $topics);
	$flow->source->sql(q{UPDATE small SET t = repeat('x', 2000000)});
	$flow->resume->sync;
	is(length((decoded('n-public.small'))[-1]{value}{t}), 2_000_000, 'also where it is high');

	# Only this connection is throttled, so the retry gets through, and the error lasts only as an event.
	$kafka->front(throttle => 600_000);
	$flow->source->sql(q{UPDATE small SET t = 'first'});
	$flow->sync;
	$kafka->front(throttle => 0);
	$server->configure('replication.target_timeout' => '500ms');
	$flow->source->sql(q{UPDATE small SET t = 'second'});
	$flow->wait_until('a retry', sub { $flow->events('retrying') });
	$flow->like($flow->events('retrying'), qr/throttles us by 600000 ms/, 'throttling');
	$server->configure('replication.target_timeout' => undef);
	$flow->sync;
	is((decoded('n-public.small'))[-1]{value}{t}, 'second', 'loses nothing');

	$flow->source->sql('CREATE TABLE keyless (n int)');
	$flow->fails_with(qr/has no key, which the compacted topic/, 'compaction needs a key');
	$flow->call('remove_table', source_table => 'keyless');
	$flow->target->sql(q{ALTER SERVER named_out OPTIONS (SET replication_factor '5')});
	$flow->source->sql('CREATE TABLE more (n int PRIMARY KEY)');
	$flow->resume->fails_with(qr/could not create topic "n-public.more".*only 3 brokers/, 'a topic that is refused');
	$flow->finish;
};

my $database = $server->new_database('options');
$database->sql('CREATE EXTENSION replication CASCADE');

subtest 'options' => sub {
	my $owner = $database->as($server->new_owner($database));
	$database->sql('GRANT USAGE ON FOREIGN DATA WRAPPER replication_kafka TO PUBLIC');
	$owner->sql($kafka->server_sql('s') . 'CREATE USER MAPPING FOR CURRENT_USER SERVER s');
	my $mapping = 'ALTER USER MAPPING FOR CURRENT_USER SERVER s OPTIONS';
	for my $case (
		[ 'ALTER SERVER s OPTIONS (DROP brokers)', qr/"brokers" is required/ ],
		[ q{ALTER SERVER s OPTIONS (SET brokers 'me:secret@127.0.0.1')}, qr/invalid value/ ],
		[ q{ALTER SERVER s OPTIONS (password 'secret')}, qr/option of the user mapping/ ],
		[ q{ALTER SERVER s OPTIONS (sasl_mechanism 'GSSAPI')}, qr/PLAIN, SCRAM/ ],
		[ q{ALTER SERVER s OPTIONS ("plugin.library.paths" 'x')}, qr/invalid option/ ],
		[ q{ALTER SERVER s OPTIONS (topic_prefix 'a b')}, qr/ASCII letters/ ],
		[ q{ALTER SERVER s OPTIONS (partitions '0')}, qr/from 1 to/ ],
		[ q{ALTER SERVER s OPTIONS (ca_file 'x')}, qr/pg_read_server_files/ ],
		[ "$mapping (cert_file 'x', key 'secret')", qr/pg_read_server_files/ ],
		[ "$mapping (cert 'x', key_file 'x')", qr/pg_read_server_files/ ],
		[ "$mapping (password 'secret')", qr/half of a pair/ ],
		[ "$mapping (brokers '127.0.0.1')", qr/option of the server/ ])
	{
		like($owner->error($case->[0]), qr/\A(?!.*secret).*$case->[1]/s, $case->[0]);
	}
};

my $folder = PostgreSQL::Test::Utils::tempdir();

sub certificate ($name, $address)
{
	IPC::Run::run(
		[
			qw(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2),
			-subj => "/CN=$name",
			-addext => "subjectAltName=$address",
			-out => "$folder/$name.crt",
			-keyout => "$folder/$name.key"
		],
		'2>', \my $messages) or BAIL_OUT('openssl failed');
	return ("$folder/$name.crt", "$folder/$name.key");
}

# Returns the messages of a failure to connect, or ''.
sub connection_error ($front, $options, $credentials = '')
{
	return $database->error('BEGIN;'
		  . $front->server_sql('tried', %$options)
		  . ($credentials && "CREATE USER MAPPING FOR CURRENT_USER SERVER tried OPTIONS ($credentials);")
		  . q{SELECT replication.browse('tried')});
}

subtest 'a silent broker' => sub {
	my $silent = Replication::Test::Kafka->new->order(delay => 1, 600_000);
	my $browse = $silent->server_sql('silent') . q{SELECT replication.browse('silent')};
	like($database->error("BEGIN; SET statement_timeout = '300ms'; $browse"), qr/57014/, 'a question can be cancelled');
	like($database->error("BEGIN; SET replication.source_timeout = '300ms'; $browse"),
		qr/08006.*no answer for 300 ms/s, 'and has a time limit');
};

subtest 'TLS and SASL' => sub {
	my @right = certificate('right', 'IP:127.0.0.1');
	my @other = certificate('other', 'DNS:other.invalid');
	my $secure = $cluster->with_front(@right);
	my $refused = qr/\A(?!.*(?:s3cret|PRIVATE)).*28000/s;
	is(connection_error($secure, { ca_file => $right[0] }), '', 'TLS');
	like(connection_error($secure, { security_protocol => 'SSL' }), qr/$refused.*verify failed/s, 'an unknown authority');
	like(connection_error($cluster->with_front(@other), { ca_file => $other[0] }),
		qr/$refused.*verify failed/s, 'another host');

	my $mutual = $cluster->with_front(@right, $other[0]);
	my ($ca, $certificate, $key) = map { PostgreSQL::Test::Utils::slurp_file($_) } $right[0], @other;
	is(connection_error($mutual, { ca => $ca }, "cert '$certificate', key '$key'"), '', "a client's certificate");
	is(connection_error($mutual, { ca => $ca }, "cert_file '$other[0]', key_file '$other[1]'"), '', 'in files');
	like(connection_error($mutual, { ca => $ca }), qr/$refused.*certificate required/s, 'is missed');
	like(connection_error($mutual, { ca => $ca }, "cert '$certificate', key 's3cret'"), $refused, 'a key that is none');

	$_->front(user => 'app', password => 'right') for $secure, $kafka;
	for my $mechanism (qw(PLAIN SCRAM-SHA-256 SCRAM-SHA-512))
	{
		my $options = { ca => $ca, sasl_mechanism => $mechanism };
		is(connection_error($secure, $options, q{user 'app', password 'right'}), '', $mechanism);
		like(connection_error($secure, $options, q{user 'app', password 's3cret'}),
			qr/$refused.*could not log in/s, 'a wrong password is refused, and not shown');
	}
	isnt(connection_error($kafka, {}, q{user 'app', password 'right'}), '', 'a password is not sent in the clear');
	is(connection_error($kafka, { security_protocol => 'sasl_plaintext' }, q{username 'app', password 'right'}),
		'', 'unless the server says so');

	my $flow = $secure->outbound_flow('secure', { ca => $ca });
	$flow->target->sql(q{CREATE USER MAPPING FOR CURRENT_USER SERVER secure_out OPTIONS (user 'app', password 'right')});
	for my $codec (qw(gzip snappy zstd))
	{
		$flow->source->sql("CREATE TABLE $codec AS SELECT repeat('x', 1000) t");
		$flow->target->sql("ALTER SERVER secure_out OPTIONS (@{[ $codec eq 'gzip' ? 'ADD' : 'SET' ]} compression '$codec')");
		$flow->add_table($codec)->start->sync;
		is((decoded("public.$codec"))[0]{value}{t}, 'x' x 1000, "a flow with TLS, SASL and $codec");
	}
	$flow->call('pause_flow')->target->sql(q{ALTER USER MAPPING FOR CURRENT_USER SERVER secure_out OPTIONS (SET password 'wrong')});
	$flow->source->sql('INSERT INTO gzip VALUES (NULL)');
	$flow->resume->fails_with(qr/could not log in on server "secure_out"/, 'a refused login stops it');
	$flow->finish;
};

done_testing();
