# BigQuery, as a mock: lost replies, failed jobs, crashes, throttling and logins.
use v5.36;
use Replication::Test;
use Replication::Test::BigQuery;
use Replication::Test::Replay qw(replay_differences);
use Test::More;

my ($source_server, $target_server) = start_servers();
my $target = $target_server->new_database('target');
my $mock = Replication::Test::BigQuery->new;

sub numbers ($name, $count, %options)
{
	my $source = $source_server->new_database($name);
	$source->sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT generate_series(1, $count), 0");
	return $mock->flow($name, $source, $target, %options)->add_table('public.t');
}

sub change ($flow) { return $flow->source->sql('UPDATE t SET v = v + 1 WHERE id <= 10') }

sub calm ()
{
	$mock->order($_) for qw(fault fate release);
	return;
}

sub end_workers ($flow)
{
	my @workers = $flow->worker_pids;
	return $target->sql("SELECT pg_terminate_backend(pid, 60000) FROM unnest(@{[ literal(\@workers) ]}::int[]) pid");
}

sub await_order ($flow, $order, $least = 1)
{
	return $flow->wait_until("the mock's count of $order", sub { $mock->order($order) >= $least });
}

sub await_request ($flow, $pattern)
{
	return $flow->wait_until("a request $pattern", sub { grep { /$pattern/ } $mock->requests });
}

sub retries_with ($flow, $pattern, $name)
{
	$flow->wait_until($name, sub { $flow->status(q{state || ' ' || last_error}) =~ /^retrying .*$pattern/s });
	return pass($name);
}

# The attempts at the table's last job, as "count outcome".
sub last_attempts ($table)
{
	my @jobs = $mock->jobs($table);
	my $stem = $jobs[-1]{id} =~ s/\d+$//r;
	return join ', ', map { $_->{id} =~ /^$stem(\d+)$/ ? ($1 + 0) . " $_->{outcome}" : () } @jobs;
}

subtest 'a reply is lost at each call of a first load' => sub {
	for my $call ('POST datasets$', 'POST .*/tables$', 'PATCH', 'POST upload')
	{
		state $count = 0;
		my $flow = numbers('lost' . ++$count, 10);
		$mock->order(fault => { on => $call, forward => 1, cut => 1, times => 1 });
		$mock->replays($flow->start, $call, 't');
		is($mock->order('struck'), 1, 'which was met');
		$flow->drop;
	}
};

my $flow = numbers(changes => 10, server => { load_interval => 0 })->start->sync;

subtest 'lost replies and crashes' => sub {
	$mock->requests;
	$mock->order(fault => { on => 'POST upload', forward => 1, status => 503, times => 1 });
	change($flow);
	$mock->replays($flow, 'a job that was accepted is not run again', 't');
	ok((grep { $_ eq 'POST upload/jobs 409' } $mock->requests), 'since its ID is taken');

	$mock->order(fault => { on => 'PATCH', forward => 1, cut => 1, times => 1 });
	$flow->source->sql('ALTER TABLE t ADD w int; UPDATE t SET w = 1');
	$mock->replays($flow, 'nor is a column added twice', 't');
	is($mock->order('struck'), 1, 'though its reply was lost');

	for my $step ([ 'POST upload', 0 ], [ 'POST upload', 1 ], [ 'GET jobs/', 1, skip => 1 ])
	{
		my ($on, $forward, @rest) = @$step;
		$mock->order(fault => { on => $on, forward => $forward, hang => 1, times => 1, @rest });
		change($flow);
		await_order($flow, 'struck');
		change($flow);
		if ($forward && !@rest) { $target_server->kill_and_restart(($flow->worker_pids)[0]) }
		else { end_workers($flow) }
		$mock->replays($flow, "a crash at $on, " . ($forward ? 'after' : 'before') . ' it is served', 't');
	}
};

subtest 'jobs that fail' => sub {
	$mock->order(fate => { fail => 'backendError', times => 2 });
	change($flow);
	$mock->replays($flow, 'a passing fault is overcome', 't');
	is(last_attempts('changes.t'), '0 backendError, 1 backendError, 2 DONE', 'by the next IDs');

	$mock->order(fate => { fail => 'invalid' });
	change($flow);
	for (1 .. 6)
	{
		$flow->fails_with(qr/load into table "my-project.changes.t".*invalid.*As the test ordered.*job replication_/s,
			'any other fails the flow');
		calm() if $_ == 6;
		$flow->resume;
	}
	$mock->replays($flow, 'until it is mended', 't');
	is(last_attempts('changes.t'), join(', ', map({ "$_ invalid" } 0 .. 5), '6 DONE'), 'each resume is one attempt');

	$mock->order(fate => { fail => 'quotaExceeded' });
	change($flow);
	retries_with($flow, qr/quotaExceeded/, 'a quota is waited for');
	calm();
	$mock->replays($flow, 'and loses nothing', 't');
};

subtest 'a job that does not end' => sub {
	$target->sql(q{ALTER SERVER bq_changes OPTIONS (ADD job_timeout '1s')});
	end_workers($flow);
	$mock->order(fate => { held => 1 });
	change($flow);
	retries_with($flow, qr/in time.*has not ended/, 'it has a time limit');
	calm();
	$mock->replays($flow, 'and is taken up again', 't');
	is(last_attempts('changes.t'), '0 DONE', 'with no second one beside it');
};

