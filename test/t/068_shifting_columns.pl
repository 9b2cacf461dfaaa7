# Each value of a backlog reaches its own column, though columns come, go and change their names.
use v5.36;
use List::Util qw(pairs);
use Replication::Test;
use Test::More;

start_servers();

# For each table its backlog, the columns to look at, and the rows that it inserts.  The first DDL
# brings all later ones into force, so what lies in between is read with a layout that has passed.
my @CASES = (
	replaced => [ q{INSERT INTO t VALUES (1, 'a', 'b'); ALTER TABLE t DROP a, ADD c text; INSERT INTO t VALUES (2, 'b', 'c')},
		'a, b, c', '(1,a,b,) (2,,b,c)' ],
	backfilled => [ <<~'SQL', 'a, b', '(1,new,b) (2,new,b)' ],
		ALTER TABLE t ADD c text; INSERT INTO t VALUES (1, 'old', 'b', 'new');
		ALTER TABLE t DROP a; ALTER TABLE t RENAME c TO a; INSERT INTO t VALUES (2, 'b', 'new')
		SQL
	passing => [ <<~'SQL', 'a, b, d', '(1,a,b,) (2,a,b,d) (3,a,b,d)' ],
		ALTER TABLE t ADD c text; INSERT INTO t VALUES (1, 'a', 'b', 'c'); ALTER TABLE t ADD d text;
		INSERT INTO t VALUES (2, 'a', 'b', 'c', 'd'); ALTER TABLE t DROP c; INSERT INTO t VALUES (3, 'a', 'b', 'd')
		SQL
	traded => [ <<~'SQL', 'a, b', '(1,b,a)' ],
		ALTER TABLE t ADD c text; INSERT INTO t VALUES (1, 'a', 'b');
		ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b
		SQL
	reused => [ <<~'SQL', 'x, b, a', '(1,a,b,)' ],
		ALTER TABLE t ADD c text; INSERT INTO t VALUES (1, 'a', 'b'); ALTER TABLE t RENAME a TO x; ALTER TABLE t ADD a text
		SQL
	after_a_drop => [ q{ALTER TABLE t DROP a; INSERT INTO t VALUES (1, 'b'); ALTER TABLE t RENAME b TO x}, 'x', '(1,b)' ],
	twice => [ <<~'SQL', 'y, b', '(1,a,b)' ],
		ALTER TABLE t RENAME a TO x; INSERT INTO t VALUES (1, 'a', 'b'); ALTER TABLE t RENAME x TO y
		SQL
	succeeded => [ q{ALTER TABLE t ADD c text; INSERT INTO t VALUES (1, 'a', 'b'); ALTER TABLE t DROP a; ALTER TABLE t RENAME b TO a},
		'a', '(1,b)' ],
	partitioned => [ <<~'SQL', 'x, a', '(1,a,b)' ],
		ALTER TABLE t ADD c text; INSERT INTO t VALUES (1, 'a', 'b'); ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a
		SQL
	generated => [ <<~'SQL', q{nullif(a, 'a'), x}, '(1,,b)' ],
		ALTER TABLE t ADD c text; INSERT INTO t (id, b) VALUES (1, 'b');
		ALTER TABLE t ALTER a DROP EXPRESSION; ALTER TABLE t RENAME b TO x
		SQL
	briefly_generated => [ <<~'SQL', q{nullif(c, 'c'), b}, '(1,,b)' ]);
		ALTER TABLE t ADD c text GENERATED ALWAYS AS ('c') STORED, ADD d text; INSERT INTO t (id, b, d) VALUES (1, 'b', 'd');
		ALTER TABLE t ALTER c DROP EXPRESSION; ALTER TABLE t RENAME d TO x
		SQL

my %DEFINITIONS = (
	generated => q{(id int, a text GENERATED ALWAYS AS ('a') STORED, b text)},
	partitioned => <<~'SQL');
	(id int, a text, b text) PARTITION BY LIST (id);
	CREATE TABLE leaf (b text, id int, a text); ALTER TABLE partitioned ATTACH PARTITION leaf DEFAULT
	SQL

sub rows ($flow, $query)
{
	return $flow->target->sql("SELECT string_agg(r::text, ' ' ORDER BY r::text) FROM ($query) r");
}

# The rows are deleted again, so that no reconcile can make up for them.
sub backlog ($capture, $name, $inserted, %options)
{
	my $flow = new_flow($name, capture => $capture);
	$flow->source->sql(join ';',
		map { "CREATE TABLE $_->[0] " . ($DEFINITIONS{ $_->key } // '(id int, a text, b text)') } pairs @CASES);
	$flow->add_table($_->key, %options) for pairs @CASES;
	$flow->start->sync->pause;
	$flow->source->sql(join ';', map { "$_->[1][0]; DELETE FROM t" =~ s/\bt\b/$_->[0]/gr } pairs @CASES);
	$flow->resume->sync;
	$flow->is(rows($flow, "SELECT id, $_->[1][1] FROM $_->[0] WHERE $inserted"), $_->value->[2], $_->key) for pairs @CASES;
	return $flow->finish;
}

# Its snapshot shows the writer a catalog that is out of date.
sub old_snapshot ($capture)
{
	my $flow = new_flow('isolated', capture => $capture, write_mode => 'append');
	$flow->source->sql('CREATE TABLE t (id int, a text, b text)');
	$flow->add_table('t')->start->sync->pause;
	my $writer = $flow->source->session('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$flow->source->sql('ALTER TABLE t DROP a, ADD c text');
	$writer->query_safe(q{INSERT INTO t VALUES (1, 'b', 'c'); DELETE FROM t; INSERT INTO t VALUES (2, 'b', 'c'); COMMIT});
	$flow->source->sql('DELETE FROM t');
	$flow->is(rows($flow->resume->sync, 'SELECT id, a, b, c, change_type FROM t'), '(2,,b,c,D) (2,,b,c,I)', 'an old snapshot');
	return $flow->finish;
}

sub unseen_table ()
{
	my $flow = new_flow('young', capture => 'trigger', load_type => 'delta_only');
	my $writer = $flow->source->session('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY, a text)');
	$flow->add_table('t')->start->sync;
	$writer->query_safe(q{INSERT INTO t VALUES (1, 'a'); COMMIT});
	$flow->converges('a snapshot may be older than the table');
	return $flow->finish;
}

sub unseen_column ()
{
	my $flow = new_flow('unseen', capture => 'trigger', write_mode => 'append');
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY)');
	$flow->add_table('t')->start->sync->pause;
	my $writer = $flow->source->session('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$flow->source->sql('ALTER TABLE t ADD a text, ADD b text');
	$writer->query_safe(q{INSERT INTO t VALUES (1, 'a', 'b'); COMMIT});
	$flow->source->sql('ALTER TABLE t DROP a');
	$flow->like($flow->resume->sync->events('reconcile'), qr/capture does not report in full/, 'lost versions are told of');
	$flow->is(rows($flow, 'SELECT id, b FROM t'), '(1,b)', 'and not guessed at');
	return $flow->finish;
}

for my $capture (captures())
{
	backlog($capture, appended => q{change_type = 'I'}, write_mode => 'append');
	backlog($capture, ignored => 'true', on_delete => 'ignore');
	old_snapshot($capture);
}
unseen_table();
unseen_column();
done_testing();
