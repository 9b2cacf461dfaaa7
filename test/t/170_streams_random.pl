# Windows and patterns equal plain SQL over the same events.  The events are shuffled within the
# lateness, and come from writers that commit out of order, roll back, and are cut off by crashes.
use v5.36;
use List::Util qw(min);
use Replication::Test;
use Replication::Test::Server;
use Test::More;

my $START = q{timestamptz '2020-03-01 23:50Z'};
my $COLUMNS = 'id int, at timestamptz, shop text, kind text, amount numeric, items int';
my $EVENTS = 1500;
my $WRITERS = 3;

my $server = Replication::Test::Server->launch('target', "shared_preload_libraries = 'replication'");
seed_random();

sub pick (@choices) { return $choices[ rand @choices ] }
sub seconds ($count) { return "interval '$count s'" }

my @MERGEABLE = (
	'count(*)', 'count(amount)',
	'sum(amount)', 'sum(items)',
	'avg(amount)', 'avg(items)',
	'min(kind)', 'max(amount) - min(items)',
	'max(at)', q{sum(amount) FILTER (WHERE kind = 'a')},
	q{count(*) FILTER (WHERE items > 2)}, 'bool_and(items > 0)');
my @OTHERS = (
	'count(DISTINCT kind)',
	'percentile_disc(0.5) WITHIN GROUP (ORDER BY amount)',
	'array_agg(id ORDER BY id) FILTER (WHERE items > 1)',
	'var_samp(items)');

# The parts of a random query.
sub random_query ($merges)
{
	my @aggregates = ((map { pick(@MERGEABLE) } 1 .. 3), $merges ? () : pick(@OTHERS));
	my ($join, @keys) = pick(
		[''], [ '', 'shop' ],
		[ '', 'shop', 'upper(kind)' ],
		[ 'JOIN shops USING (shop)', 'region' ],
		[ 'LEFT JOIN shops USING (shop)', 'region', 'shop' ])->@*;
	return {
		from => "$join WHERE " . pick('true', 'items <> 3', q{kind IN ('a', 'b')}),
		keys => join('', map { ", $_" } @keys),
		select => join(', ', @keys, map { "$aggregates[$_] AS a$_" } keys @aggregates),
		having => pick('true', 'true', 'count(*) > 1', 'count(*) < (SELECT count(*) FROM shops)') };
}

sub window ($name, $query, $arguments, $members)
{
	my $group = $query->{keys} =~ s/^,/GROUP BY/r;
	my $text = "SELECT $query->{select} FROM events $query->{from} $group HAVING $query->{having}";
	my $emit = pick('changes', 'final');
	return {
		name => $name,
		create => "create_window('$name', @{[ literal($text) ]}, $arguments, emit => '$emit')",
		plain => "SELECT since, until, $query->{select} FROM $members"
		  . " GROUP BY since, until$query->{keys} HAVING $query->{having}" };
}

sub fixed_window ($name, $merges, $size, $slide)
{
	my $query = random_query($merges);
	my $windows = "SELECT since, since + @{[ seconds($size) ]} AS until FROM generate_series("
	  . "$START - interval '1 h', $START + interval '2 h', @{[ seconds($slide) ]}) since";
	return window(
		$name, $query,
		"size => '$size s', slide => '$slide s'",
		"($windows) w JOIN truth ON at >= since AND at < until $query->{from}");
}

sub session_window ($name, $merges)
{
	my $query = random_query($merges);
	my $gap = seconds(pick(2, 5, 20));
	my $by_key = "PARTITION BY 1$query->{keys}";
	my $members = <<~"SQL";
		(SELECT *, min(at) OVER w AS since, max(at) OVER w + $gap AS until
		 FROM (SELECT *, count(*) FILTER (WHERE pause > $gap) OVER ($by_key ORDER BY at) AS session
		       FROM (SELECT *, at - lag(at) OVER ($by_key ORDER BY at) AS pause FROM truth $query->{from}) e) e
		 WINDOW w AS ($by_key, session)) e
		SQL
	return window($name, $query, "gap => $gap", $members);
}

sub pattern ($name, $argument)
{
	my $within = seconds(pick(3, 10, 60));
	my ($is_first, $is_second) = map { pick(q{kind = 'a'}, q{kind = 'b'}, 'amount > 60') } 1 .. 2;
	my ($key, $shop, $same) = pick([ '{}', '', 'true' ], ([ '{shop}', 'a.shop,', 'b.shop IS NOT DISTINCT FROM a.shop' ]) x 3)->@*;
	my $next = "SELECT at, to_jsonb(b) AS event FROM truth b WHERE $is_second AND $same"
	  . " AND at > a.at AND at <= a.at + $within ORDER BY 1, 2 LIMIT 1";
	my $firsts = "(SELECT * FROM truth WHERE $is_first) a";
	return {
		name => $name,
		create => "create_pattern('$name', 'events', key => '$key', first => @{[ literal($is_first) ]},"
		  . " $argument => @{[ literal($is_second) ]}, within => $within)",
		plain => $argument eq 'followed_by'
		? "SELECT $shop a.at, b.at, to_jsonb(a), b.event FROM $firsts, LATERAL ($next) b"
		: "SELECT $shop a.at, a.at + $within, to_jsonb(a) FROM $firsts WHERE NOT EXISTS ($next)" };
}

