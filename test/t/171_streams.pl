# What streams do by themselves and among sessions: rounds, deadlines, notifications, open and
# prepared transactions, rights, and dumps.
use v5.36;
use Replication::Test;
use Replication::Test::Page qw(run_page);
use Replication::Test::Server;
use Test::More;

my $server = Replication::Test::Server->launch('target',
	"shared_preload_libraries = 'replication'\nmax_prepared_transactions = 2\nTimeZone = 'UTC'");

my $MINUTES = q{SELECT string_agg(to_char(window_start, 'MI') || '=' || n, ' ' ORDER BY window_start) FROM minutes};

sub event ($time, $key = 1) { return "INSERT INTO events VALUES ('2020-01-01 10:$time', $key);" }

sub new_stream ($name, $arguments = '')
{
	my $database = $server->new_database($name);
	$database->sql(<<~"SQL");
		CREATE EXTENSION replication CASCADE;
		SELECT replication.create_stream('events', 'at timestamptz, k int', lateness => '0' $arguments);
		SELECT replication.create_window('minutes', 'SELECT count(*) AS n FROM events', size => '1 min');
		SQL
	return $database;
}

sub eventually ($database, $sql, $expected, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$database->wait_for($sql, $expected);
	return pass($name);
}

sub test_open_writers ()
{
	my $database = new_stream('open');
	my $slow = $database->session('BEGIN ISOLATION LEVEL REPEATABLE READ;' . event('00:10'));
	$database->sql('BEGIN;' . event('01:10') . q{PREPARE TRANSACTION 'p';} . event('00:20') . event('01:20') . event('05:00'));
	eventually($database, $MINUTES, '00=1 01=1 05=1', 'results come by themselves, past open writers');
	$database->wait_for(q{SELECT held_clock = clock FROM replication.stream_items WHERE kind = 'stream'});

	$slow->query_safe(q{SELECT replication.flush_stream('events'); COMMIT});
	$slow->quit;
	eventually($database, $MINUTES, '00=2 01=1 05=1', 'an event that was on time counts, however late it commits');

	$server->crash_and_restart;
	$database->sql(q{COMMIT PREPARED 'p'});
	eventually($database, $MINUTES, '00=2 01=2 05=1', 'also from a transaction that was prepared before a crash');
	eventually($database, 'SELECT count(*) FROM minutes_state', 1, 'then the state of closed windows goes');
	eventually($database, q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'replication chore'},
		0, 'and no worker stays');
	return;
}

