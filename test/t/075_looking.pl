# browse, preview and export_flow.
use v5.36;
use Replication::Test;
use Test::More;

my (undef, $target_server) = start_servers();

my $SOURCE = <<~'SQL';
	CREATE TYPE mood AS ENUM ('fine');
	CREATE TABLE "Odd one" (id int PRIMARY KEY, price numeric, mood mood);
	INSERT INTO "Odd one" SELECT n, n * 1.5, 'fine' FROM generate_series(1, 50) n;
	CREATE TABLE plain (client int); INSERT INTO plain VALUES (1), (2);
	CREATE TABLE unwanted (n int); CREATE TABLE passing (n int); CREATE VIEW seen AS TABLE plain;
	ANALYZE;
	SQL
my $FUNCTION = q{CREATE FUNCTION twice(numeric) RETURNS numeric IMMUTABLE RETURN 2 * $1;};

sub test_browse ($flow)
{
	$flow->is(
		$flow->target->sql(q{SELECT source_table, kind, rows, bytes > 0, key FROM replication.browse('looking')}),
		<<~'ROWS' =~ s/\n\z//r, 'browse lists tables with size and key');
		public."Odd one"|table|50|t|id
		public.passing|table|0|f|
		public.plain|table|2|t|
		public.seen|view||f|
		public.unwanted|table|0|f|
		ROWS
	return;
}

sub test_preview ($flow)
{
	my $rows = $flow->call_text('preview', source_table => '"Odd one"', max_rows => 2);
	$flow->is(
		$flow->target->sql("SELECT r ->> 'id', r ->> 'double', r ->> 'mood', r ->> 'origin' FROM $rows r"),
		"41|123.0|fine|it's\n42|126.0|fine|it's",
		'preview shows shaped rows'
	);
	$flow->is($flow->target->sql(q{SELECT to_regnamespace('"Copy"')}) . $flow->leftovers, '', 'and creates nothing');
	return;
}

sub test_export ($flow)
{
	$flow->start->sync->source->sql('DROP TABLE passing');
	$flow->sync->call('remove_table', source_table => 'unwanted');

	my $export = 'SELECT ' . $flow->call_text('export_flow');
	my $sql = $flow->target->sql($export);
	unlike($sql, qr/hush/, 'the export holds no password');

	my $copy = new_flow('looking', source => $flow->source)->drop;
	$copy->target->sql("$FUNCTION $sql");
	$copy->is($copy->target->sql($export), $sql, 'and defines the same flow in another database');
	$copy->start->converges(
		'which runs',
		[ 'VALUES (1)', 'SELECT client FROM "Copy".plain' ],
		[
			'SELECT id, 2 * price FROM "Odd one" WHERE id > 40',
			'SELECT id, double FROM "Copy".odd WHERE valid_to IS NULL'
		]
	);
	$copy->is($copy->status('count(*)', 'table_status'), 2, 'with the same tables');
	return $copy->drop;
}

sub test_renamed_partition_column ()
{
	my $flow = new_flow('parted');
	my $same = [ ('TABLE t') x 2 ];
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY, day int); INSERT INTO t VALUES (1, 1)');
	$flow->add_table('t', partition_by => 'RANGE (day, 10)')->start->sync;
	$flow->source->sql('ALTER TABLE t RENAME day TO "The day"; INSERT INTO t VALUES (2, 15)');
	$flow->converges('a partition column is renamed', $same);

	my $copy = new_flow('parted', source => $flow->source)->drop;
	$copy->is($copy->target->error($flow->result('export_flow')), '', 'the export has its new name');
	$copy->start->converges('and runs', $same);
	$copy->is($copy->target->sql(q{SELECT count(*) FROM pg_partition_tree('t') WHERE isleaf}), 2, 'with the same step');
	$copy->drop;

	$flow->pause->resume->sync->is($flow->events('loaded') =~ tr/\n//, 0, 'the target stays');
	$flow->target->sql('DROP TABLE t');
	$flow->converges('or is created anew', $same);
	return $flow->finish;
}

sub test_vanished_exclusions ($capture)
{
	my $flow = new_flow('faded', capture => $capture);
	$flow->source->sql(<<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, gone int, "Pin" int); INSERT INTO t VALUES (1, 2, 3);
		CREATE TABLE "Passing" (n int); CREATE TABLE vault (n int);
		SQL
	$flow->add_schema('public', exclude_tables => [qw(Passing vault)]);
	$flow->add_table('t', exclude_columns => [qw(gone Pin)])->start->sync;
	$flow->source->sql('DROP TABLE "Passing"; ALTER TABLE vault RENAME TO safe; ALTER TABLE t DROP gone');
	my (undef, $sql, $notices) = $flow->sync->target->attempt('SELECT ' . $flow->call_text('export_flow'));
	$flow->like($notices, qr/public.t.gone no longer exists/, 'the export tells which exclusions it leaves out');

	my $copy = new_flow('faded', source => $flow->source)->drop;
	$copy->target->sql($sql);
	$copy->start->converges('and keeps those of columns that exist', [ 'SELECT id FROM t', 'TABLE t' ]);
	$copy->is($copy->status('source_table', 'table_status'), 'public.t', 'and of tables');
	$copy->drop;

	$flow->pause->source->sql('ALTER TABLE safe RENAME TO chest; ALTER TABLE t RENAME "Pin" TO code');
	$flow->like($flow->result('export_flow'), qr/Pin.*safe/s, 'also of those whose rename is not followed yet');
	$flow->target->sql(q{ALTER SERVER faded OPTIONS (SET dbname 'none')});
	$flow->like($flow->result('export_flow'), qr/gone/, 'without the source it keeps them all');
	return $flow->call('drop_flow', force => 'true');
}

for my $capture (captures())
{
	test_vanished_exclusions($capture);
	my $flow = new_flow(
		'looking',
		capture => $capture,
		password => 'hush',
		target_schema => '"Copy"',
		origin => q{it's},
		load_workers => 2
	);
	$flow->source->sql($SOURCE);
	$flow->target->sql($FUNCTION);
	test_browse($flow);
	$flow->add_schema('public', filter => 'client = 1')->add_table('passing');
	$flow->add_table(
		'"Odd one"',
		target_table => 'odd',
		projection => 'id, twice(price) AS double, mood',
		filter => q{id > 40 AND mood::text <> '\'},
		key => ['id'],
		write_mode => 'history'
	);
	test_preview($flow);
	test_export($flow);
	$flow->finish;
}
test_renamed_partition_column();
done_testing();
