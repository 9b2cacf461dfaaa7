# Topics of JSON as a source: each message counts once, and none is lost in silence.
# Needs: kcat
use v5.36;
use Replication::Test;
use Replication::Test::Kafka;
use Replication::Test::Page qw(run_page);
use Replication::Test::Server;
use Test::More;

my $server = Replication::Test::Server->launch('target', "shared_preload_libraries = 'replication'\nwal_level = logical");
my $database = $server->new_database('events');
my $kafka = Replication::Test::Kafka->new->with_front;
my %topics;

sub topic ($name, $partitions = 1)
{
	$topics{$name} = { partitions => $partitions };
	$kafka->front(topics => \%topics);
	return;
}

sub numbered (@numbers) { return map { qq({"n": $_}) } @numbers }

sub holds ($flow, $query, $expected, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $flow->sync->is($database->sql($query), $expected, $name);
}

subtest 'a new table' => sub {
	topic('clicks', 2);
	topic($_) for 'Erp.public.order-lines', 'late';
	$kafka->produce('clicks', 0, qq(a\t{"n": 1}), qq(\xff\x00\t[2]), "gone\t")->produce('clicks', 1, '"é"');
	$kafka->produce($_, 0, numbered(1 .. 3)) for 'Erp.public.order-lines', 'late';

	my $flow = $kafka->inbound_flow('plain', $database)->add_table('clicks');
	$flow->add_table(
		'Erp.public.order-lines',
		target_table => 'lines',
		projection => q{(message ->> 'n')::int AS n},
		filter => q{message ->> 'n' <> '2'});
	$flow->add_table('late', load_type => 'delta_only');
	like($database->sql(q{SELECT * FROM replication.browse('plain')}), qr/^public.clicks\|topic/m, 'browse');
	is($flow->result('preview', source_table => 'Erp.public.order-lines'), qq({"n":1}\n{"n":3}), 'preview');
	$flow->refuses(add_table => { source_table => 'none' }, qr/does not exist/, 'a topic that is not there');
	$flow->refuses(
		alter_table => { source_table => 'late', load_type => 'initial_only' },
		qr/only be added/, 'settings that make no sense for events');

	holds(
		$flow->start,
		q{SELECT message, kafka_key, kafka_partition, kafka_offset, kafka_time > now() - interval '5 min'
		  FROM clicks ORDER BY 3, 4},
		qq({"n": 1}|a|0|0|t\n[2]|\\xff00|0|1|t\n|gone|0|2|t\n"é"||1|0|t),
		'it has each message from the earliest, with its facts');
	holds($flow, 'SELECT n FROM lines', "1\n3", 'a projection and a filter');
	$kafka->produce('late', 0, numbered(4));
	holds($flow, 'SELECT message FROM late', '{"n": 4}', 'delta_only begins at the end');

	$kafka->produce('clicks', 3, numbered(5));
	topic('clicks', 4);
	$flow->wait_until('the new partition', sub { $database->sql('SELECT 1 FROM clicks WHERE kafka_partition = 3') });
	pass('new partitions are noticed');

	$kafka->kcat(qq({"n": 6}\n), qw(-P -t late -p 0 -X transactional.id=writer));
	holds($flow, 'SELECT count(*) FROM late', 2, 'a transaction');

	$database->sql('DROP TABLE clicks');
	holds($flow, 'SELECT count(*) FROM clicks', 5, 'a target that was dropped is filled anew');
	$flow->drop;
};

