# A target equals SELECT projection FROM source WHERE filter, or the flow says why it cannot.
use v5.36;
use List::Util qw(pairs);
use Replication::Test;
use Test::More;

my ($source_server, $target_server) = start_servers();

my $DOCUMENTS = <<~'SQL';
	CREATE TABLE doc (id int PRIMARY KEY, rank int, title text, body text) %s;
	%s
	ALTER TABLE doc ALTER body SET STORAGE EXTERNAL;
	INSERT INTO doc SELECT n, nullif(n %% 4, 3) * 10, 'title ' || n, repeat('body ' || n, 900) FROM generate_series(1, 20) n;
	SQL
my %TABLES = (
	plain => sprintf($DOCUMENTS, '', ''),
	partitioned => sprintf($DOCUMENTS,
		'PARTITION BY RANGE (id)',
		'CREATE TABLE doc_low PARTITION OF doc FOR VALUES FROM (0) TO (8); CREATE TABLE doc_high PARTITION OF doc DEFAULT;'
	));

my @SHAPES = (
	{ filter => 'id > 10' },
	{ filter => 'rank >= 10' },
	{ filter => q{body LIKE 'body 1%' AND rank IS NOT NULL}, projection => 'id, title' },
	{ projection => 'id, title || md5(body) AS mixed, length(body) + rank AS size' },
	{ projection => 'id * 2 AS doubled, body', key => ['doubled'], filter => 'rank <> 0' },
	{ projection => 'title, rank, body', key => ['title'] });

# None of these but the last writes "body".
my @CHANGES = (
	'rows enter' => 'UPDATE doc SET id = 101 WHERE id = 1; UPDATE doc SET rank = 15 WHERE id IN (3, 4, 11, 12)',
	'rows leave' => 'UPDATE doc SET id = 0 WHERE id = 13; UPDATE doc SET rank = 0 WHERE id = 14',
	'the filter turns NULL' => 'UPDATE doc SET rank = NULL WHERE id IN (2, 17)',
	'rows change in place, or go' => q{UPDATE doc SET title = title || '!'; DELETE FROM doc WHERE id IN (5, 8, 18)},
	'rows leave and return' => <<~'SQL',
		BEGIN;
		UPDATE doc SET rank = 0, id = -id WHERE id IN (6, 20);
		UPDATE doc SET rank = 20, id = -id WHERE id < 0;
		UPDATE doc SET rank = 20 WHERE id = 16;
		UPDATE doc SET rank = 0 WHERE id = 16;
		COMMIT;
		SQL
	'the large value changes' => q{UPDATE doc SET body = repeat('body 1', 800) WHERE id IN (9, 19)});

