# Index entries that are merged into B-tree pages in bulk leave sound indexes: beside readers and
# VACUUM, after crash recovery, and on a standby that checks each WAL record, all with checksums.
use v5.36;
use Replication::Test;
use Test::More;

my (undef, $server) = start_servers(target => "wal_consistency_checking = 'btree'\nwal_keep_size = '4GB'");
$server->enable_checksums;
$server->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($server, 'base', has_streaming => 1);
$standby->start;

my $TABLES = <<~'SQL';
	CREATE TABLE item (id int PRIMARY KEY, code text, kind smallint, amount bigint, token uuid, price numeric, round int);
	CREATE TABLE stock (site text, id bigint, round int, PRIMARY KEY (site, id));
	SQL

my $INDEXES = <<~'SQL';
	CREATE UNIQUE INDEX item_code ON item (code);
	CREATE INDEX ON item (kind);
	CREATE INDEX ON item (amount DESC NULLS LAST);
	CREATE INDEX ON item (token) INCLUDE (kind);
	CREATE INDEX ON item (price);
	CREATE INDEX ON item (kind NULLS FIRST, upper(code) DESC) WHERE id % 2 = 0;
	CREATE INDEX ON item (round) WITH (deduplicate_items = off);
	CREATE INDEX ON stock (round);
	SQL

sub inserts ($first, $last, $step)
{
	return <<~"SQL";
		INSERT INTO item SELECT n, CASE WHEN n % 50 <> 0 THEN md5(n::text) END, nullif(n % 7, 0) - 3,
			CASE n % 40 WHEN 0 THEN NULL WHEN 1 THEN 9223372036854775807 WHEN 2 THEN -9223372036854775808
				ELSE hashint4(n) % 900 END,
			md5((n / 3)::text)::uuid, round(n % 100, n % 3), 0
		FROM generate_series($first, $last, $step) n;
		INSERT INTO stock SELECT 'site ' || n % 5, n, 0 FROM generate_series($first, $last, $step) n;
		SQL
}

# Keys between the old ones and after them, new versions, and keys that come back.
sub changes ($round)
{
	return <<~"SQL";
		BEGIN;
		@{[ inserts($round, 20_000, 8), inserts(20_000 + 1000 * $round, 20_999 + 1000 * $round, 1) ]}
		UPDATE item SET round = $round WHERE id < 3000 OR id % 11 = $round;
		UPDATE stock SET round = $round WHERE id % 3 <> 0;
		DELETE FROM item WHERE id % 13 = $round;
		WITH gone AS (DELETE FROM item WHERE id % 29 = $round RETURNING *) INSERT INTO item TABLE gone;
		COMMIT;
		SQL
}

sub is_sound ($database, $check, $name)
{
	return is($database->sql(<<~"SQL"), "10\n0", $name);
		SELECT count($check) FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'i';
		SELECT count(*) FROM (SELECT verify_heapam('item') UNION ALL SELECT verify_heapam('stock')) faults;
		SQL
}

my $FULL_CHECK = 'bt_index_parent_check(oid, heapallindexed => true, rootdescend => true)';
my $flow = new_flow('bulk');
my ($source, $target) = ($flow->source, $flow->target);
$source->sql($TABLES . inserts(0, 20_000, 8));
$target->sql("CREATE EXTENSION amcheck; $TABLES $INDEXES");
$flow->add_schema('public')->start->converges('a load into empty indexes');
is_sound($target, $FULL_CHECK, 'the indexes are sound after the load');

# A reader divides by zero if an index and the table disagree.
my $readers = $target->start_writers(<<~'SQL', qw(--rate 40));
	SET enable_bitmapscan = off;
	SET enable_seqscan = off;
	BEGIN ISOLATION LEVEL REPEATABLE READ;
	SELECT count(*) AS by_kind FROM (SELECT FROM item ORDER BY kind DESC) i \gset
	SELECT count(*) AS by_id FROM (SELECT FROM item ORDER BY id) i \gset
	SET LOCAL enable_seqscan = on;
	SET LOCAL enable_indexscan = off;
	SELECT 1 / (count(*) = :by_kind AND count(*) = :by_id)::int FROM item;
	COMMIT;
	SQL
my $vacuum = $target->start_writers('VACUUM (INDEX_CLEANUP on) item, stock;', qw(--rate 10));
for my $round (1 .. 4)
{
	$source->sql(changes($round));
	$flow->converges("round $round beside readers and VACUUM");
}
$_->stop for $readers, $vacuum;
is_sound($target, $FULL_CHECK, 'the indexes are sound after that');

# Pages are first changed after a checkpoint, and then changed again.
$target->sql('CHECKPOINT');
for my $round (5 .. 6)
{
	$source->sql(changes($round));
	$flow->sync;
}
$target->sql('CREATE TABLE flushed (); DROP TABLE flushed');
$server->crash_and_restart;
is_sound($target, $FULL_CHECK, 'the indexes are sound after crash recovery');
$flow->converges('and the rows are there');

$server->wait_for_catchup($standby, 'replay', $server->lsn('flush'));
my $copy = Replication::Test::Database->new($standby, $target->name);
is_sound($copy, 'bt_index_check(oid, heapallindexed => true)', 'the indexes are sound on a standby');
is_deeply([ $copy->checksums('TABLE item') ], [ $source->checksums('TABLE item') ], 'which has the same rows');
$standby->stop;
$flow->finish;

# Each of these comes among many other entries, so it meets the merge.
my %duplicates = (
	'a code that the table has' => q{INSERT INTO item (id, code) VALUES (-1, md5('77'))},
	'a code that comes twice' => q{INSERT INTO item (id, code) VALUES (-1, 'twice'), (-2, 'twice')},
	'an update to a code in use' => q{UPDATE item SET code = md5('77') WHERE id = 78},
	'the code of a row that is updated too' =>
	  q{UPDATE item SET round = 1; INSERT INTO item (id, code) VALUES (-1, md5('77'))});
for my $case (sort keys %duplicates)
{
	$flow = new_flow('duplicate');
	$flow->source->sql($TABLES . inserts(1, 500, 1));
	$flow->target->sql($TABLES . $INDEXES);
	$flow->add_table('public.item')->start->sync;
	$flow->source->sql('BEGIN;' . inserts(501, 600, 1) . "$duplicates{$case}; COMMIT");
	$flow->fails_with(qr/duplicate key.*item_code/s, "$case stops the flow");
	$flow->finish;
}
done_testing();