sub test_failing_rows ($kind, $expected)
{
	my $database = new_stream('failing');
	my $query = 'SELECT k, 6 / (count(*) - 2) AS x FROM events GROUP BY k';
	my $rows = q{SELECT string_agg(k || '=' || x, ' ' ORDER BY window_start, k) FROM ratios};
	my $error = q{SELECT last_error FROM replication.streams WHERE name = 'ratios'};
	$database->sql("SELECT replication.create_window('ratios', '$query', $kind);"
		  . q{INSERT INTO events SELECT '2020-01-01 10:00', unnest('{1,2,2,3,3,3,4,4}'::int[]);} . event('09:00', 5));
	$database->wait_for(q{SELECT safe_clock = '2020-01-01 10:09' FROM replication.stream_items WHERE kind = 'stream'});
	$database->sql(event('09:00', 6));
	eventually($database, $rows, $expected =~ s/ ?[24]=0//gr, "$kind: a row that fails holds up no other");
	like($database->sql($error), qr/^division by zero, for key \([24]\) in the window from 2020.*ratios_definition/, 'and is named');
	$database->sql(q{CREATE OR REPLACE VIEW ratios_definition AS
		SELECT k, coalesce(6 / nullif(count(*) - 2, 0), 0) AS x FROM events GROUP BY k});
	eventually($database, "$rows WHERE ($error) IS NULL", $expected, 'it is written once it can be, though its window has closed');
	return;
}

sub test_silence ()
{
	my $database = new_stream('silence', q{, retention => '1 s', max_silence => '200 ms'});
	my $listener = $database->session(<<~'SQL');
		SELECT replication.create_pattern('quiet', 'events', key => '{k}', first => 'true', not_followed_by => 'true',
		                                  within => '300 ms', notify => true);
		SELECT replication.create_window('ended', 'SELECT count(*) AS n FROM events', size => '500 ms',
		                                 emit => 'final', notify => 'quiet');
		SELECT replication.create_window('left', 'SELECT count(*) AS n FROM events', gap => '400 ms', emit => 'final');
		LISTEN quiet;
		SQL
	$database->sql(event('00:00'));
	eventually($database, 'SELECT k, e.n, l.n FROM quiet, ended e, "left" l', '1|1|1', 'deadlines pass in silence');
	my $heard = '';
	wait_until('two notifications', sub { ($heard .= $listener->query_safe('SELECT')) =~ /payload.*payload/s });
	like($heard, qr/\Q{"table":"public.quiet","change":"insert","row":{"k":1,"first_time":"2020-01-01T10:00:00+00:00"\E/,
		'a notification has the row');
	eventually($database, 'SELECT count(*) FROM events', 0, 'the retention runs out in silence too');

	my $status = q{SELECT silences FROM replication.streams WHERE name = 'quiet'};
	my $silences = $database->sql("$status AND silence >= '1 s'");
	cmp_ok($silences || 0, '>=', 1, 'the view shows the silence');
	$database->sql(event('00:00.2'));
	eventually($database, $status, $silences + 1, 'and counts the next one');
	eventually($database, 'SELECT first_time, e.n, l.n FROM quiet, ended e, "left" l',
		'2020-01-01 10:00:00.2+00|2|2', 'silence makes no event late: the results are put right');

	$database->sql(q{INSERT INTO events SELECT '2020-01-01 11:00', generate_series(1, 1001)});
	wait_until('one notification for many rows', sub { $listener->query_safe('SELECT') =~ /"\{"table":"public.quiet"\}"/ });
	$listener->quit;
	return;
}

sub test_rights ()
{
	my $database = $server->new_database('rights');
	my $owner = $database->as($server->new_owner($database));
	$database->sql('CREATE EXTENSION replication CASCADE; CREATE ROLE writer LOGIN; CREATE TABLE secret (k int)');
	my $writer = $database->as('writer');
	$owner->sql(<<~'SQL');
		CREATE TABLE rules (k) AS VALUES (1);
		CREATE FUNCTION rule() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT k FROM rules); END';
		SELECT replication.create_stream('events', 'at timestamptz, k int', retention => '1 day');
		ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO writer;
		SELECT replication.create_window('who', 'SELECT min(current_user::text) AS below, current_user AS above,
		                                         sum(rule()) FROM events', size => '1 min');
		GRANT INSERT ON events TO writer;
		SQL
	$writer->sql('CREATE TEMP TABLE rules (k) AS VALUES (100);' . event('00:00'));
	$database->sql(event('00:01'));
	eventually($database, q{SELECT below = above, above, sum FROM who},
		"t|$owner->{role}|2", 'a window runs as its owner and finds its own tables, whoever writes');
	is($writer->sql(q{SELECT replication.flush_stream('events'); SELECT count(*) FROM replication.streams}),
		"\n0", 'a writer may flush, but does not see the stream in the view');
	like($writer->error($_), qr/42501/, "nor may it: $_")
	  for 'TABLE who_definition', 'TABLE who_state', map { "SELECT replication.$_" } q{drop_stream('events', true)},
	  q{drop_window('who')}, q{flush_stream('events', now())}, q{alter_stream('events', '1 s')}, q{create_stream('rules')};
	$database->sql('GRANT CREATE ON SCHEMA public TO writer');
	like($writer->error(q{SELECT replication.create_window('w', 'SELECT max(k) FROM events', '1 s')}),
		qr/must be owner/, 'nor put a window on it');
	like($owner->error(q{SELECT replication.create_window('w', 'SELECT count(*) FROM events, secret', '1 s')}),
		qr/permission denied for table secret/, 'the owner reads no table that it could not before');

	$owner->sql(<<~'SQL');
		CREATE FUNCTION rise() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RESET ROLE; RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER rise AFTER UPDATE ON who INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION rise();
		SQL
	$owner->sql(event('00:02'));
	eventually($database, q{SELECT last_error ~ 'security-restricted' FROM replication.streams WHERE name = 'who'},
		't', 'no trigger on the results is left to run as the worker');
	like($database->error("BEGIN; ALTER TABLE $_ OWNER TO writer; SELECT replication.flush_stream('events')"),
		qr/"$_" has another owner/, "nor as the window's owner, by someone who was given $_")
	  for qw(who who_state);
	$database->sql('ALTER TABLE events OWNER TO writer');
	like($writer->error(event('00:03')), qr/may not read all of stream/, 'a window gets no events that its owner may not read');
	return;
}

sub test_restore ()
{
	my $database = new_stream('dumped', q{, retention => '1 day'});
	$database->sql(<<~"SQL");
		ALTER TABLE events ADD gone int, ADD note text; ALTER TABLE events DROP gone;
		CREATE SCHEMA z;
		CREATE TYPE z.color AS ENUM ('red', 'blue');
		SELECT replication.create_stream('z.clicks', 'at timestamp, c z.color');
		SELECT replication.create_window('z.visits', 'SELECT c, count(DISTINCT at) FROM z.clicks GROUP BY c', gap => '1 min');
		SELECT replication.create_pattern('pairs', 'events', 'k = 1', '1 min', 'k = 2');
		CREATE DOMAIN z.label AS varchar(9) COLLATE "C" NOT NULL; CREATE TABLE z.labels (c z.color, label z.label);
		CREATE FUNCTION z.shown(z.label) RETURNS text IMMUTABLE RETURN coalesce(\$1, 'none');
		SELECT replication.create_window('z.labeled', size => '1 min', query => 'SELECT label, array_agg(label) AS labels,
			z.shown(label), count(*)::text::z.label AS n FROM z.clicks LEFT JOIN z.labels USING (c) GROUP BY 1');
		INSERT INTO z.clicks VALUES ('2020-01-01 10:00', 'blue');
		@{[ event('00:10'), event('02:10') ]}
		SELECT replication.flush_stream('events'), replication.flush_stream('z.clicks');
		SQL

	# The dump finds events that no round has seen.
	my $holder = $database->session(q{BEGIN; SELECT replication.flush_stream('events')});
	$database->sql(event('02:20', 2));
	my $copy = $database->restored_copy;
	$holder->quit;
	eventually($copy, $MINUTES, '00=1 02=2', 'a restore goes on with what was pending');
	$copy->sql(event('00:30') . event('02:30', 2) . q{INSERT INTO z.clicks VALUES ('2020-01-01 10:00:30', 'blue')});
	eventually($copy, "SELECT ($MINUTES), (SELECT count(*) FROM pairs), c, count FROM z.visits",
		'00=1 02=3|1|blue|2', 'and with the state and the clock');
	is($copy->sql(q{SELECT events, late_events, (SELECT count(*) FROM z.clicks) FROM replication.streams WHERE name = 'minutes'}),
		'5|1|0', 'and the counters');
	eventually($copy, 'SELECT label, labels, shown, n FROM z.labeled',
		'|{NULL,NULL}|none|2', 'and with nulls of a domain that forbids them');
	return;
}

# A stream without retention has an access method of its own.
sub test_storage ()
{
	my $database = new_stream('storage');
	$database->sql(<<~"SQL");
		BEGIN; TRUNCATE events; COPY events FROM STDIN (FREEZE, FORMAT csv);
		2020-01-01 10:00:00,1
		\\.
		COMMIT;
		VACUUM (FREEZE, ANALYZE) events; VACUUM FULL events;
		ALTER TABLE events ADD note float8 DEFAULT random(); ALTER TABLE events ALTER note TYPE text;
		ALTER TABLE events SET UNLOGGED; ALTER TABLE events SET LOGGED;
		MERGE INTO events USING (SELECT) s ON false WHEN NOT MATCHED THEN INSERT VALUES ('2020-01-01 10:00', 1, repeat('x', 100000));
		UPDATE events SET k = 2; DELETE FROM events;
		SQL
	eventually($database, $MINUTES, '00=2', 'it takes maintenance like any table');

	my $standby = $server->copy('standby', has_streaming => 1);
	my $copy = $standby->database($database->name);
	is($copy->sql("SELECT ($MINUTES), (SELECT count(*) FROM events), max(events) FROM replication.streams"),
		'00=2|0|2', 'a standby reads it');
	$standby->promote;
	$copy->sql(event('00:30'));
	eventually($copy, $MINUTES, '00=3', 'and goes on once it is promoted');

	$standby->append_conf('postgresql.conf', "shared_preload_libraries = ''");
	$standby->restart;
	like($copy->error(event('00:40')), qr/shared_preload_libraries/, 'without the library no event is lost');
	$copy->sql('CREATE TABLE t (); DROP TABLE t; DROP EXTENSION replication CASCADE');
	is($copy->sql($MINUTES), '00=3', 'results outlast the extension');
	$standby->stop;
	return;
}

sub test_growing_events ()
{
	my $database = new_stream('growing');
	$database->sql(<<~'SQL');
		CREATE TYPE place AS (city text);
		CREATE TABLE shops AS SELECT 1 AS k, ROW('Oslo')::place AS site;
		CREATE TABLE sites AS SELECT site, 2 AS weight FROM shops;
		ALTER TABLE events ADD gone int, ADD later int; ALTER TABLE events DROP gone;
		SELECT replication.create_window('by_site', size => '1 min',
			query => 'SELECT site, sum(weight), count(events) FROM events JOIN shops USING (k) JOIN sites USING (site) GROUP BY 1');
		SQL
	my $add = event('00:00') . q{SELECT FROM replication.flush_stream('events'); SELECT sum FROM by_site};
	$database->sql($add);
	$database->sql('ALTER TABLE events DROP later, ADD site int, ADD weight int');
	is($database->sql($add), 4, 'a joined stream may gain columns, also with names that are in use');
	$database->sql('ALTER TYPE place ADD ATTRIBUTE zip int');
	is($database->sql($add), 6, 'and the type of a key may gain attributes');
	return;
}

sub test_generated_column ()
{
	my $database = new_stream('generated');
	my $kind = $server->major < 18 ? 'STORED' : 'VIRTUAL';
	$database->sql(<<~"SQL" . event('00:00') . event('00:10', 2) . q{SELECT replication.flush_stream('events')});
		ALTER TABLE events ADD twice int GENERATED ALWAYS AS (k * 2) $kind;
		SELECT replication.create_window('doubled', size => '1 min',
			query => 'SELECT sum(j.twice) FROM (events JOIN generate_series(1, 2) k USING (k)) j');
		SELECT replication.create_pattern('rise', 'events', 'twice = 2', '1 min', followed_by => 'twice = 4');
		SQL
	is($database->sql(q{SELECT sum, second_event ->> 'twice' FROM doubled, rise}),
		'6|4', 'generated columns have their values, also under the alias of a join');
	return;
}

# One key has 3,000 events in reach, two at each time, and then a session for each time.
sub test_busy_key ()
{
	my $database = new_stream('busy');
	my $reads = sub ($table, $events) {
		return $database->sql(<<~"SQL") =~ s/\s//gr;
			BEGIN; INSERT INTO events $events; SELECT replication.flush_stream('events');
			SELECT idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = '${table}_state'; COMMIT
			SQL
	};
	$database->sql(<<~'SQL');
		SELECT replication.create_pattern('next', 'events', 'true', '1 day', followed_by => 'true');
		SELECT replication.create_window(name, format('SELECT count(%s) FROM events', what), gap => '500 ms', lateness => '1 day')
		FROM (VALUES ('merged', 'k'), ('listed', 'DISTINCT k')) _ (name, what);
		SELECT replication.create_window('hops', 'SELECT count(*) FROM events', size => '10 min', slide => '1 s');
		SQL
	my $events = q{SELECT timestamptz '2020-01-01 09:00' + n / 2 * interval '1 s', n % 2 FROM generate_series(0, 2999) n};
	cmp_ok($reads->('next', $events), '<', 30_000, 'a pattern reads few rows for each event');
	is($database->sql(q{SELECT count(*), max(second_time - first_time), max(second_event ->> 'k') FROM next}),
		'2998|00:00:01|0', 'and takes the least of the next ones');
	cmp_ok($reads->($_, q{VALUES ('2020-01-01 09:24:59.25', 2)}), '<', 50, "earlier sessions are not read: $_")
	  for qw(merged listed);
	is($database->sql('SELECT count(*), max(m.count), max(l.count) FROM merged m JOIN listed l USING (window_end)'),
		'1500|4|3', 'and the last one has grown');
	cmp_ok($reads->('hops', q{VALUES ('2020-01-01 09:24:59', 0)}), '<', 2000, 'a pane is read once for all its windows');
	is($database->sql('SELECT count(*), sum(count) FROM hops'), '2099|1801800', 'which count each event');
	return;
}

test_open_writers();
test_busy_key();
test_failing_rows(q{size => '2 min', slide => '1 min'}, join ' ', ('1=-6 2=0 3=6 4=0') x 2, ('5=-6 6=-6') x 2);
test_failing_rows(q{gap => '1 min'}, '1=-6 2=0 3=6 4=0 5=-6 6=-6');
test_silence();
test_rights();
test_restore();
test_storage();
test_growing_events();
test_generated_column();

my $manual = $server->new_database('manual');
$manual->sql('CREATE EXTENSION replication CASCADE');
run_page('docs/streams.md', databases => { target => $manual });
done_testing();
