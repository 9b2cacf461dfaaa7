# A copy of the target keeps its flows, but leaves the source alone until a person adopts them.
use v5.36;
use Replication::Test;
use Test::More;

my ($source_server, $target_server) = start_servers();
my $round = 0;

sub change ($flow)
{
	$round++;
	$flow->source->sql(<<~"SQL");
		INSERT INTO keyed VALUES (100 + $round, 'new'); UPDATE keyed SET v = 'round $round' WHERE id % 10 = 0;
		DELETE FROM keyed WHERE id = (SELECT min(id) FROM keyed); INSERT INTO keyless VALUES ($round);
		SQL
	return $flow;
}

sub running_flow ($name, $capture, %options)
{
	my $flow = new_flow($name, capture => $capture, %options);
	$flow->source->sql(<<~'SQL');
		CREATE TYPE mood AS ENUM ('glad');
		CREATE TABLE keyed (id int PRIMARY KEY, v text COLLATE "POSIX", m mood DEFAULT 'glad');
		CREATE TABLE keyless (n int);
		INSERT INTO keyed SELECT generate_series(1, 100);
		SQL
	return $flow->add_schema('public')->start->sync;
}

# Makes changes, and returns once the source no longer has them.  A log is emptied when it is large.
sub change_beyond_recall ($flow)
{
	$flow->source->sql(<<~'SQL');
		UPDATE keyed SET v = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 100000) n) WHERE id = 100;
		SQL
	change($flow)->sync for 1, 2;

	my $schema = $flow->source->sql(q{SELECT nspname FROM pg_namespace WHERE nspname ~ '^replication_'});
	$flow->source->wait_for("SELECT count(*) FROM $schema.entries WHERE length(images) > 1000000", 0) if $schema;
	return $flow;
}

sub on_server ($flow, $server) { return $flow->with(target => $server->database($flow->target->name)) }
sub adopt ($flow) { return $flow->call('resume_flow', adopt => 'true') }
sub gaps ($flow) { return $flow->status(q{count(*) FILTER (WHERE event = 'gap')}, 'events') }

sub is_held ($copy, $what)
{
	$copy->fails_with(qr/is a copy/, "$what holds the flow");
	$copy->refuses($_, {}, qr/adopt => true/, "$what refuses $_") for qw(start_flow resume_flow stop_flow);
	return;
}

sub dump_beside_original ($capture)
{
	my $flow = running_flow('dumped', $capture);
	$flow->call('alter_table', source_table => 'keyed', filter => 'id > 0')->sync;
	my $copy = $flow->with(target => $flow->target->restored_copy);
	my $export = 'SELECT ' . $flow->call_text('export_flow');
	$copy->is($copy->target->sql($export), $flow->target->sql($export), 'a dump keeps the definition');
	is_held($copy, 'a restored dump');

	my $objects = $flow->leftovers;
	my (undef, undef, $notice) = $copy->target->attempt('SELECT ' . $copy->call_text('drop_flow'));
	$copy->like($notice, qr/If no other copy.*DROP/s, 'dropping it there prints the clean-up');
	$flow->is($flow->leftovers, $objects, 'but does none');
	change($flow)->converges('the original goes on');
	$flow->is(gaps($flow), 0, 'and has lost nothing');
	return $flow->finish;
}

# Neither a paused table's queue nor a load's tasks are dumped.
sub dump_replaces_original ($capture)
{
	my $flow = running_flow('moved', $capture, max_load_rate => 1000, load_workers => 1);
	$flow->source->sql('CREATE TABLE spare AS SELECT 1 AS n');
	$flow->sync->call('pause_table', source_table => 'keyless');
	change($flow)->sync;
	$flow->source->sql('CREATE TABLE big AS SELECT generate_series(1, 30000) AS n, repeat($$x$$, 200) AS filler');
	$flow->wait_for_rows_loaded(200)->pause;
	$flow->target->sql('DROP TABLE spare');

	my $copy = $flow->with(target => $flow->target->restored_copy);
	$copy->is($copy->target->sql(q{SELECT count(*) FROM replication.table_states WHERE target::text ~ '^\d'}),
		0, 'the OID of a dropped target, which any table may have now, is not restored');
	$flow->call('drop_flow', force => 'true');
	change($copy)->call('alter_flow', reset => ['max_load_rate'])->call('resume_table', source_table => 'keyless');
	adopt($copy)->converges('an adopted dump ends exact, also from amid a load and a pause');
	$copy->source->sql(q{ALTER TABLE keyed ADD extra int; ALTER TYPE mood ADD VALUE 'sad'});
	change($copy)->converges('and follows changes');
	return $copy->finish;
}

