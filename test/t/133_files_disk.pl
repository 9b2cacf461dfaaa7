# Files on the local disk: when they close, where they go, crashes, and memory.
# Needs: duckdb pyarrow
use v5.36;
use Digest::MD5 qw(md5_hex);
use JSON::PP qw(decode_json);
use List::Util qw(all max min);
use PostgreSQL::Test::Utils qw(slurp_file);
use Replication::Test;
use Replication::Test::Lake;
use Test::More;

# A process's peak memory includes the shared buffers that it has used.
my ($source_server, $target_server) =
  start_servers(target => Replication::Test::Lake->duckdb_setting . "fsync = on\nshared_buffers = '16MB'");
my $disk = Replication::Test::Lake->on_disk;
my $target = $target_server->new_database('target');

sub numbers ($name, $count)
{
	my $source = $source_server->new_database($name);
	$source->sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT generate_series(1, $count), 0");
	return $source;
}

sub paths ($lake, $pattern)
{
	my @paths = glob $lake->folder . "/public/t/$pattern";
	return @paths;
}

sub peak_megabytes ($flow)
{
	return max map { (slurp_file("/proc/$_/status") =~ /^VmHWM:\s*(\d+)/m)[0] / 1024 } $flow->worker_pids;
}

subtest 'files close by size, by age, and for wait_for_sync' => sub {
	my $source = numbers('closing', 2000);
	my $lake = $disk->below('closing', format => 'jsonl', file_size => '32kB', file_age => '1h');
	my $flow = $lake->flow($source, $target)->add_table('public.t')->start->sync;
	my @sizes = map { -s } paths($lake, 'initial/part-*');
	ok(@sizes > 3 && (all { $_ < 33 * 1024 } @sizes) && min(@sizes[ 0 .. $#sizes - 1 ]) >= 32 * 1024,
		'a load is cut by size');
	is(sprintf('%o', (stat((paths($lake, 'initial/part-*'))[0]))[2] & oct 777), 644, 'other users can read the files');

	my $updated = sub ($count) {
		$flow->wait_until("$count updates", sub { $flow->status('updates', 'table_status') eq $count });
	};
	for my $count (1, 2)
	{
		$source->sql("UPDATE t SET v = $count WHERE id = 1");
		$updated->($count);
	}
	is(scalar paths($lake, 'delta/*'), 0, 'a few changes wait');
	$flow->sync;
	is(scalar paths($lake, 'delta/*'), 1, 'until a caller does, and then share a file');

	$source->sql('UPDATE t SET v = 3');
	ok($flow->wait_until('full files', sub { paths($lake, 'delta/*') > 2 }), 'many do not wait');
	$lake->replays($flow, 'the files give the table', 't');
	my $count = paths($lake, 'delta/*');

	$target->sql("ALTER SERVER @{[ $lake->server_name ]} OPTIONS (SET file_age '1s')");
	$source->sql('UPDATE t SET v = 4 WHERE id = 1');
	ok($flow->wait_until('a file of age', sub { paths($lake, 'delta/*') > $count }), 'nor do old ones');
	$flow->drop;
};

subtest 'changes are grouped by the time of their commit' => sub {
	my $source = numbers('grouped', 1);
	my %lakes = map { $_ => $disk->below("by_$_", format => 'jsonl', group_by => $_) } qw(date hour);
	my %flows = map { $_ => $lakes{$_}->flow($source, $target)->add_table('public.t')->start->sync } keys %lakes;

	# Only a transaction with an origin can choose the time of its commit.
	my @times = ('1999-12-31 22:59:59.9', '1999-12-31 23:00', '1999-12-31 23:59:59.9', '2000-01-01 00:00');
	$source->sql(
		q{SELECT pg_replication_origin_create('past'); SELECT pg_replication_origin_session_setup('past');} . join '',
		map { "BEGIN; SELECT pg_replication_origin_xact_setup('0/1', '${_}Z'); UPDATE t SET v = v + 1; COMMIT;" }
		  @times);
	my %expected = (
		date => [ 'commit_date=1999-12-31/ 1 2 3', 'commit_date=2000-01-01/ 4' ],
		hour => [
			'commit_date=1999-12-31/commit_hour=22/ 1',
			'commit_date=1999-12-31/commit_hour=23/ 2 3',
			'commit_date=2000-01-01/commit_hour=00/ 4' ]);
	for my $grouping (sort keys %lakes)
	{
		$flows{$grouping}->sync->drop;
		my @found = map {
			join ' ', $_->{path} =~ m{delta/(.*/)},
			  map { decode_json($_)->{v} }
			  $_->{records}->@*
		} grep { $_->{path} =~ /delta/ } $lakes{$grouping}->files;
		is_deeply(\@found, $expected{$grouping}, "by $grouping");
	}
};

subtest 'crashes' => sub {
	my $source = numbers('crashes', 15_000);
	my $lake = $disk->below('crashes', file_size => '16kB', file_age => 0);
	my $flow = $lake->flow($source, $target, max_load_rate => 1000)->add_table('public.t')->start;

	$flow->wait_until('some files and a draft', sub { paths($lake, 'initial/part-*') && paths($lake, '.*draft') });
	my $worker = ($flow->worker_pids)[-1];
	is(scalar paths($lake, 'initial/_*'), 0, 'a load that is under way has no marker');
	$target_server->kill_and_restart($worker);
	$flow->call('alter_flow', reset => ['max_load_rate']);
	$lake->replays($flow, 'a load that was killed has each row once, and leaves no draft', 't');

	# The lock holds the writer after the last file of a parcel.  Taking files away then gives the
	# state of any earlier step.
	for my $lost (0, 1, 2)
	{
		my $before = paths($lake, 'delta/*');
		my $lock = $target->session('BEGIN; SELECT FROM replication.outlets FOR UPDATE');
		$source->sql('UPDATE t SET v = v + 1 WHERE id <= 1000');
		$flow->wait_for_blocker;
		my @written = paths($lake, 'delta/*');
		cmp_ok(@written - $before, '>=', max($lost, 1), 'files are written before the outbox is emptied');
		my ($key) = (paths($lake, 'initial/part-*'))[0] =~ /part-(\w+)-[^\/]*$/;
		rename pop @written, $lake->folder . "/public/t/.$key-changes.draft" for 1 .. $lost;

		my $format = (qw(csv json parquet))[$lost];
		$target->sql(
			"ALTER SERVER @{[ $lake->server_name ]} OPTIONS (@{[ $lost ? 'SET' : 'ADD' ]} format '$format', SET file_size '@{[ $lost < 2 ? 8 : 64 ]}kB')"
		);
		$target_server->kill_and_restart(($flow->worker_pids)[0]);
		$lock->{run}->kill_kill;
		$lake->replays($flow, "each change is there once after a crash $lost files before the end", 't');
	}

	chmod oct 555, paths($lake, 'delta');
	$source->sql('UPDATE t SET v = 9 WHERE id = 1');
	$flow->fails_with(qr{could not create ".*/delta/part-.*": Permission denied},
		'a folder that refuses stops the flow');
	is(scalar paths($lake, '.*draft'), 0, 'and no draft stays');
	chmod oct 755, paths($lake, 'delta');
	$lake->replays($flow->resume, 'nothing is lost', 't');
	$flow->drop;
};

subtest 'a load that has its marker is never taken back' => sub {
	my $source = numbers('marked', 200);
	my $lake = $disk->below('marked', format => 'jsonl');
	my $flow = $lake->flow($source, $target, max_load_rate => 100)->add_table('public.t')->start;

	$flow->wait_until('a draft', sub { paths($lake, '.*draft') });
	my $lock = $target->session('BEGIN; SELECT FROM replication.outlets FOR UPDATE');
	$flow->wait_until('the marker', sub { paths($lake, 'initial/_*') });
	my @loaded = paths($lake, 'initial/*');
	$target_server->crash_and_restart;
	$lock->{run}->kill_kill;
	$source->sql('DELETE FROM t WHERE id = 1');
	$lake->replays($flow->call('alter_flow', reset => ['max_load_rate']), 'after a crash before it was noted', 't');
	is_deeply([ paths($lake, 'initial/*') ], \@loaded, 'its files stay');
	$flow->drop;
};

subtest 'names cannot leave the prefix, or meet' => sub {
	my $source = $source_server->new_database('names');
	my %folders = (
		'".."."..x"' => '%2E%2E/%2E%2Ex',
		'".."."."' => '%2E%2E/%2E',
		'a."b/c"' => 'a/b%2Fc',
		'"a/b".c' => 'a%2Fb/c',
		'a."b%2Fc"' => 'a/b%252Fc',
		'a."/etc"' => 'a/%2Fetc',
		'a."x.parquet"' => 'a/x%2Eparquet',
		'a."Order Lines "' => 'a/Order Lines%20',
		qq{a."it's\n\\"} => 'a/it%27s%0A%5C');
	my $column = q{x"') TO 'y'; --};
	$source->sql(
		q{CREATE SCHEMA ".."; CREATE SCHEMA a; CREATE SCHEMA "a/b";} . join '',
		map { "CREATE TABLE $_ AS SELECT 1 AS \"" . ($column =~ s/"/""/r) . '";' } keys %folders);
	my $store = Replication::Test::Lake->on_disk;
	my $flow = $store->below('names', prefix => 'deep/down')->flow($source, $target, load_type => 'initial_only');
	$flow->add_schema($_) for '".."', 'a', '"a/b"';
	$flow->start->sync;
	my @data = grep { $_->{records}->@* } $store->files;
	is_deeply(
		[ sort map { $_->{path} =~ s{/initial/.*}{}r } @data ],
		[ sort map { "deep/down/$_" } values %folders ],
		'each has its own folder');
	is(decode_json($data[0]{records}[0])->{$column}, 1, 'and a column may have any name');
};

subtest 'a record has the time of its commit' => sub {
	my $source = numbers('stamps', 0);
	my $lake = $disk->below('stamps', format => 'jsonl');
	my $flow = $lake->flow($source, $target, capture => 'log')->add_table('public.t')->start->sync;
	my @times = map { "2024-02-29T23:59:$_+00:00" } qw(58 58.000001 58.12 58.999999 59.5 59 58.05);

	$source->sql(
		q{SELECT pg_replication_origin_create('stamps'), pg_replication_origin_session_setup('stamps');} . join '',
		map { "BEGIN; SELECT pg_replication_origin_xact_setup('0/1', '$times[$_]'); INSERT INTO t VALUES ($_); COMMIT;" }
		  keys @times);
	$flow->sync;
	is_deeply([ map { decode_json($_)->{__timestamp} } map { split /\n/, slurp_file($_) } paths($lake, 'delta/*') ],
		\@times, 'to the microsecond');
	$flow->drop;
};

subtest 'two servers cannot lead to one folder' => sub {
	my $source = numbers('twice', 0);
	my ($one, $other) = map { $disk->below($_, prefix => 'twice')->flow($source, $target) } qw(one other);
	$one->call('alter_flow', load_type => 'delta_only')->add_table('public.t')->start->sync;
	$other->refuses('add_table', { source_table => 'public.t' }, qr/flow "one" have the same target/, 'the second');
	$one->drop;
};

subtest 'memory does not grow with a file' => sub {
	my $source = $source_server->new_database('large');
	$source->sql('CREATE TABLE t (id int PRIMARY KEY, v text)');
	my $lake = $disk->below('large', file_size => '1GB', file_age => '1h');
	my $flow = $lake->flow($source, $target)->add_table('public.t')->start->sync;

	$source->sql(q{INSERT INTO t SELECT n, n || repeat('x', 1000000) FROM generate_series(1, 300) n});
	$flow->sync;
	is(scalar paths($lake, 'delta/*'), 1, '300 MB of values are in one file');
	cmp_ok(peak_megabytes($flow), '<', 200, 'whose writer never held them all');
	$flow->drop;
};

subtest 'a row that is far larger than a file' => sub {
	my $source = $source_server->new_database('huge');
	$source->sql('CREATE TABLE t (id int PRIMARY KEY, v text)');
	my $lake = $disk->below('huge', format => 'csv', file_size => '32kB');
	my $flow = $lake->flow($source, $target)->add_table('public.t')->start->sync;
	my $before = peak_megabytes($flow);

	$source->sql(<<~'SQL');
		INSERT INTO t VALUES (1, 'before'),
			(2, (SELECT repeat(string_agg(md5(n::text), ''), 320) FROM generate_series(1, 4096) n)), (3, 'after')
		SQL
	$flow->sync;
	my @records = map { [ split /,/ ] } grep { /^\d/ } map { split /\n/, slurp_file($_) } paths($lake, 'delta/*');
	is( join(' ', map { md5_hex($_->[1]) } @records),
		$source->sql(q{SELECT string_agg(md5(v), ' ' ORDER BY id) FROM t}),
		'40 MB that do not compress arrive whole, between their neighbours');
	cmp_ok(peak_megabytes($flow) - $before, '<', 5.5 * 40, 'and are not copied to be stored');
	$flow->drop;
};

done_testing();