sub random_outputs ()
{
	my @outputs = map { pattern($_, $_) } qw(followed_by not_followed_by);
	for my $merges (0, 1)
	{
		my $size = pick(5, 30, 60);
		push @outputs, fixed_window("tumbling_$merges", $merges, $size, $size),
		  fixed_window("hopping_$merges", $merges, pick([ 60, 20 ], [ 25, 10 ], [ 30, 5 ])->@*),
		  session_window("session_$merges", $merges);
	}
	return @outputs, fixed_window('many_panes', 1, pick([ 60, 3 ], [ 45, 4 ], [ 120, 5 ])->@*);
}

# Rows for VALUES, none of which comes after one that is newer by more than the lateness.
sub random_events ($lateness)
{
	my ($time, @events) = (0);
	for my $id (1 .. $EVENTS)
	{
		$time += pick(0, 0, 0.5, 1, 1, 2, rand() < 0.1 ? 30 : 1);
		my @values = (
			$id, "$START + " . seconds($time),
			pick(qw('x' 'y' 'z' 'w' NULL)), pick(qw('a' 'b' 'c' NULL)),
			rand() < 0.1 ? 'NULL' : sprintf('%.2f', rand 100), pick(0 .. 4, 'NULL'));
		push @events, { arrives => $time + rand $lateness, row => '(' . join(', ', @values) . ')' };
	}
	return map { $_->{row} } sort { $a->{arrives} <=> $b->{arrives} } @events;
}

sub write_events ($database, @rows)
{
	my (@writers, @is_open);
	while (@rows)
	{
		my $writer = int rand $WRITERS;
		my $values = join ', ', splice @rows, 0, min(scalar @rows, pick(1, 3, 10, 30, rand() < 0.2 ? 250 : 5));
		my $end = pick('', '', 'COMMIT', 'COMMIT', 'COMMIT', rand() < 0.3 ? 'ROLLBACK' : 'COMMIT');
		my $flush = $end && rand() < 0.25 ? q{SELECT replication.flush_stream('events')} : '';
		$writers[$writer] //= $database->session;
		$writers[$writer]->query_safe(($is_open[$writer] ? '' : 'BEGIN;')
			. "INSERT INTO events VALUES $values; INSERT INTO truth VALUES $values; $end; $flush;");
		$is_open[$writer] = !$end;
		next if rand() > 0.03;
		$server->crash_and_restart;
		$_->{run}->kill_kill for grep { defined } @writers;
		@writers = @is_open = ();
	}
	$writers[$_]->query_safe('COMMIT') for grep { $is_open[$_] } keys @writers;
	$_->quit for grep { defined } @writers;
	return;
}

sub play_round ()
{
	my $database = $server->new_database('random');
	my $lateness = pick(1, 10, 45);
	my @outputs = random_outputs();
	$database->sql(<<~"SQL");
		CREATE EXTENSION replication CASCADE;
		CREATE TABLE truth ($COLUMNS);
		CREATE INDEX ON truth (at);
		CREATE TABLE shops (shop, region) AS VALUES ('x', 1), ('y', 1), ('z', 2), ('z', NULL);
		SELECT replication.create_stream('events', '$COLUMNS', lateness => '$lateness s',
		                                 retention => '@{[ pick('none', '10 s') ]}');
		@{[ map { "SELECT replication.$_->{create};" } @outputs ]}
		SQL
	write_events($database, random_events($lateness));
	$database->sql("SELECT replication.flush_stream('events', until => $START + interval '1 day')");

	my @sums = $database->checksums(map { ("TABLE $_->{name}", $_->{plain}) } @outputs);
	for my $output (@outputs)
	{
		my ($kept, $plain) = splice @sums, 0, 2;
		is($kept, $plain, "$output->{name} equals its query") or diag($output->{create});
	}
	is( $database->sql(
			'SELECT DISTINCT events = (SELECT count(*) FROM truth), late_events, last_error FROM replication.streams'),
		't|0|',
		'each committed event was counted once, and none was late');
	$database->wait_for('SELECT ' . join(' + ', map { "(SELECT count(*) FROM $_->{name}_state)" } @outputs), 0);
	return;
}

my $until = time + ($ENV{REPLICATION_SOAK} // 0);
do { play_round() } while (time < $until);
done_testing();
