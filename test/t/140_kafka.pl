# Flat messages, read with kcat and replayed, equal the source: through broker errors and crashes.
# Needs: kcat
use v5.36;
use JSON::PP;
use List::Util qw(uniq);
use Replication::Test;
use Replication::Test::Kafka;
use Replication::Test::Replay qw(replay_differences sample_changes sample_names sample_tables);
use Test::More;

my (undef, $server) = start_servers();
my $kafka = Replication::Test::Kafka->new(3);

sub values_of ($topic)
{
	return [ grep { defined } map { $_->{value} } $kafka->messages($topic) ];
}

sub replays ($flow, $name, @tables)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$flow->sync;
	my %records = map { $_ => values_of($flow->name . ".public.$_") } @tables;
	return $flow->is(replay_differences($flow->source, \%records, repeats => 1), '', $name);
}

# What a consumer holds that takes messages as they come, and skips numbers that a partition has had.
sub followed ($topic)
{
	my (%rows, %highest);
	for my $message ($kafka->messages($topic))
	{
		my $partition = $message->{partition};
		my $row = defined $message->{value} ? decode_json($message->{value}) : undef;
		my $number = $row ? $row->{__sequence_number} : ($message->{headers} =~ /__sequence_number=(\d+)/)[0] + 0.5;
		next if defined $number && $number <= ($highest{$partition} // 0);
		$highest{$partition} = $number // 0;
		if (!$row) { delete $rows{$partition}{ $message->{key} } }
		elsif ($row->{__operation_type} eq 'T') { delete $rows{$partition} }
		elsif ($row->{__operation_type} ne 'D') { $rows{$partition}{ $message->{key} } = $row }
	}
	return join "\n", map { "$_->{id}|$_->{amount}" } sort { $a->{id} <=> $b->{id} } map { values %$_ } values %rows;
}

sub follows ($flow, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$flow->sync;
	return ok(followed($flow->name . '.public.orders') eq $flow->source->sql('SELECT id, amount FROM orders ORDER BY 1'),
		$name);
}

subtest 'types and changes' => sub {
	my $flow = $kafka->outbound_flow('erp', { topic_prefix => 'erp', compression => 'lz4' });
	$flow->source->sql(sample_tables());
	replays($flow->add_schema('public')->start, 'the load', sample_names());
	for my $step (sample_changes())
	{
		$flow->source->sql($step->{sql});
		replays($flow, $step->{name}, sample_names());
	}
	follows($flow, 'each partition can be followed on its own');
	$flow->finish;
};

my $flow = $kafka->outbound_flow('shop', { topic_prefix => 'shop' });
my $source = $flow->source;
$source->sql(<<~'SQL');
	CREATE TABLE orders (id int PRIMARY KEY, amount int, note text);
	INSERT INTO orders SELECT n, 0 FROM generate_series(1, 40) n;
	SQL
$flow->add_schema('public')->start->sync;

subtest 'keys, tombstones and truncations' => sub {
	$source->sql('UPDATE orders SET amount = 1 WHERE id = 7; DELETE FROM orders WHERE id = 7');
	$flow->sync;
	my @messages = $kafka->messages('shop.public.orders');
	my @seven = grep { $_->{key} eq '{"id":7}' } @messages;
	is(join(' ', map { $_->{value} ? decode_json($_->{value})->{__operation_type} : 'tombstone' } @seven),
		'L U D tombstone', 'a key has its messages in order');

	$kafka->kcat(join('', map { "$_\tx\n" } uniq map { $_->{key} } @messages),
		qw(-P -K \t -t javas -X partitioner=murmur2));
	my %java = map { $_->{key} => $_->{partition} } $kafka->messages('javas');
	is(scalar(grep { $java{ $_->{key} } != $_->{partition} } @messages), 0, "partitions are those of Java's client");

	$source->sql('TRUNCATE orders; INSERT INTO orders SELECT n, 0 FROM generate_series(1, 40) n');
	follows($flow, 'a truncation');
	my @truncations = grep { !defined $_->{key} } $kafka->messages('shop.public.orders');
	is(join(' ', sort map { $_->{partition} } @truncations), '0 1 2 3', 'every partition is told of it');
};

my $CHURN = <<~'SQL';
	UPDATE orders SET amount = amount + 1;
	DELETE FROM orders WHERE id % 5 = 0;
	INSERT INTO orders SELECT n, 5 FROM generate_series(5, 40, 5) n;
	SQL

subtest 'errors that pass' => sub {
	for my $error (qw(not_leader few_replicas few_replicas_after_append timed_out disconnect corrupt disk))
	{
		$kafka->order(errors => produce => $error, 2);
		$source->sql($CHURN);
		follows($flow, $error);
	}
	$kafka->order(leader => 'shop.public.orders', $_, 1 + ($_ + 1) % 3) for 0 .. 3;
	$source->sql($CHURN);
	follows($flow, 'new leaders');
	replays($flow, 'all of it replays', 'orders');
};

sub retries_with ($pattern, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$source->sql($CHURN);
	return $flow->like($flow->wait_for_state('retrying')->status('last_error'), $pattern, $name);
}

subtest 'errors that last' => sub {
	$server->configure('replication.target_timeout' => '500ms');
	$kafka->order(errors => produce => 'few_replicas', 1000);
	retries_with(qr/could not deliver messages on server "shop_out".*Not enough in-sync replicas/,
		'brokers that keep refusing are retried, with the cause');
	$kafka->order(clear => 'produce');
	follows($flow, 'nothing is lost');

	$kafka->order(down => $_) for 1 .. 3;
	retries_with(qr/Connection refused|Disconnected/, 'so are brokers that are down');
	$kafka->order(up => $_) for 1 .. 3;
	follows($flow, 'nothing is lost');
	$server->configure('replication.target_timeout' => undef);

	for my $case ([ not_authorized => qr/topic "shop.public.orders".*authorization failed/ ],
		[ too_large => qr/Message size too large/ ])
	{
		$kafka->order(errors => produce => $case->[0], 1);
		$source->sql($CHURN);
		$flow->fails_with($case->[1], "$case->[0] stops the flow");
		follows($flow->resume, 'it goes on without a gap');
	}
};

sub start_to_ship ()
{
	$source->sql($CHURN);
	return $flow->wait_until('a wait for the brokers',
		sub { $flow->target->sql(q{SELECT count(*) FROM pg_stat_activity WHERE query ~ 'shipping$'}) });
}

subtest 'a wait for the brokers can be interrupted' => sub {
	my $count = values_of('shop.public.orders')->@*;
	$kafka->order(errors => produce => 'few_replicas', 10_000);
	start_to_ship();
	$flow->pause;
	is(scalar values_of('shop.public.orders')->@*, $count, 'by a pause, before they took anything');
	$kafka->order(clear => 'produce');
	follows($flow->resume, 'nothing is lost');
};

subtest 'a broker that is silent' => sub {
	$server->configure('replication.target_timeout' => '500ms');
	my $before = length $flow->events('retrying');
	$kafka->order(late => 1, 50_000);
	$source->sql($CHURN);
	$flow->wait_until('a retry', sub { length($flow->events('retrying')) > $before });
	$flow->like($flow->events('retrying'), qr/no answer for 500 ms/, 'is retried');
	$server->configure('replication.target_timeout' => undef);
	follows($flow, 'what it had stored can be told from the repeat');
};

subtest 'crashes' => sub {
	my $count = values_of('shop.public.orders')->@*;
	$kafka->order(late => $_, 50_000) for 1 .. 3;
	start_to_ship();
	wait_until('messages to be stored', sub { values_of('shop.public.orders')->@* >= $count + 40 });
	$server->kill_and_restart(($flow->worker_pids)[0]);
	follows($flow, 'between sending and the reply');
	cmp_ok(scalar values_of('shop.public.orders')->@*, '>', $count + 56, 'messages were repeated');

	my $writers = $source->start_writers('UPDATE orders SET amount = amount + 1 WHERE id = 1 + (random() * 39)::int',
		'--rate=500');
	for (1 .. 2)
	{
		$flow->sync;
		$server->crash_and_restart;
	}
	$writers->stop;
	follows($flow, 'under writes');
	replays($flow, 'all of it replays', 'orders');

	$source->sql(<<~'SQL');
		CREATE TABLE big (id int PRIMARY KEY, note text);
		INSERT INTO big SELECT n, md5(n::text) FROM generate_series(1, 4000) n;
		SQL
	$flow->call('alter_flow', max_load_rate => 200);
	wait_until('a part of the load', sub { values_of('shop.public.big')->@* });
	$server->crash_and_restart;
	cmp_ok(scalar values_of('shop.public.big')->@*, '<', 4000, 'a load is cut');
	$source->sql('DELETE FROM big WHERE id % 2 = 0');
	replays($flow->call('alter_flow', reset => ['max_load_rate']), 'in a load', 'big');
};

subtest 'a message that is too large is a bad row' => sub {
	$source->sql(q{UPDATE orders SET amount = -1, note = repeat('x', 1100000) WHERE id IN (1, 2)});
	$flow->fails_with(qr/too large for topic "shop.public.orders".*key \(id\)=\([12]\)/, 'it stops the flow');
	$flow->call('alter_flow', on_error => 'quarantine')->resume->sync;
	is($flow->status('count(*)', 'rejects'), 2, 'or is quarantined');
	$source->sql('UPDATE orders SET note = NULL WHERE id = 1; DELETE FROM orders WHERE id = 2');
	follows($flow, 'it can be mended or deleted');
};
$flow->finish;

done_testing();
