# Keys are sorted as their indexes sort them, also where their bytes suggest another order.
use v5.36;
use Replication::Test;
use Test::More;

start_servers();
my $flow = new_flow('sorted');
my ($source, $target) = ($flow->source, $flow->target);
my $COLLATION = $target->sql(q{SELECT coalesce(max(collname), 'C') FROM pg_collation WHERE collname = 'en-x-icu'});

# Each column's type, and its value in row n.
my %COLUMNS = (
	client => [ 'text', q{'client ' || n % 3} ],
	digits => [ qq{varchar COLLATE "$COLLATION"}, q{'document/2020/' || lpad((n * 719 % 5003)::text, n % 3 + 4, '0')} ],
	cased => [ qq{text COLLATE "$COLLATION"}, q{nullif(translate(left(md5(n::text), n % 5), 'ace', 'AC_'), 'b')} ],
	padded => [ 'bpchar', q{n % 40 || (ARRAY['', ' ', '  ', E'\t'])[1 + n / 40 % 4]} ],
	zeros => [ 'bytea', q{decode(repeat('00', n % 19) || repeat('ff', n % 11), 'hex')} ],
	long => [ 'text', q{CASE WHEN n % 9 > 0 THEN repeat('x', 100 + n % 4 * n % 7 * 500) || n % 50 END} ],
	ends => [ 'timestamp', q{(ARRAY['-infinity', 'infinity', NULL, '2020-01-01']::timestamp[])[1 + n % 4]} ],
	price => [ 'numeric', 'round(n % 30, n % 4)' ],
	small => [ 'smallint', 'nullif(n % 5, 0) - 2' ]);
my @names = sort keys %COLUMNS;
my @indexes = map { ($_, "$_ DESC", "small NULLS FIRST, $_ DESC NULLS LAST", "$_, client, id") } @names;
my $TABLE = 'CREATE TABLE t (id int, round int, '
  . join(', ', map { "$_ $COLUMNS{$_}[0]" } @names)
  . ', PRIMARY KEY (client, digits, padded, id));';

sub inserts ($first, $last)
{
	my $values = join ', ', map { $COLUMNS{$_}[1] } @names;
	return "INSERT INTO t SELECT n, 0, $values FROM generate_series($first, $last) n ORDER BY md5(n::text);";
}

# PostgreSQL itself puts 'a ' into a posting list of 'a', and amcheck then misses it.
sub create_index ($columns)
{
	return "CREATE INDEX ON t ($columns) WITH (deduplicate_items = " . ($columns =~ /padded/ ? 'off' : 'on') . ');';
}

$source->sql($TABLE . inserts(1, 1500));
$target->sql("CREATE EXTENSION amcheck; $TABLE" . join '', map { create_index($_) } @indexes);
$flow->add_schema('public')->start->converges('a load into the indexes');

for my $count (2, 15, 70, 1000)
{
	$source->sql('BEGIN;' . inserts(2000 * $count, 2001 * $count - 1) . <<~"SQL");
		UPDATE t SET round = round + 1, small = -small WHERE id <= $count;
		DELETE FROM t WHERE id <= $count AND id % 7 = 0;
		COMMIT;
		SQL
	$flow->converges("changes to $count rows");
}
is($target->sql(<<~'SQL'), @indexes + 1, 'every index is sound');
	SELECT count(bt_index_parent_check(indexrelid, heapallindexed => true)) FROM pg_index WHERE indrelid = 't'::regclass
	SQL
is($target->sql(q{SELECT message FROM replication.events WHERE message ~ 'does not fit'}), '', 'and no row was missed');
$flow->finish;
done_testing();
