# SAP's dictionary: browsing, and the types of transparent tables.
use v5.36;
use Replication::Test;
use Replication::Test::Sap qw(create_sap_schema);
use Test::More;

start_servers();

my $typed = <<~'SQL';
	SELECT mandt, belnr, CASE datbi WHEN '00000000' THEN '-infinity' ELSE datbi::date END,
		nullif(nullif(trim(budat), ''), '00000000')::date, nullif(trim(cputm), '')::time, monat,
		wrbtr::numeric(13, 2), menge::numeric(13, 3), note FROM sap.bkpf
	SQL
my $rows = <<~'SQL';
	INSERT INTO sap.bkpf VALUES ('800', '1', '99991231', '20240229', '235959', '02', 12.5, '-1.250', 'a'),
		('800', '1', '00000000', '00000000', '000000', '00', 0, '0', NULL),
		('800', '2', '00010101', ' ', '', NULL, NULL, NULL, NULL)
	SQL

sub types_of ($flow)
{
	return $flow->target->sql(<<~'SQL');
		SELECT string_agg(format_type(atttypid, atttypmod), ', ' ORDER BY attname) FROM pg_attribute
		WHERE attrelid = 'sap.bkpf'::regclass AND attname IN ('budat', 'cputm', 'menge', 'monat', 'note', 'wrbtr')
		SQL
}
my $types = 'date, time without time zone, numeric(13,3), character varying(2), text, numeric(13,2)';

for my $capture (captures())
{
	my $flow = new_flow('types', capture => $capture, sap_dictionary => 'true');
	my $source = $flow->source;
	create_sap_schema($source);
	$source->sql("$rows; CREATE TABLE sap.notes (id int PRIMARY KEY, day text); INSERT INTO sap.notes VALUES (1, '20240101')");
	$flow->add_table('sap.bkpf', filter => q{datbi <> '2000-01-01' AND mandt = '800'});
	$flow->add_table('sap.notes', projection => 'id, replication.sap_date(day) AS day')->start;

	my @pairs = ([ "$typed WHERE datbi <> '20000101'", 'TABLE sap.bkpf' ], [ 'SELECT id, day::date FROM sap.notes', 'TABLE sap.notes' ]);
	$flow->converges('the load', @pairs);
	$flow->is(types_of($flow), $types, 'columns have the types of the dictionary');
	$source->sql(<<~'SQL');
		INSERT INTO sap.bkpf VALUES ('800', '3', '20300101', '19991231', '240000', '12', -0.01, '5', 'new'),
			('800', '4', '20000101', '19991231', '120000', '12', 1, '5', 'filtered');
		UPDATE sap.bkpf SET budat = '20250101', wrbtr = 7 WHERE datbi = '00000000';
		UPDATE sap.bkpf SET datbi = '20260101', budat = '00000000' WHERE datbi = '99991231';
		DELETE FROM sap.bkpf WHERE belnr = '2';
		INSERT INTO sap.notes VALUES (2, '20240202');
		SQL
	$flow->converges('inserts, updates and deletes', @pairs);
	$flow->is($flow->result('verify'), "sap.bkpf|3|0|0|0\nsap.notes|2|0|0|0", 'verify agrees');

	for my $bad ([ budat => '20230229', '20230228' ], [ budat => '240101', '20240101' ], [ wrbtr => '1.005', '1' ])
	{
		my ($column, $value, $mended) = @$bad;
		$source->sql("UPDATE sap.bkpf SET $column = '$value' WHERE belnr = '3'");
		$flow->fails_with(qr/'\Q$value\E'.*sap\.bkpf.*\(800, 3, 2030-01-01\)/, "$value is not guessed at or rounded");
		$source->sql("UPDATE sap.bkpf SET $column = '$mended' WHERE belnr = '3'");
		$flow->resume->converges('and the flow goes on once it is mended', @pairs);
	}
	$flow->call('alter_flow', on_invalid_value => 'convert')->sync;
	$source->sql(q{UPDATE sap.bkpf SET budat = '99999999' WHERE belnr = '3'});
	$flow->is($flow->sync->target->sql(q{SELECT budat IS NULL FROM sap.bkpf WHERE belnr = '3'}), 't', 'unless asked to convert');
	$flow->refuses('alter_flow', { sap_dictionary => 'false' }, qr/cannot turn off sap_dictionary/, 'it cannot be turned off');
	$flow->finish;
}

my $flow = new_flow('later');
my $target = $flow->target;
create_sap_schema($flow->source);
$flow->source->sql($rows);

sub browse ($arguments)
{
	return $target->sql(qq{SELECT source_table, kind, key FROM replication.browse($arguments) WHERE source_table ^@ 'sap.'});
}
my $listing = <<~'TEXT' =~ s/\n\z//r;
	sap.atab|table pool|tabname, varkey
	sap.bkpf|transparent table|mandt, belnr, datbi
	sap.bseg|cluster table|mandt, belnr, buzei
	sap.bset|cluster table|mandt, belnr, buzei
	sap.dd02l|table|tabname, as4local
	sap.dd03l|table|tabname, fieldname, as4local
	sap.rfblg|table cluster|mandt, belnr, pageno
	sap.t001a|pooled table|land1, kurz
	sap.t002b|pooled table|spras
	TEXT
is(browse(q{'later', sap_dictionary => true}), $listing, 'browse lists logical tables with their class');
unlike(browse(q{'later'}), qr/bseg/, 'but not unasked');
$flow->refuses('add_table', { source_table => 'sap.bseg' }, qr/does not exist/, 'nor does a flow know them');

$flow->add_table('sap.bkpf')->start->sync->call('alter_flow', sap_dictionary => 'true');
$flow->converges('the dictionary is turned on in a running flow',
	[ $typed, 'SELECT mandt, belnr, datbi, budat, cputm, monat, wrbtr, menge, note FROM sap.bkpf' ]);
is(types_of($flow), $types, 'and the columns follow');
is(browse(q{'later'}), $listing, 'browse goes by the flows on the server');
unlike(browse(q{'later', false}), qr/bseg/, 'unless told otherwise');
$flow->finish;

is($target->sql(q{SELECT replication.sap_date(d) FROM unnest('{20240229, 00000000, "  ", 00010101, 99991231}'::text[]) d}),
	"2024-02-29\n\n\n0001-01-01\n9999-12-31", 'sap_date');
is($target->sql(q{SELECT replication.sap_time(t) FROM unnest('{000000, "", 235959, 240000}'::text[]) t}),
	"00:00:00\n\n23:59:59\n24:00:00", 'sap_time');
like($target->error("SELECT replication.sap_$_"), qr/22007: .* is not a valid/, "sap_$_ is refused")
  for q{date('19000229')}, q{date('00001231')}, q{date('20241301')}, q{date('today')}, q{time('240001')}, q{time('126000')};

done_testing();
