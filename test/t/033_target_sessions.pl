# Other sessions on the target hold locks, deadlock with the flow and edit its rows.
use v5.36;
use Replication::Test;
use Test::More;

start_servers(target => "deadlock_timeout = '3s'");

my $TRANSACTION = 'BEGIN; UPDATE a SET n = n + 1; UPDATE b SET n = n + 1; INSERT INTO log VALUES (1); COMMIT';

sub running_flow ($name, $capture)
{
	my $flow = new_flow($name, capture => $capture);
	$flow->source->sql("CREATE TABLE $_ (id int PRIMARY KEY, n int); INSERT INTO $_ VALUES (1, 0)") for qw(a b);
	$flow->source->sql('CREATE TABLE log (n int)');
	return $flow->add_schema('public')->start->sync;
}

sub held_lock ($flow)
{
	my $holder = $flow->target->session('BEGIN; LOCK b IN SHARE MODE');
	$flow->source->sql($TRANSACTION);
	$flow->wait_for_blocker;
	$flow->is($flow->target->sql('SELECT a.n, b.n, (SELECT count(*) FROM log) FROM a, b'),
		'0|0|0', 'half a transaction never shows');
	$holder->quit;
	return $flow->converges('the flow goes on when the lock is free');
}

# The worker gets one row and waits for the other, whose holder then asks for the first.
sub deadlock ($flow)
{
	my %holders;
	my $log_size = length $flow->target->server->log_text;
	for my $table (qw(a b))
	{
		my $session = $flow->target->session("SET deadlock_timeout = '1h'; BEGIN; SELECT FROM $table FOR UPDATE");
		$holders{ $session->query_safe('SELECT pg_backend_pid()') } = $session;
	}
	$flow->source->sql($TRANSACTION);
	delete($holders{ $flow->wait_for_blocker })->quit;
	my ($pid, $holder) = %holders;
	$flow->wait_until('the worker to reach the second row', sub { $flow->wait_for_blocker == $pid });
	$holder->query_safe('SELECT FROM a, b FOR UPDATE');
	$holder->quit;
	$flow->converges('the window is tried again');
	return $flow->like(substr($flow->target->server->log_text, $log_size), qr/deadlock detected|lock timeout/,
		'after the worker gave way');
}

sub edited_rows ($flow)
{
	my $events = $flow->status('count(*)', 'events');
	$flow->target->sql('DELETE FROM a; INSERT INTO b VALUES (2, -1)');
	$flow->source->sql('UPDATE a SET n = 50; INSERT INTO b VALUES (2, 60)');
	$flow->converges('a missing row and one in the way are put right');
	return $flow->is(
		$flow->target->sql("SELECT array_agg(DISTINCT source_table) FROM (TABLE replication.events OFFSET $events) e"),
		'{public.a,public.b}', 'and are reported');
}

sub old_snapshot ($flow)
{
	my $reader = $flow->target->session('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM b');
	$flow->source->sql('TRUNCATE a');
	$flow->converges('a TRUNCATE arrives');
	$flow->is($reader->query_safe('SELECT count(*) FROM a'), 1, 'an older snapshot still sees the rows');
	return $reader->quit;
}

# Each resume asks for a worker while the last one may still be applying.
sub one_worker ($flow)
{
	my $writers = $flow->source->start_writers('INSERT INTO log VALUES (1)', qw(--rate 500));
	for (1 .. 10)
	{
		$flow->target->sql(join '', map { 'SELECT ' . $flow->call_text($_) . ";\n" } (qw(pause_flow resume_flow)) x 3);
		$flow->sync;
	}
	$writers->stop;
	return $flow->converges('only one worker applies');
}

for my $capture (captures())
{
	my %scenarios = (
		locked => \&held_lock,
		deadlocked => \&deadlock,
		edited => \&edited_rows,
		outdated => \&old_snapshot,
		toggled => \&one_worker);
	for my $name (sort keys %scenarios)
	{
		my $flow = running_flow($name, $capture);
		$scenarios{$name}->($flow);
		$flow->finish;
	}
}
done_testing();
