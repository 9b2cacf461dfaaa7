# Target tables that the user made, and the rows that they already hold.
use v5.36;
use Replication::Test;
use Test::More;

start_servers();

sub flow_into ($name, $capture, $target_sql)
{
	my $flow = new_flow($name, capture => $capture);
	$flow->source->sql(<<~'SQL');
		CREATE TABLE part (id int PRIMARY KEY, name text, grams numeric);
		INSERT INTO part VALUES (1, 'bolt', 5), (2, 'nut', 2), (3, 'washer', 1);
		SQL
	$flow->target->sql($target_sql);
	return $flow;
}

sub other_layout ($capture)
{
	my $flow = flow_into('layout', $capture, <<~'SQL');
		CREATE SCHEMA stock;
		CREATE TABLE stock."Item" (shelf text NOT NULL DEFAULT 'new', gone int, grams numeric, name text UNIQUE, id bigint PRIMARY KEY,
			label text GENERATED ALWAYS AS (upper(name)) STORED);
		ALTER TABLE stock."Item" DROP gone;
		SQL
	my @pair = ('SELECT id, name, grams, upper(name) FROM part', 'SELECT id, name, grams, label FROM stock."Item"');
	$flow->add_table('public.part', target_table => 'stock."Item"')->start->converges('columns match by name', \@pair);

	$flow->target->sql(q{UPDATE stock."Item" SET shelf = 'mine' WHERE id < 3});
	$flow->source->sql(<<~'SQL');
		BEGIN;
		UPDATE part SET name = CASE name WHEN 'bolt' THEN 'nut' ELSE 'bolt' END WHERE id < 3;
		UPDATE part SET id = 20 WHERE id = 2;
		INSERT INTO part VALUES (4, 'pin', 1);
		COMMIT;
		SQL
	$flow->converges('values under a unique constraint are swapped', \@pair);

	$flow->is(
		$flow->target->sql(q{SELECT string_agg(id || shelf, ' ' ORDER BY id) FROM stock."Item"}),
		'1mine 3new 4new 20mine',
		'a column of the target alone keeps its values and default');
	return $flow->finish;
}

# The last run has so little memory that the changes take many batches.
sub moving_keys ($capture, $key, $memory = undef)
{
	my $flow = flow_into('moving', $capture, 'CREATE TABLE part (id int PRIMARY KEY, name text, grams numeric, was int)');
	$flow->target->server->configure('replication.window_memory' => $memory);
	$flow->source->sql(<<~"SQL");
		TRUNCATE part;
		ALTER TABLE part DROP CONSTRAINT part_pkey, ADD PRIMARY KEY (id) $key;
		INSERT INTO part SELECT n, repeat('x', 300), n FROM generate_series(1, 400) n;
		SQL
	$flow->add_table('public.part')->start->sync->pause->target->sql('UPDATE part SET was = id');
	$flow->source->sql(<<~'SQL');
		UPDATE part SET id = -id;
		UPDATE part SET name = 'changed on the way' WHERE id % 3 = 0;
		UPDATE part SET id = 1 - id;
		DELETE FROM part WHERE id = 10;
		INSERT INTO part VALUES (1, 'new', NULL), (10, 'new', NULL);
		UPDATE part SET id = 0 WHERE id = 5;
		UPDATE part SET id = 5 WHERE id = 0;
		SQL
	$flow->resume->converges(q{keys that take each other's place keep the target's columns},
		[ 'SELECT *, grams::int FROM part', 'TABLE part' ]);
	$flow->is(scalar $flow->status(q{count(*) FILTER (WHERE event IN ('mismatch', 'reconcile'))}, 'events'), 0, 'without a second look');
	return $flow->finish;
}

sub keys_and_triggers ($capture)
{
	my $flow = flow_into('bound', $capture, <<~'SQL');
		CREATE TABLE part (id int PRIMARY KEY, name text, grams numeric);
		CREATE TABLE usage (part int REFERENCES part ON DELETE CASCADE);
		CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.name := 'spoilt'; RETURN NEW; END $$;
		CREATE TRIGGER spoil BEFORE INSERT OR UPDATE ON part FOR EACH ROW EXECUTE FUNCTION spoil();
		SQL
	$flow->add_table('public.part')->start->converges('ordinary triggers do not fire in the load');
	$flow->target->sql('INSERT INTO usage VALUES (1)');
	$flow->source->sql(q{BEGIN; DELETE FROM part WHERE id = 1; INSERT INTO part VALUES (1, 'rivet', 3); COMMIT});
	$flow->converges('nor in the stream');
	$flow->is($flow->target->sql('TABLE usage'), 1, 'foreign keys do not cascade');
	return $flow->finish;
}

