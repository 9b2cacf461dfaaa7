# What all outbound flows have in common, shown on files; and this database as a source.
use v5.36;
use File::Find qw(find);
use JSON::PP qw(decode_json);
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);
use Replication::Test;
use Replication::Test::Lake;
use Replication::Test::Replay qw(replay_differences);
use Test::More;

my ($source_server, $target_server) = start_servers(
	target => "wal_level = logical\nreplication.poll_interval = '50ms'\nreplication.range_size = '64kB'");
my $store = Replication::Test::Lake->on_disk;
my $TABLE = q{CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, n int, note text);
	INSERT INTO t SELECT i, i, 'row ' || i FROM generate_series(1, 5) i};
my $lakes = 0;

sub lake_flow ($sql, %options)
{
	my $lake = $store->below('lake' . ++$lakes, format => 'jsonl');
	my $flow = $lake->flow($source_server->new_database('lake'), $target_server->new_database('lake'), %options);
	$flow->source->sql($sql);
	return ($flow, $lake);
}

sub lines ($lake, $table = 't')
{
	my @paths;
	find(sub { push @paths, $File::Find::name if /[.]jsonl$/ }, $lake->folder . "/public/$table");
	return map { split /\n/, slurp_file($_) } sort @paths;
}

# The records after the load, as "I7 D2 T".
sub changes ($lake, $table = 't')
{
	my @records = grep { $_->{__operation_type} ne 'L' } map { decode_json($_) } lines($lake, $table);
	return join ' ', map { $_->{__operation_type} . ($_->{id} // '') }
	  sort { $a->{__sequence_number} <=> $b->{__sequence_number} } @records;
}

sub replays ($flow, $lake, $name, @tables)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$flow->sync;
	return $flow->is(replay_differences($flow->source, { map { $_ => [ lines($lake, $_) ] } @tables ? @tables : 't' }),
		'', $name);
}

for my $capture (captures())
{
	my ($flow, $lake) = lake_flow($TABLE, capture => $capture);
	$flow->add_schema('public')->start->sync;
	$flow->source->sql('UPDATE t SET id = 3 - id WHERE id <= 2');
	replays($flow, $lake, 'rows that trade their keys');

	my $earlier = changes($lake);
	$flow->call('pause_table', source_table => 't');
	$flow->source->sql('UPDATE t SET n = 0 WHERE id = 3; UPDATE t SET n = 1 WHERE id = 3; DELETE FROM t WHERE id = 3');
	$flow->is($flow->sync && changes($lake), $earlier, 'a paused table sends nothing');
	$flow->call('resume_table', source_table => 't')->sync;
	$flow->is(changes($lake), "$earlier U3 U3 D3", 'and then every change');

	$earlier = changes($lake);
	$flow->pause->source->sql(q{UPDATE t SET n = 9 WHERE id = 4; ALTER TABLE t ADD extra int DEFAULT 7});
	replays($flow->resume, $lake, 'a new column with a default');
	$flow->like(changes($lake), qr/^$earlier U4 T( I\d){4}$/, 'is a reload, after the changes that led up to it');

	$flow->source->sql('ALTER TABLE t RENAME note TO remark');
	replays($flow, $lake, 'a renamed column');
	$flow->source->sql('ALTER TABLE t DROP extra');
	$flow->sync->source->sql('ALTER TABLE t ADD extra int');
	replays($flow, $lake, 'a column under the name of one that was dropped');

	$earlier = changes($lake);
	$flow->source->sql('ALTER TABLE t ADD fresh int; ALTER TABLE t RENAME TO u');
	$flow->sync->source->sql('UPDATE u SET fresh = 1 WHERE id = 1; ALTER TABLE u RENAME TO t');
	replays($flow, $lake, 'a renamed table keeps its place');
	$flow->is(changes($lake), "$earlier U1", 'and a column that is null needs no reload');

	$flow->refuses('verify', {}, qr/cannot be read back/, 'verify');
	$flow->is($flow->result('repair'), 'public.t|4|0|0|0', 'repair');
	$flow->like(changes($lake), qr/U1 T( I\d){4}$/, 'sends all rows again');

	$flow->call('stop_flow')->wait_for_state('stopped');
	$flow->source->sql('DELETE FROM t WHERE id = 1');
	replays($flow->start, $lake, 'changes while the flow is stopped');

	$flow->source->sql('DELETE FROM t WHERE id = 2');
	$flow->target->wait_for('SELECT count(*) > 0 FROM replication.outbox');
	$flow->finish;
	$flow->like(changes($lake), qr/ D2$/, 'dropping the flow ships what has gathered');
	$flow->is($flow->target->sql('SELECT count(*) FROM replication.outbox NATURAL FULL JOIN replication.outlets'),
		0, 'and leaves nothing here');
}

{
	my ($flow, $lake) = lake_flow("$TABLE; CREATE TABLE twins AS SELECT i % 2 AS id FROM generate_series(1, 600) i",
		capture => 'compare');
	$flow->add_schema('public')->start->sync;
	$flow->source->sql('UPDATE t SET n = 0 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (9);
		DELETE FROM twins WHERE ctid = (SELECT min(ctid) FROM twins)');
	replays($flow, $lake, 'compare', 't', 'twins');
	$target_server->crash_and_restart;
	$flow->sync;
	$flow->is(join(' ', sort(split / /, changes($lake)), changes($lake, 'twins')), 'D2 I9 U1 D1', 'sends each difference once');
	$flow->source->sql('ALTER TABLE t ADD extra int; UPDATE t SET extra = 1 WHERE id = 3');
	replays($flow, $lake, 'also after DDL');
	$flow->finish;
}

{
	my ($flow, $lake) = lake_flow("$TABLE; CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)",
		on_error => 'quarantine');
	$flow->add_table('t', projection => 'id, 10 / n AS tenth', filter => 'id <> 2', on_delete => 'ignore');
	$flow->add_table('later', load_type => 'delta_only')->start->sync;
	$flow->source->sql('INSERT INTO later VALUES (2); INSERT INTO t VALUES (6, 0); DELETE FROM t WHERE id = 1;
		UPDATE t SET id = 7 WHERE id = 2; TRUNCATE t');
	$flow->sync;
	$flow->is(join('|', scalar lines($lake), changes($lake), $flow->status('key', 'rejects')), '5|I7|(id)=(6)',
		'a filter, a bad row, and deletes that are ignored');
	$flow->is(join('|', scalar lines($lake, 'later'), changes($lake, 'later')), '1|I2', 'delta_only');

	$flow->source->sql('INSERT INTO later VALUES (3)');
	$flow->target->wait_for('SELECT count(*) > 0 FROM replication.outbox');
	$flow->call('remove_table', source_table => 'later')->sync;
	$flow->is(changes($lake, 'later'), 'I2 I3', 'a table that is removed ships what has gathered');

	$flow->refuses('add_table', { source_table => 'later' }, qr/already holds rows/, 'files of an earlier flow');
	$flow->refuses('add_table', { source_table => 'later', target_table => 't' }, qr/the same target/, 'a taken place');
	$flow->refuses('add_table', { source_table => 'later', write_mode => 'history' }, qr/write_mode works only/, 'a mode');
	$flow->refuses('add_table', { source_table => 'later', projection => 'id AS __timestamp' }, qr/records need/, 'a name');
	$flow->refuses('alter_flow', { origin => 'EU' }, qr/origin works only/, 'an origin');
	$flow->refuses('alter_flow', { target => 'nowhere' }, qr/does not exist.*replication_files/s, 'no such server');
	replays($flow->add_table('later', on_existing_rows => 'replace'), $lake, 'replace goes on in those files', 'later');
	$flow->like($flow->result('export_flow'), qr/target => 'lake\d+_lake'/, 'the export names the target');
	$flow->finish;
}

{
	my ($flow, $lake) = lake_flow($TABLE);
	my $confirmed = 'SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE database = current_database()';
	$flow->add_schema('public')->start->sync;
	chmod 0500, $lake->folder . '/public/t';
	my $lsn = $flow->source->sql('INSERT INTO t VALUES (6); SELECT pg_current_wal_lsn()');
	$flow->like($flow->target->error($flow->sync_text), qr/Permission denied/, 'a target that refuses');
	$flow->is($flow->source->sql(sprintf $confirmed, literal($lsn)), 'f', 'keeps the source from being told');

	my $copy = $flow->pause->with(target => $flow->target->restored_copy);
	$flow->call('drop_flow', force => 'true');
	chmod 0700, $lake->folder . '/public/t';
	$copy->call('resume_flow', adopt => 'true')->sync;
	$copy->is(changes($lake), 'I6', 'a dump has what was not yet shipped');

	chmod 0500, $lake->folder . '/public/t/delta';
	$copy->source->sql('INSERT INTO t VALUES (7)');
	$copy->target->wait_for('SELECT count(*) > 0 FROM replication.outbox');
	$copy->finish;
	$copy->like($copy->events('not shipped'), qr/^public.t: .*Permission denied/, 'it cannot keep a flow from being dropped');
	chmod 0700, $lake->folder . '/public/t/delta';
}

{
	my ($flow, $lake) = lake_flow(<<~'SQL', capture => 'trigger');
		CREATE TYPE size AS ENUM ('small', 'medium', 'large');
		CREATE TYPE mood AS ENUM ('sad', 'glad');
		CREATE TABLE sized (id int PRIMARY KEY, s size);
		INSERT INTO sized VALUES (1, 'small'), (2, 'medium'), (3, 'large');
		CREATE TABLE t (id int PRIMARY KEY, m mood, note text);
		INSERT INTO t VALUES (1, 'glad', 'abc');
		SQL
	$flow->target->sql(q{CREATE TYPE mood AS ENUM ('another'); CREATE SCHEMA here; CREATE TABLE here.sized ()});
	$flow->target->sql('SET search_path = here; SELECT '
		  . $flow->call_text('add_table', source_table => 'sized', target_table => 'sized', filter => q{s >= 'medium'}));
	replays($flow->add_table('t')->start, $lake, 'a type of the same name here does not matter');
	$flow->is(join(' ', map { decode_json($_)->{s} } lines($lake, 'sized')),
		'medium large', 'nor does a table, and a filter knows the order of labels');

	$flow->pause->source->sql(q{UPDATE t SET m = 'sad'; ALTER TABLE t ALTER note TYPE int USING length(note)});
	replays($flow->resume, $lake, 'a column is converted behind a backlog');
	$flow->is(changes($lake) . $flow->events('gap'), 'U1 T I1', 'whose change is not lost');

	$flow->pause->source->sql(<<~'SQL');
		ALTER TABLE t ADD more int;
		UPDATE t SET note = 4;
		ALTER TABLE t ALTER note TYPE date USING date '2024-01-01' + note;
		SQL
	replays($flow->resume, $lake, 'changes that a new type cannot read give way to its reload');
	$flow->like($flow->events('gap'), qr/^public.t: a change could not be read/, 'and an event says so');
	$flow->finish;
}

{
	my ($flow, $lake) = lake_flow($TABLE, schedule => '1 day');
	$flow->add_schema('public')->start->sync;
	$flow->source->sql('DELETE FROM t WHERE id = 1');
	$flow->target->sql('CALL ' . $flow->call_text('run_flow'));
	$flow->is(changes($lake) . ' ' . $flow->status('state'), 'D1 scheduled', 'a scheduled flow');
	$flow->finish;
}

for my $capture (captures())
{
	my $lake = $store->below('lake' . ++$lakes, format => 'jsonl');
	my $first = new_flow('chain', capture => $capture);
	$first->source->sql("CREATE TYPE mood AS ENUM ('sad', 'glad'); $TABLE; ALTER TABLE t ADD m mood, ADD ms mood[]");
	$first->add_schema('public')->start->sync;
	$first->target->sql(
		$lake->server_sql
		  . "SELECT replication.create_flow('onward', target => '${\ $lake->server_name }', capture => '$capture');
		 SELECT replication.create_flow('beside', target_schema => 'copy', capture => '$capture');
		 SELECT replication.add_table(flow, 't'), replication.start_flow(flow) FROM unnest('{onward,beside}'::text[]) flow");
	my @later = map { $first->with(name => $_) } qw(onward beside);
	for my $step (
		q{UPDATE t SET m = 'sad', ms = '{glad,NULL}' WHERE id < 3; DELETE FROM t WHERE id = 4; UPDATE t SET id = 8 WHERE id = 5},
		'INSERT INTO t SELECT generate_series(10, 3000)', 'TRUNCATE t; INSERT INTO t VALUES (1)')
	{
		$_->sync for @later;
		$first->source->sql($step);
		$first->sync;
		replays($later[0], $lake, 'a chain of flows into files');
		$later[1]->converges('and into this database', [ 'TABLE t', 'TABLE copy.t' ]);
	}
	$first->target->sql('CREATE TABLE copy.own (id int)');
	$later[1]->refuses('add_table', { source_table => 'copy.own' }, qr/its own target/, 'a table onto itself');
	$_->drop for @later;
	$first->finish;
	$first->is($first->with(source => $first->target)->leftovers, '', 'nothing is left here');
}

{
	my $database = $target_server->new_database('own');
	my $role = $target_server->new_owner($database);
	$database->sql('CREATE EXTENSION replication CASCADE');
	$database->as($role)->sql(
		"$TABLE; SELECT replication.create_flow('own', target_schema => 'copy'); SELECT replication.add_table('own', 't');
		 SELECT replication.start_flow('own'); CALL replication.wait_for_sync('own')");
	is($database->sql('SELECT capture, (SELECT count(*) FROM copy.t) FROM replication.flow_status'),
		'trigger|5', 'an ordinary role reads this database with its own rights');
	is($database->sql(q{SELECT DISTINCT usename FROM pg_stat_activity WHERE application_name = 'replication own'}),
		$role, 'under its own name');

	my $rules = $target_server->data_dir . '/pg_hba.conf';
	my $usual = slurp_file($rules);
	unlink $rules;
	append_to_file($rules, "local all $role scram-sha-256\n$usual");
	$target_server->reload;
	$database->wait_for(q{SELECT count(*) = 1 FROM replication.check_flow('own') WHERE severity = 'error'});
	like($database->sql(q{SELECT remedy FROM replication.check_flow('own')}), qr/pg_hba.conf.*postgres_fdw/,
		'a role that is not let in is told the two ways');
}

done_testing();
