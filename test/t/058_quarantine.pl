# With on_error => 'quarantine' bad rows go to rejects, which tell what the target lacks until it has it.
use v5.36;
use Replication::Test;
use Test::More;

start_servers();

my $PROJECTION = 'id, n::int, body';
my $PAIR = [ "SELECT $PROJECTION FROM t", 'SELECT * FROM t' ];

# The transform refuses n = 'x', and the target a negative one.
sub defined_flow ($name, $capture, %options)
{
	my $flow = new_flow($name, capture => $capture, on_error => 'quarantine');
	$flow->source->sql(<<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, n varchar(9), body text);
		ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
		INSERT INTO t SELECT n, n FROM generate_series(1, 100) n;
		SQL
	$flow->target->sql('CREATE TABLE t (id int PRIMARY KEY, n smallint UNIQUE CHECK (n > 0), body text)');
	return $flow->add_table('public.t', projection => $PROJECTION, %options);
}

sub rejects ($flow)
{
	return $flow->sync->status(q{string_agg(key || ' ' || sqlstate, ', ' ORDER BY key)}, 'rejects');
}

sub set_values ($flow, %values)
{
	return $flow->source->sql(join '', map { "UPDATE t SET n = '$values{$_}' WHERE id = $_;" } sort keys %values);
}

sub sifting ($capture)
{
	my $flow = defined_flow('sifted', $capture);
	set_values($flow, 1 => 'x', 2 => -1);
	$flow->is(rejects($flow->start), '(id)=(1) 22P02, (id)=(2) 23514', 'the load sets bad rows aside');
	$flow->source->sql(<<~'SQL');
		UPDATE t SET n = CASE id WHEN 3 THEN '99999' WHEN 5 THEN '6' WHEN 6 THEN '5'
			ELSE (1000 + id)::text END
		WHERE id BETWEEN 3 AND 49;
		SQL
	$flow->sync->source->sql(q{UPDATE t SET n = '1049' WHERE id = 50});
	$flow->is(rejects($flow), '(id)=(1) 22P02, (id)=(2) 23514, (id)=(3) 22003, (id)=(50) 23505', 'so does the stream');
	$flow->converges('the rest flows', [ map { "$_ WHERE id NOT IN (1, 2, 3, 50)" } @$PAIR ]);
	$flow->is($flow->status('state, healthy'), 'replicating|f', 'but the flow is not healthy');

	$flow->target->sql('ALTER TABLE t DROP CONSTRAINT t_n_check, DROP CONSTRAINT t_n_key');
	$flow->is($flow->result('retry_rejects'), 2, 'a retry leaves those that are still bad');
	$flow->converges('and writes the others', [ map { "$_ WHERE id NOT IN (1, 3)" } @$PAIR ]);

	# As a reconcile does, which would go on to ask for the others.
	my $remover = $flow->target->session(q{BEGIN; DELETE FROM replication.rejected_rows WHERE key = '(id)=(3)'});
	$flow->is($flow->target->error(q{SET lock_timeout = '1s'; SELECT } . $flow->call_text('discard_rejects')),
		'', 'discarding passes over a reject that is being removed');
	$remover->quit;
	$flow->is($flow->result('discard_rejects') . $flow->status('healthy'), '1t', 'the rest can be discarded');
	$flow->like($flow->events('discarded'), qr/1 rejected rows/, 'on record');
	return $flow->finish;
}

sub superseding ($capture, $name, %options)
{
	my $flow = defined_flow($name, $capture, %options)->start->sync;
	set_values($flow, 1 => 'x', 2 => -1, 3 => 'x', 4 => -1);
	set_values($flow->sync, 1 => 'y', 2 => -2);
	$flow->is(rejects($flow), '(id)=(1) 22P02, (id)=(2) 23514, (id)=(3) 22P02, (id)=(4) 23514', 'one reject a row');
	set_values($flow, 1 => 201, 2 => 202);
	$flow->source->sql('DELETE FROM t WHERE id IN (3, 4)');
	$flow->is(rejects($flow), '', 'a later good change takes its place');
	$flow->converges('and is applied', $PAIR);

	$flow->pause;
	set_values($flow, 5 => 'x', 6 => 206);
	set_values($flow, 5 => 205, 6 => 'x');
	$flow->is(rejects($flow->resume), '(id)=(6) 22P02', 'within a window the last change counts');
	$flow->source->sql('TRUNCATE t');
	$flow->is(rejects($flow), '', 'TRUNCATE leaves none');
	return $flow->finish;
}