# Such functions, like those of trigger capture, keep state from one call to the next.
sub definer_triggers ($capture)
{
	my $flow = flow_into('audited', $capture, <<~'SQL');
		CREATE TABLE part (id int PRIMARY KEY, name text, grams numeric);
		CREATE TABLE audit (moment text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public
			AS $$ BEGIN INSERT INTO audit VALUES (TG_WHEN); RETURN NEW; END $$;
		CREATE TRIGGER early BEFORE INSERT OR UPDATE ON part FOR EACH ROW EXECUTE FUNCTION note();
		CREATE TRIGGER late AFTER INSERT OR UPDATE ON part FOR EACH ROW EXECUTE FUNCTION note();
		ALTER TABLE part ENABLE REPLICA TRIGGER early, ENABLE ALWAYS TRIGGER late;
		SQL
	$flow->add_table('public.part')->start->sync;
	$flow->source->sql(<<~'SQL');
		BEGIN;
		UPDATE part SET id = id * id, name = repeat(name, 300 * id);
		INSERT INTO part SELECT n, repeat('pin', n) FROM generate_series(101, 200) n;
		COMMIT;
		SQL
	$flow->converges('SECURITY DEFINER triggers fire for many rows');
	$flow->is($flow->target->sql('SELECT moment, count(*) FROM audit GROUP BY 1 ORDER BY 1'),
		"AFTER|106\nBEFORE|106", 'once for each');

	$flow->target->sql(<<~'SQL');
		CREATE CONSTRAINT TRIGGER last AFTER DELETE ON part INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
		ALTER TABLE part ENABLE ALWAYS TRIGGER last;
		SQL
	$flow->source->sql('DELETE FROM part WHERE id = 101');
	$flow->fails_with(qr/trigger "last" of table "part" is deferred/, 'a deferred trigger is refused');
	$flow->target->sql('ALTER TABLE part ENABLE TRIGGER last');
	$flow->resume->converges('until the remedy is followed');
	return $flow->finish;
}

sub partitioned ($capture)
{
	my $flow = flow_into('split', $capture, <<~'SQL');
		CREATE TABLE part (id int PRIMARY KEY, name text, grams numeric) PARTITION BY RANGE (id);
		CREATE TABLE part_low PARTITION OF part FOR VALUES FROM (0) TO (3);
		CREATE TABLE part_high (grams numeric, name text, id int NOT NULL);
		ALTER TABLE part ATTACH PARTITION part_high DEFAULT;
		SQL
	$flow->add_table('public.part')->start->converges('the load is routed', [ 'TABLE part', 'TABLE part' ]);
	$flow->source->sql('UPDATE part SET id = 10 WHERE id = 1; UPDATE part SET id = 0 WHERE id = 3');
	$flow->converges('rows move between partitions', [ 'TABLE part', 'TABLE part' ]);
	return $flow->finish;
}

sub narrower_type ($capture)
{
	my $flow = flow_into('narrow', $capture, 'CREATE TABLE part (id int PRIMARY KEY, name text, grams numeric(5, 0))');
	$flow->add_table('public.part')->start->converges('values that fit arrive');
	$flow->source->sql('UPDATE part SET grams = 2.5 WHERE id = 2');
	$flow->fails_with(qr/\(id\)=\(2\)/, 'a value that would be rounded stops the flow');
	$flow->is($flow->target->sql('SELECT grams FROM part WHERE id = 2'), 2, 'the row is as it was');
	return $flow->finish;
}

sub existing_rows ($capture)
{
	my $table = 'CREATE TABLE part (id int PRIMARY KEY, name text, grams numeric);';
	my $rows = q{INSERT INTO part VALUES (2, 'stale', 0), (9, 'local', 9);};

	my $flow = flow_into('replaced', $capture, "$table $rows");
	$flow->refuses('add_table', { source_table => 'public.part' },
		qr/part.*on_existing_rows/s, 'rows are refused by default');
	$flow->refuses('add_schema', { source_schema => 'public' }, qr/part.*on_existing_rows/s, 'also by add_schema');
	$flow->add_table('public.part', on_existing_rows => 'replace')
	  ->start->converges('"replace" leaves the source\'s rows');
	$flow->finish;

	$flow = flow_into('kept', $capture, "$table $rows");
	$flow->add_schema('public', on_existing_rows => 'keep')->start;
	$flow->converges('"keep" leaves other keys alone', [ q{TABLE part UNION ALL SELECT 9, 'local', 9}, 'TABLE part' ]);
	$flow->finish;

	$flow = flow_into('late', $capture, $table)->add_table('public.part');
	$flow->target->sql($rows);
	$flow->refuses('start_flow', {}, qr/part/, 'rows that came after add_table are refused by start_flow');
	return $flow->finish;
}

for my $capture (captures())
{
	$_->($capture) for \&other_layout, \&keys_and_triggers, \&partitioned, \&narrower_type, \&existing_rows;
	definer_triggers($capture);
	moving_keys($capture, 'DEFERRABLE');
}
moving_keys('trigger', '', '64kB');
done_testing();