sub template ($capture)
{
	my $flow = running_flow('model', $capture)->pause;
	$flow->wait_until('the worker to exit', sub { !$flow->worker_pids });
	my $copy = $flow->with(target => $target_server->new_database('cast', 'TEMPLATE ' . $flow->target->name));
	is_held($copy, 'a database made from a template');
	$copy->is($copy->target->error('DROP EXTENSION replication'), '', 'the extension can be dropped there');
	change($flow)->resume->converges('the original goes on');
	$flow->is(gaps($flow), 0, 'and has lost nothing');
	return $flow->finish;
}

sub physical_clone ($capture)
{
	my $flow = running_flow('cloned', $capture)->pause;
	my $server = $target_server->copy("clone_$capture");
	my $clone = on_server($flow, $server);
	is_held($clone, 'a physical clone');
	change_beyond_recall(change($flow)->resume)->converges('the original gets the changes');
	$flow->is(gaps($flow), 0, 'with no gap');
	$clone->is($clone->target->sql('SELECT count(*) FROM keyless'), 0, 'and the clone none');

	change(adopt($clone))->converges('a clone that is adopted by mistake ends exact');
	change($flow)->converges('and so does the original');
	change($clone)->converges('side by side');
	my $objects = q{string_agg(name, ' ' ORDER BY name)};
	isnt($clone->status($objects, 'source_objects'), $flow->status($objects, 'source_objects'),
		'each has a capture of its own');
	$clone->drop;
	$server->stop;
	return $flow->finish;
}

sub promoted_standby ($capture)
{
	my ($current, $lagging) = map { $target_server->copy("${_}_$capture", has_streaming => 1) } qw(current lagging);
	my ($near, $far) = map { running_flow($_, $capture) } qw(near far);
	$target_server->wait_for_catchup($_) for $current, $lagging;
	$near->like(on_server($near, $current)->call_error('pause_flow'), qr/read-only/, 'a standby takes no calls');
	$lagging->promote;
	change($near)->sync;
	change_beyond_recall($far);
	$target_server->stop;
	$current->promote;
	change($_) for $near, $far;

	$near = on_server($near, $current);
	is_held($near, 'a promoted standby');
	adopt($near)->converges('it takes the flow over');
	$near->is(gaps($near), 0, 'from where the primary stopped');

	$far = on_server($far, $lagging);
	adopt($far)->converges('a standby that lagged ends exact too');
	$far->is(gaps($far), 1, 'since it notices the gap');
	change($_)->converges('changes follow') for $near, $far;
	$_->finish for $near, $far;
	$_->stop for $current, $lagging;

	# The old primary comes back, and sets its own capture up again.
	$target_server->start;
	for my $flow (map { on_server($_, $target_server) } $near, $far)
	{
		$flow->converges('the old primary heals');
		$flow->finish;
	}
	return;
}

sub rewound_in_place ($capture)
{
	my $flow = running_flow('rewound', $capture);
	$target_server->rewind_after(sub { change_beyond_recall($flow) });
	change($flow)->converges('a target that fell behind its capture heals');
	$flow->is(gaps($flow), 1, 'and says so');
	return $flow->finish;
}

# Those that copy the whole server come first, while it is small.
for my $scenario (\&promoted_standby, \&physical_clone, \&rewound_in_place, \&dump_beside_original,
	\&dump_replaces_original, \&template)
{
	$scenario->($_) for captures();
}
done_testing();