# These good changes do not bring all that the bad ones had, so a reject must stay unless the row is right.
sub partly_superseding ($capture)
{
	my $flow = defined_flow('partly', $capture)->start->sync;
	$flow->source->sql(<<~'SQL');
		UPDATE t SET n = '-1', body = repeat('large', 1000) WHERE id = 1;
		UPDATE t SET n = '-1', id = 102 WHERE id = 2;
		SQL
	set_values($flow->sync, 1 => 201, 102 => 202);
	my $rejects = rejects($flow);
	for my $id (1, 2)
	{
		my $is_right = !$flow->differences([ map { "$_ WHERE id = $id" } @$PAIR ]);
		$flow->like($is_right ? "right ($id)" : $rejects, qr/\($id\)/, "row $id is right or has a reject");
	}
	$flow->is($flow->result('retry_rejects'), 0, 'a retry reads them afresh');
	$flow->converges('and replays nothing stale', $PAIR);
	return $flow->finish;
}

# The job reconciles "a" first, and by then "t" has a bad change that its snapshot lacks.
sub reject_during_reconcile ($capture)
{
	my $flow = defined_flow('racing', $capture);
	$flow->source->sql('CREATE TABLE a AS SELECT 1 AS n');
	$flow->add_table('public.a')->call('alter_flow', load_workers => 1)->start->sync;
	my $holder = $flow->target->session('UPDATE a SET n = 2; BEGIN; SELECT FROM a FOR UPDATE');
	my $repairer = $flow->target->session;
	$repairer->query_until(qr/sent/, "\\echo sent\nSELECT FROM " . $flow->call_text('repair') . ";\n");
	$flow->wait_for_blocker;
	set_values($flow, 1 => 'x');
	$flow->wait_until('the reject', sub { $flow->status('count(*)', 'rejects') });
	$_->quit for $holder, $repairer;
	$flow->is(rejects($flow), '(id)=(1) 22P02', 'a reconcile keeps the rejects that are newer than its snapshot');
	return $flow->finish;
}

sub user_key ($capture)
{
	my $flow = new_flow('chosen', capture => $capture, on_error => 'quarantine');
	$flow->source->sql(q{CREATE TABLE t (code text, n int); INSERT INTO t VALUES ('a', 1), (NULL, 2)});
	$flow->add_table('public.t',
		key => ['code'])->start->sync->source->sql(q{INSERT INTO t VALUES ('a', 3), (NULL, 4)});
	$flow->like(rejects($flow), qr/^\(code\)=\(a\) 23505, .*23502, .*23502$/, 'null and repeated keys are bad rows');
	$flow->source->sql('UPDATE t SET code = n WHERE n > 1');
	$flow->converges('that flow once they are mended');
	$flow->is(rejects($flow), '', 'and leave no reject');
	return $flow->finish;
}

# These types come in binary form, and in a message as the source would print them.
sub spelled_keys ($capture)
{
	my $flow = new_flow('spelled', capture => $capture, on_error => 'quarantine');
	my $key = '(a, b, c, d, e, f)';
	my $values = '10.1.2.0/24, 12:34:56, 1 day, {1,2}, [1,5), NaN';
	my $literals = join ', ', map { literal($_) } split /, /, $values;
	$flow->source->sql(<<~"SQL");
		CREATE TABLE t (n text, a inet, b time, c interval, d int[], e int4range, f numeric, PRIMARY KEY $key);
		INSERT INTO t VALUES ('x', $literals);
		SQL
	$flow->add_table('public.t', projection => '*, n::int AS n')->start;
	$flow->is(rejects($flow), "$key=($values) 22P02", 'a key of any type is shown as its text');
	$flow->source->sql(q{UPDATE t SET n = '1'});
	$flow->is(rejects($flow), '', 'and a good change finds its reject');
	$flow->call('alter_flow', on_error => 'stop')->source->sql(q{UPDATE t SET n = 'y'});
	$flow->fails_with(qr/key \Q$key=($values)\E/, 'an error shows it likewise');

	$flow->source->sql(<<~'SQL');
		CREATE TYPE pair AS (x int, y int);
		CREATE TABLE pairs (k pair PRIMARY KEY, n text);
		INSERT INTO pairs VALUES ('(1,2)', 'x');
		SQL
	$flow->add_table('public.pairs', projection => 'k, n::int')->call('remove_table', source_table => 'public.t')->resume;
	$flow->fails_with(qr/key \Q(k)=((1,2))\E/, q{and one of the user's own type});
	return $flow->finish;
}

for my $capture (captures())
{
	superseding($capture, 'by_key');
	superseding($capture, 'by_image', filter => 'id > 0');
	$_->($capture) for \&sifting, \&partly_superseding, \&reject_during_reconcile, \&user_key, \&spelled_keys;
}
done_testing();
