# Random queries of the incremental kinds, over tables that local sessions and two flows change at
# once.  Every read, also inside a writing transaction, must find each derived table equal to its query.
use v5.36;
use Replication::Test;
use Replication::Test::Derived qw(derive install_checks random_query);
use Test::More;

my $QUERIES = 14;
my $COLUMNS = 'k int, x int, y numeric, t text';

my (undef, $server) = start_servers(target => "deadlock_timeout = '20ms'\njit = off");
my $seed = seed_random();

# churn() makes a few random changes to the tables, in every way that SQL has.
my $CHURN = <<~'SQL';
	CREATE FUNCTION pick(n int) RETURNS int RETURN floor(random() * n);
	CREATE FUNCTION small() RETURNS int RETURN nullif(pick(7), 6);
	CREATE FUNCTION churn(VARIADIC tables text[]) RETURNS void LANGUAGE plpgsql AS $$
	DECLARE
		fresh text := $v$small(), small(), trim_scale(small() * 0.75), chr(97 + small() / 2)$v$;
	BEGIN
		FOR step IN 0..pick(3) LOOP
		BEGIN
			EXECUTE format((ARRAY[
				'INSERT INTO %1$s SELECT pick(24), %3$s FROM generate_series(0, pick(4)) ON CONFLICT DO NOTHING',
				'INSERT INTO %1$s SELECT pick(24), %3$s FROM generate_series(0, pick(4)) ON CONFLICT DO NOTHING',
				'UPDATE %1$s SET (k, x, y, t) = ROW(%3$s) WHERE id = %4$s',
				'UPDATE %1$s SET x = small() WHERE k = %5$s',
				'UPDATE %1$s SET k = small(), id = 23 - id WHERE id = %4$s',
				'DELETE FROM %1$s WHERE id = %4$s OR k = %5$s AND x > 3',
				'WITH gone AS (DELETE FROM %1$s WHERE id = %4$s RETURNING *) INSERT INTO %2$s TABLE gone ON CONFLICT DO NOTHING',
				'MERGE INTO %1$s m USING (VALUES (%4$s), (%4$s + 1)) s (id) ON m.id = s.id WHEN MATCHED AND m.x > 3 THEN DELETE'
					' WHEN MATCHED THEN UPDATE SET y = small() WHEN NOT MATCHED THEN INSERT VALUES (s.id, %3$s)'])[1 + pick(8)],
				tables[1 + pick(cardinality(tables))], tables[1 + pick(cardinality(tables))], fresh, pick(23), pick(6));
			IF pick(8) = 0 THEN RAISE unique_violation; END IF;
		EXCEPTION WHEN unique_violation OR foreign_key_violation THEN NULL;
		END;
		END LOOP;
	END $$;
	SQL

sub feed ($target, $name, $capture)
{
	my $flow = new_flow($name, target => $target, capture => $capture);
	$flow->source->sql("CREATE TABLE $name (id int PRIMARY KEY, $COLUMNS); $CHURN");
	return $flow->add_schema('public')->start->sync;
}

sub churn_script ($isolation, $tables, $then = '')
{
	return <<~"SQL";
		\\set seed random(0, 1000000)
		BEGIN ISOLATION LEVEL $isolation;
		SELECT setseed(:seed / 1000000.0), churn($tables);
		$then
		COMMIT;
		SQL
}

sub play_round ($round)
{
	my $target = install_checks($server->new_database('random'));
	my @flows = (feed($target, 'f', 'log'), feed($target, 'g', 'trigger'));
	$target->sql(<<~"SQL");
		CREATE TABLE a (id int PRIMARY KEY, $COLUMNS);
		CREATE TABLE b (id int PRIMARY KEY, $COLUMNS) PARTITION BY RANGE (id);
		CREATE TABLE b1 PARTITION OF b FOR VALUES FROM (0) TO (12);
		CREATE TABLE b2 (t text, y numeric, x int, k int, id int NOT NULL);
		ALTER TABLE b ATTACH PARTITION b2 DEFAULT;
		CREATE TABLE c (id int REFERENCES a ON DELETE CASCADE ON UPDATE SET NULL, $COLUMNS);
		$CHURN
		SELECT setseed($seed / 1e6), churn('a', 'b', 'c') FROM generate_series(1, 20);
		SQL

	my @tables = qw(a b c f g);
	my $definitions = '';
	for my $number (1 .. $QUERIES)
	{
		my $is_input = $number <= 2;
		$definitions .= derive("d$number", random_query($is_input ? 1 : 2, @tables));
		push @tables, "d$number" if $is_input;
	}
	$target->sql($definitions);

	my $local = q{'a', 'b', 'c'};
	my @options = ('--max-tries', 0, '--random-seed', $seed + $round);
	my @writers = (
		$target->start_writers(churn_script('READ COMMITTED', $local, 'SELECT verify();'), @options),
		$target->start_writers(churn_script('READ COMMITTED', $local), @options),
		$target->start_writers(churn_script('REPEATABLE READ', $local), @options),
		$target->start_writers(churn_script('SERIALIZABLE', $local, 'SELECT verify();'), @options),
		map { $_->source->start_writers(churn_script('READ COMMITTED', literal($_->name)), @options, '--rate', 50) } @flows);

	my $wrong = '';
	wait_until(
		'enough changes',
		sub {
			$wrong = $target->sql('SELECT wrong()');
			return $wrong || $target->sql('SELECT max(increments) > 120 FROM replication.derived_tables') eq 't';
		});
	$_->stop for @writers;
	is($wrong, '', "round $round: each table equals its query while its inputs change");
	$_->sync for @flows;
	is($target->sql('SELECT wrong()'), '', "round $round: and afterwards");
	is($target->sql('SELECT sum(recomputes) < sum(increments) / 3 FROM replication.derived_tables'),
		't', "round $round: mostly without recomputing");
	$_->drop for @flows;
	return;
}

my ($deadline, $round) = (time + ($ENV{REPLICATION_SOAK} // 0), 0);
do { play_round(++$round) } while time < $deadline;

done_testing();