subtest "a table of the user's own" => sub {
	$database->sql(<<~'SQL');
		CREATE TYPE place AS (x int, y int);
		CREATE DOMAIN unit AS char(2) NOT NULL DEFAULT 'mm';
		CREATE TABLE strict (tags text[], unit unit);
		CREATE TABLE readings (id bigserial PRIMARY KEY, at timestamptz NOT NULL, "Value" numeric(4,1), tags text[],
			place place, extra jsonb, message text, unit char(2) DEFAULT 'mm', kafka_offset bigint,
			twice numeric GENERATED ALWAYS AS ("Value" * 2) STORED);
		CREATE TABLE latest (sensor text, day date, n int, PRIMARY KEY (sensor, day));
		SQL
	topic($_) for qw(readings latest strict);
	$kafka->produce('strict', 0, '{"tags": ["a"]}');
	$kafka->produce(
		'readings', 0,
		'{"at": "2024-01-01T00:00:00Z", "Value": 1.5, "tags": ["a", null], "place": {"x": 1}, "extra": {"a": 1}, "more": 1}',
		"tombstone\t",
		'{"at": "2024-01-01T01:00:00+01:00", "Value": "2", "message": "hello", "unit": null, "extra": null, "id": 77}');
	$kafka->produce('latest', 0, map { qq({"sensor": "s@{[ $_ % 2 ]}", "day": "2024-01-01", "n": $_}) } 1 .. 5);

	my $flow = $kafka->inbound_flow('own', $database)->add_table('readings')->add_table('latest');
	holds($flow->add_table('strict')->start, 'TABLE strict', '{a}|mm', 'an array beside a domain that refuses nulls');
	holds(
		$flow, q{SET TimeZone = 'UTC'; SELECT * FROM readings ORDER BY id},
		qq(1|2024-01-01 00:00:00+00|1.5|{a,NULL}|(1,)|{"a": 1}||mm|0|3.0\n77|2024-01-01 00:00:00+00|2.0||||hello||2|4.0),
		'columns take the fields of their names, or their defaults');
	$kafka->produce('latest', 0, '{"sensor": "s0", "day": "2024-01-01", "n": 6}');
	holds($flow, 'SELECT sensor, n FROM latest ORDER BY 1', "s0|6\ns1|5", 'with a key, the last message counts');

	$database->sql('ALTER TABLE latest DROP n, ADD m int');
	$kafka->produce('latest', 0, '{"sensor": "s2", "day": "2024-01-01", "m": 7}') if $flow->sync;
	holds($flow, 'SELECT sensor, m FROM latest ORDER BY 1', "s0|\ns1|\ns2|7", 'its columns can be changed');

	$flow->call('pause_flow')->wait_until('the worker to end', sub { !$flow->worker_pids });
	$database->sql('ALTER TABLE latest RENAME m TO k; ALTER TABLE latest ADD site text; UPDATE latest SET site = sensor');
	$kafka->produce('latest', 0, '{"sensor": "s1", "day": "2024-01-01", "k": 8, "site": "x"}');
	holds(
		$flow->resume, 'SELECT * FROM latest ORDER BY 1',
		"s0|2024-01-01||s0\ns1|2024-01-01|8|x\ns2|2024-01-01|7|s2", 'one that was renamed or filled stays in its place');

	my $good = '{"at": "2024-01-02"}';
	my @bad = ('{"at": ', '[1]', "{\"at\": \"\xff\"}", '{"at": "soon"}', '{}', '{"at": "2024-01-02", "Value": 1.55}');
	$kafka->produce('readings', 0, $good, @bad, '{"extra": ' . '[' x 200_000, $good);
	$flow->fails_with(qr/invalid input syntax.*column "message".*\(0, 4\)/, 'bad JSON stops the flow');
	$flow->call('alter_flow', on_error => 'quarantine')->resume;
	holds($flow, 'SELECT kafka_offset FROM readings ORDER BY 1', "0\n2\n3\n11", 'or is quarantined');
	is($flow->status('count(*)', 'rejects'), 7, 'like all that the table cannot take');
	like($flow->status('error', 'rejects'), qr/type timestamp.*column "at"/, 'with the column at fault');
	$flow->drop;
};

my $flow = $kafka->inbound_flow('counts', $database);
my $sent = 0;

sub send_more ($count = 1000)
{
	$kafka->produce('counted', $_, numbered(map { ++$sent } 1 .. $count)) for 0, 1;
	return;
}

sub counts_once ($name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return holds($flow, 'SELECT count(*), count(DISTINCT n) FROM counted', "$sent|$sent", $name);
}

subtest 'each message counts once' => sub {
	$database->sql('CREATE TABLE counted (n int)');
	topic('counted', 2);
	send_more();
	$flow->add_table('counted')->start;
	counts_once('at first');

	my $blocker = $database->session('BEGIN; LOCK counted');
	send_more();
	$flow->wait_for_blocker;
	$server->kill_and_restart(($flow->worker_pids)[0]);
	counts_once('through a crash before the commit');
	send_more();
	$database->wait_for("SELECT count(*) = $sent FROM counted");
	$server->crash_and_restart;
	counts_once('and after it');

	for my $calls ([qw(pause_flow resume_flow)], [qw(stop_flow start_flow)], [qw(pause_table resume_table)])
	{
		my @table = $calls->[0] =~ /table/ ? (source_table => 'counted') : ();
		$flow->call($calls->[0], @table);
		$flow->wait_for_state('stopped') if $calls->[0] eq 'stop_flow';
		send_more(10);
		$flow->call($calls->[1], @table);
		counts_once("through @$calls");
	}
	$flow->call('alter_table', source_table => 'counted', filter => 'true')->call('repair');
	send_more(10);
	counts_once('through new settings and a repair');

	$kafka->order(errors => fetch => $_, 1) for qw(not_leader disconnect timed_out);
	$kafka->order(errors => offsets => $_, 1) for qw(not_leader no_leader disconnect);
	send_more(10);
	counts_once('through broker errors');
	$kafka->order(down => 1);
	$flow->like($flow->wait_for_state('retrying')->status('last_error'), qr/could not reach/, 'a broker that is down');
	$kafka->order(up => 1);
	send_more(10);
	counts_once('is retried');
	$kafka->order(errors => fetch => 'not_authorized', 1);
	send_more(10);
	$flow->fails_with(qr/read topic "counted".*authorization failed/, 'one that refuses stops the flow');
	$flow->resume;
	counts_once('until it is resumed');
};

