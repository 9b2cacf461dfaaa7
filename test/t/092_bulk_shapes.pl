# Shortcuts for large amounts of changes and for large values leave the rows as the source has them.
use v5.36;
use Replication::Test;
use Test::More;

start_servers();

{
	my $flow = new_flow('hot', capture => 'trigger');
	$flow->source->sql(<<~'SQL');
		CREATE TABLE counter (id int PRIMARY KEY, n numeric, note text); CREATE TABLE twins (n int);
		INSERT INTO counter SELECT id, 0, '' FROM generate_series(0, 49) id;
		INSERT INTO twins SELECT n % 3 FROM generate_series(1, 6) n;
		SQL
	$flow->add_schema('public')->start->sync->pause;

	# Versions keep or change their size, come back, and differ only in their scale.
	$flow->source->sql(<<~'SQL');
		SET synchronous_commit = off;
		DO $$ BEGIN FOR i IN 1..6000 LOOP
			UPDATE counter SET n = round(i % 7, i % 3), note = repeat('x', i / 100 % 20) WHERE id = i % 50;
			UPDATE twins SET n = (n + 1) % 3 WHERE ctid = (SELECT min(ctid) FROM twins WHERE n = i % 3);
			INSERT INTO counter VALUES (100 + i, i);
			DELETE FROM counter WHERE id = 98 + i AND id % 5 <> 0;
			COMMIT;
		END LOOP; END $$
		SQL
	$flow->resume->converges('rows that change thousands of times in one window');
	$flow->is($flow->status(q{count(*) FILTER (WHERE event IN ('mismatch', 'reconciled'))}, 'events'),
		0, 'need no healing');
	$flow->finish;
}

my $flow = new_flow('large');
my $best = $flow->target->sql(<<~'SQL');
	SELECT CASE WHEN 'lz4' = ANY (enumvals) THEN 'lz4' ELSE 'pglz' END FROM pg_settings WHERE name = 'default_toast_compression'
	SQL
$flow->source->sql(<<~'SQL');
	CREATE TABLE paper (id text PRIMARY KEY, title text, body text COLLATE "POSIX");
	CREATE INDEX ON paper (title);
	INSERT INTO paper VALUES (repeat('a', 9000), repeat('b', 9000), repeat('c', 9000));
	SQL
$flow->add_schema('public')->start->converges('large values are loaded');
$flow->source->sql(q{INSERT INTO paper SELECT id || 'x', title, body FROM paper});
$flow->converges('and streamed');
$flow->is(
	$flow->target->sql(
		'SELECT DISTINCT pg_column_compression(id), pg_column_compression(title), pg_column_compression(body) FROM paper'
	),
	"pglz|pglz|$best",
	'with LZ4 where no index holds them, if the server has it');
$flow->finish;
done_testing();