subtest 'refusals' => sub {
	for my $fault (
		{ status => 403, reason => 'rateLimitExceeded' },
		{ status => 429 },
		{ status => 502, body => "<html>\x{e9}" })
	{
		$mock->order(fault => { on => 'POST upload', times => 1, %$fault });
		change($flow);
		$mock->replays($flow, "status $fault->{status} passes", 't');
		is($mock->order('struck'), 1, 'and was met');
	}
	for my $case (
		[ qr/accessDenied/, status => 403, reason => 'accessDenied', echo => 1 ],
		[ qr/Status 401/, status => 401, echo => 1 ],
		[ qr/Status 400/, status => 400, body => '{"error": {"errors": [], "message": "\u0000\ud800"}}' ],
		[ qr/could not understand/, status => 200, body => '[]' ],
		[ qr/could not understand/, status => 200, body => '{"a' ])
	{
		my ($pattern, %fault) = @$case;
		$mock->order(fault => { on => 'GET datasets', %fault });
		change($flow);
		$flow->fails_with($pattern, "status $fault{status} fails the flow");
		calm();
		$flow->resume->sync;
	}
	$mock->replays($flow, 'none of them lost a change', 't');
};

subtest 'logins' => sub {
	$mock->requests;
	$mock->order(tokens => { seconds => 8 });
	change($flow);
	$flow->sync;
	is(scalar(grep { / 401$/ } $mock->requests), 1, 'a revoked token is replaced');
	my @requests;
	$flow->wait_until('a new token',
		sub { change($flow); $flow->sync; push @requests, $mock->requests; grep { /token/ } @requests });
	is(scalar(grep { / 401$/ } @requests), 0, 'an old one is replaced before it ends');

	$mock->order(fault => { on => 'POST token', status => 400, reason => 'invalid_grant', echo => 1 });
	$mock->order(tokens => { seconds => 3600 });
	change($flow);
	$flow->fails_with(qr/refused the key.*invalid_grant/s, 'a refused login fails the flow');
	calm();

	my $set_key = 'ALTER USER MAPPING FOR CURRENT_USER SERVER bq_changes OPTIONS (SET service_account_key %s)';
	$target->sql(sprintf $set_key, literal($mock->key(other => 'rsa')));
	$flow->resume->fails_with(qr/Invalid JWT Signature/, 'so does an unknown key');
	$target->sql(sprintf $set_key, literal($mock->key));
	$mock->order(fault => { on => 'POST token', status => 503, times => 1 });
	$mock->replays($flow->resume, 'the right one goes on', 't');
	is($mock->order('struck'), 1, 'past a login that fails once');

	my $said = $target_server->log_text =~ s/^.*(?:statement|STATEMENT):.*(?:\n\t.*)*//gmr;
	unlike($said, qr/secret-|assertion=|PRIVATE KEY/, 'no secret is in the log');
	$flow->finish;
};

subtest 'changes gather, and the jobs of tables run side by side' => sub {
	my $many = numbers(many => 10);
	my @tables = map { "u$_" } 1 .. 18;
	$many->source->sql(join '', map { "CREATE TABLE $_ (id int PRIMARY KEY);" } @tables);
	$many->add_schema('public')->start->sync;
	is(scalar $mock->jobs('many.u1'), 0, 'no rows, no job');

	$mock->order(fate => { held => 1 });
	change($many) for 1 .. 3;
	$many->source->sql(join '', map { "INSERT INTO $_ VALUES (1);" } @tables);
	$many->wait_until('16 jobs at once', sub { $target->error($many->sync_text('200ms')); $mock->order('held') >= 16 });
	calm();
	$mock->replays($many, 'all arrive', 't', @tables);
	is(scalar $mock->jobs('many.t'), 2, 'one job for the load, and one for three transactions');
	$many->finish;
};

subtest 'a first load that is cut' => sub {
	$target_server->configure('replication.range_size' => '16kB');
	my $whole = numbers(whole => 2000)->start->sync;
	is(scalar $mock->jobs('whole.t'), 1, 'small ranges do not use up the quota');
	$whole->drop;

	my $cut = numbers(cut => 2000, server => { load_size => '16kB' });
	my $theirs = { id => -1, __operation_type => 'L', __timestamp => '2020-01-01T00:00:00.5+00:00' };

	# One job outlives its process, and the next load must wait for it.
	$mock->order(fate => { skip => 1, times => 1, held => 1 });
	await_order($cut->start, 'held');
	$mock->order(append => { name => 'cut.t', row => $theirs });
	$mock->requests;
	end_workers($cut);
	await_request($cut, qr/^GET jobs 200/);

	# Another is not even listed until the next load is under way.
	$mock->order(fate => { skip => 1, times => 1, held => 1, unlisted => 1 });
	$mock->order('release');
	await_order($cut, 'held');
	$cut->pause;
	$mock->order(fate => { times => 1, held => 1 });
	await_order($cut->resume, held => 2);
	$mock->order(release => { unlisted => 1 });

	# And one part fails, which does not cut the load.
	$mock->order(fate => { fail => 'rateLimitExceeded', times => 1 });
	$mock->order('release');
	$cut->sync;

	my @records = $mock->records('cut.t');
	is(replay_differences($cut->source, { t => [ grep { !/"id":-1/ } @records ] }), '', 'each row is there once');
	is(scalar @records, 2001, 'beside the row of someone else');
	$cut->finish;

	$mock->order(create => { name => 'found.t', fields => [] });
	my $found = numbers(found => 2000, server => { load_size => '16kB' });
	$mock->order(fate => { skip => 1, times => 1, held => 1 });
	await_order($found->start, 'held');
	end_workers($found);
	$found->sync;
	calm();
	$mock->replays($found, 'in a table that we did not create, a reload voids it', 't');
	is(scalar(grep { $_->{id} =~ /sql/ } $mock->jobs('found.t')), 0, 'and nothing is deleted');
	$found->finish;
};

done_testing();