subtest 'messages that are gone' => sub {
	$flow->call('pause_flow')->wait_until('the worker to end', sub { !$flow->worker_pids });
	$kafka->produce('counted', 0, map { qq({"n": -$_, "pad": "@{[ 'x' x 900_000 ]}"}) } 1 .. 7);
	$flow->resume->fails_with(qr/offset \d+ to \d+ of partition 0 were deleted before the flow read them/,
		'retention stops the flow');
	$flow->call('alter_flow', on_error => 'quarantine')->resume;
	holds($flow, 'SELECT min(n), max(n) FROM counted WHERE n < 0', '-7|-3', 'with a quarantine it goes on');
	like($flow->status('error', 'rejects'), qr/were deleted/, 'and tells of the loss');

	$flow->call('pause_flow')->wait_until('the worker to end', sub { !$flow->worker_pids });
	$database->sql(q{UPDATE replication.flow_states SET position = regexp_replace(position, '\d+ $', '99999 ')});
	$flow->resume->fails_with(qr/ends before the messages that were read/, 'a topic that has gone back stops it');
	$database->sql('TRUNCATE counted');
	$flow->call('remove_table', source_table => 'counted')->add_table('counted')->resume;
	holds($flow, 'SELECT count(*) FROM counted', $sent / 2 + 5, 'it can be read anew');

	$kafka->front(topics => {});
	$flow->fails_with(qr/could not find topic "counted"/, 'so does one that is deleted');
	$flow->drop;
};

subtest 'a stream' => sub {
	my $skewed = Replication::Test::Kafka->new(2)->order(topic => 'sales', 2);
	$skewed->order(leader => 'sales', $_, $_ + 1) for 0, 1;
	$skewed->produce('sales', $_, map { qq({"at": "2024-01-01T$_:00:00Z", "amount": 2}) } 10 .. 19) for 0, 1;
	$database->sql(<<~'SQL');
		SELECT replication.create_stream('sales', 'at timestamptz, amount int');
		SELECT replication.create_window('hourly', 'SELECT sum(amount) FROM sales', size => '1 hour');
		SQL
	$skewed->order(delay => 2, 100);
	my $sales = $skewed->inbound_flow('sales', $database)->add_table('sales')->start;
	holds($sales, 'SELECT count(*), sum(sum) FROM hourly', '10|40', 'no event of a backlog is late, whichever partition comes first');
	$sales->call('pause_flow')->wait_until('the worker to end', sub { !$sales->worker_pids });
	$skewed->produce('sales', $_, map { qq({"at": "2024-01-02T$_:00:00Z", "amount": 2}) } 10 .. 19) for 0, 1;
	holds($sales->resume, 'SELECT count(*), sum(sum) FROM hourly', '20|80', 'nor after a pause');
	$sales->drop;
};

subtest 'a schedule, another cluster, and an outbound target' => sub {
	my ($one, $other) = map { Replication::Test::Kafka->new->produce('moved', 0, numbered($_, -$_)) } 1, 2;
	my $moved = $one->inbound_flow('moved', $database, schedule => '1 day')->add_table('moved', key => ['message']);
	holds($moved->start, 'SELECT count(*) FROM moved', 2, 'a scheduled run reads all');
	$database->sql("ALTER SERVER moved OPTIONS (SET brokers '@{[ $other->brokers ]}')");
	$moved->fails_with(qr/is not the source/, 'another cluster is noticed');
	holds($moved->call('resume_flow', adopt => 'true'), 'SELECT count(*) FROM moved', 4, 'and read from its beginning');
	$moved->drop;

	my $relay = $one->inbound_flow('relay', $database, target => 'moved');
	$relay->add_table('moved', projection => q{message -> 'n' AS n}, target_table => 'relayed')->start->sync;
	is(join(' ', map { $_->{value} =~ /"n":"(.*?)"/ } $other->messages('relayed')), '1 -1', 'events can be sent on');
	$relay->drop;
};

subtest 'the manual' => sub {
	my $shop = $server->new_database('shop');
	$shop->sql('CREATE EXTENSION replication CASCADE');
	run_page('docs/kafka.md', databases => { target => $shop }, replace => { 'kafka1:9092' => $kafka->brokers });
};

done_testing();