# A flow feeds one target from a table, so each shape gets a schema with a table of its own.
sub shapes ($capture, $kind)
{
	my $flow = new_flow($kind, capture => $capture);
	my $in_each_schema = sub ($sql) {
		$flow->source->sql(join '', map { "SET search_path = s$_; $sql;\n" } keys @SHAPES);
	};
	my @pairs;

	$flow->source->sql("CREATE SCHEMA s$_") for keys @SHAPES;
	$in_each_schema->($TABLES{$kind});
	while (my ($number, $shape) = each @SHAPES)
	{
		$flow->add_table("s$number.doc", %$shape);
		push @pairs,
		  [ sprintf(
				'SELECT %s FROM %s WHERE %s',
				$shape->{projection} // '*',
				"s$number.doc",
				$shape->{filter} // 'true'),
			"TABLE s$number.doc" ];
	}
	$flow->start->converges('the load', @pairs);
	for my $change (pairs @CHANGES)
	{
		$in_each_schema->($change->value);
		$flow->converges($change->key, @pairs);
	}
	$flow->is(join('', map { $flow->events($_) } qw(gap mismatch reconcile)), '', 'with nothing to heal');
	return $flow->finish;
}

sub people ($name, $capture)
{
	my $flow = new_flow($name, capture => $capture);
	$flow->source->sql(<<~'SQL');
		CREATE TABLE person (id int PRIMARY KEY, name text, age text, secret text);
		INSERT INTO person VALUES (1, 'Ann', '30', 's'), (2, 'Bob', '41', 's'), (3, 'Cy', 'unknown', 's');
		SQL
	return $flow;
}

sub refusals ($capture)
{
	my $flow = people('refused', $capture);
	my %bad = (
		'a projection without the key' => [ { projection => 'name, age' }, qr/key/ ],
		'an excluded key' => [ { exclude_columns => ['id'] }, qr/key/ ],
		'a filter that reads the clock' => [ { filter => q{now() > '2020-01-01'} }, qr/filter/ ],
		'a volatile filter' => [ { filter => 'random() < 0.5' }, qr/filter/ ],
		'a filter that reads a table' => [ { filter => 'id IN (SELECT relnatts FROM pg_class)' }, qr/filter/ ]);
	$flow->refuses('add_table', { source_table => 'public.person', $bad{$_}[0]->%* }, $bad{$_}[1], $_)
	  for sort keys %bad;
	$flow->is($flow->status('count(*)', 'table_status'), 0, 'no refused table is registered');

	$flow->add_table('public.person', projection => '*, upper(name) AS name', exclude_columns => ['secret'])->start;
	$flow->converges('an alias replaces its column', [ 'SELECT id, upper(name), age FROM person', 'TABLE person' ]);
	return $flow->finish;
}

sub colliding_keys ($capture)
{
	my %shape = (projection => 'lower(name) AS handle, age', key => ['handle']);
	my $twin = q{INSERT INTO person VALUES (4, 'ANN', '7')};

	my $flow = people('twin_loaded', $capture);
	$flow->source->sql($twin);
	$flow->add_table('public.person', %shape)->start->fails_with(qr/ann/, 'the load does not merge two rows');
	$flow->finish;

	$flow = people('twin_streamed', $capture)->add_table('public.person', %shape)->start->sync;
	$flow->source->sql($twin);
	$flow->fails_with(qr/ann/, 'the stream does not merge two rows');
	$flow->is($flow->target->sql(q{SELECT age FROM person WHERE handle = 'ann'}), 30, 'the first row is unharmed');
	return $flow->finish;
}

sub failing_expression ($capture)
{
	my %shape = (projection => 'id, age::int AS years', filter => q{age <> 'unknown'});
	my $flow = people('bad_value', $capture)->add_table('public.person', %shape)->start->sync;
	$flow->source->sql(
		q{INSERT INTO person VALUES (4, 'Di', 'unknown'); UPDATE person SET age = 'unknown' WHERE id = 2});
	$flow->converges('bad values in excluded rows do no harm', [ 'SELECT 1, 30', 'TABLE person' ]);
	$flow->source->sql(q{INSERT INTO person VALUES (5, 'Ed', 'forty'), (6, 'Flo', 'unknown')});
	$flow->fails_with(qr/^(?=.*person)(?=.*\(id\)=\(5\))/s, 'a bad value names its table and key');
	return $flow->finish;
}

# Expressions run on the target, whose locale and types need not be the source's.
sub other_locale ($options)
{
	my $database = sub ($server, $locale) { $server->new_database('locale', "TEMPLATE template0 ENCODING 'UTF8' $locale") };
	my ($source, $target) = ($database->($source_server, $options->[0]), $database->($target_server, $options->[1]));
	my $flow = new_flow('locale', source => $source, target => $target);
	my $projection = q{id, small, upper(word) AS big, word ILIKE 'é%' AS alike, word ~ '^\w+$' AS whole,
		greatest(word, 'b') AS later, (word, id) < ('b', 0) AS earlier};
	my $filter = q{word BETWEEN 'A' AND 'f' OR id > 4};
	my @pair = ("SELECT $projection FROM t WHERE $filter", 'TABLE t');
	my $rows = q{INSERT INTO t (word) SELECT unnest('{a,B,Z,é,Étui,Maß}'::text[])};

	$source->sql("CREATE TABLE t (id serial PRIMARY KEY, word text, small text GENERATED ALWAYS AS (lower(word)) STORED); $rows");
	$flow->add_table('public.t', projection => $projection, filter => $filter)->start->sync;
	$source->sql($rows);
	$flow->converges("text is treated as under $options->[0]", \@pair);
	$flow->is($target->sql(q{SELECT count(collation_name) FROM information_schema.columns WHERE table_name = 't'}),
		0, 'but stored under the default collation');
	return $flow->finish;
}

sub other_types ()
{
	my $flow = new_flow('unlike');
	$flow->source->sql(<<~'SQL');
		CREATE EXTENSION citext;
		CREATE TYPE size AS ENUM ('small', 'large');
		CREATE TYPE rank AS ENUM ('low', 'high');
		CREATE COLLATION odd FROM "C";
		UPDATE pg_collation SET collcollate = 'xx_XX.UTF-8' WHERE collname = 'odd';
		CREATE TABLE t (id int PRIMARY KEY, mail citext, size size, rank rank);
		INSERT INTO t VALUES (1, 'A', 'small', 'low'), (2, 'a', 'large', 'high');
		CREATE TABLE u (id int PRIMARY KEY, word text COLLATE odd);
		SQL
	$flow->target->sql(<<~'SQL');
		CREATE TYPE rank AS ENUM ('high', 'low');
		CREATE TABLE t (id int PRIMARY KEY, mail text, size text, rank rank);
		CREATE TABLE u (id int PRIMARY KEY, word text);
		SQL
	my %bad = (
		q{mail = 'a'} => [ t => qr/operator = of type citext/ ],
		q{size > 'small'} => [ t => qr/operator > of type size/ ],
		q{rank > 'low'} => [ t => qr/rank, whose labels have another order/ ],
		q{word > 'a'} => [ u => qr/locale "xx_XX.UTF-8"/ ]);
	$flow->refuses('add_table', { source_table => $bad{$_}[0], filter => $_ }, $bad{$_}[1], "$_ would mean another thing")
	  for sort keys %bad;

	my $filter = q{mail::text = 'a' AND size IN ('large') AND rank <> 'low'};
	$flow->add_table('t', filter => $filter)->add_table('u', filter => q{word > 'a' COLLATE "C"})->start;
	$flow->converges('the remedies work', [ "SELECT * FROM t WHERE $filter", 'TABLE t' ]);

	$flow->pause->source->sql(q{CREATE VIEW only_there AS SELECT; ALTER TABLE u ALTER word TYPE varchar});
	$flow->refuses('verify', {}, qr/once the flow runs/, 'verify says that a paused flow has DDL to follow');
	$flow->resume->source->sql(q{CREATE TABLE r AS SELECT 'only_there'::regclass});
	$flow->add_table('r')->fails_with(qr/only_there/, 'a regclass needs its table');
	$flow->like($flow->status('remedy'), qr/Create it, or leave the column out/, 'as the remedy says');
	return $flow->finish;
}

my $ICU = q{LOCALE 'C' LOCALE_PROVIDER icu ICU_LOCALE 'en-US'};
my $HAS_ICU = q{SELECT count(*) FROM pg_collation WHERE collname = 'en-x-icu' AND current_setting('server_version_num')::int >= 150000};

other_locale([ q{LOCALE 'C'}, q{LOCALE 'C.UTF-8'} ]);
other_locale([ $ICU, q{LOCALE 'C'} ]) unless grep { !$_->database('postgres')->sql($HAS_ICU) } $source_server, $target_server;
other_types();
for my $capture (captures())
{
	shapes($capture, $_) for sort keys %TABLES;
	$_->($capture) for \&refusals, \&colliding_keys, \&failing_expression;
}
done_testing();
