# Tables that keep every version get past a change of type that their backlog's values do not fit.
use v5.36;
use List::Util qw(pairs);
use Replication::Test;
use Test::More;

start_servers();

my $BEFORE = q{UPDATE %1$s SET a = 'bb', b = 500.5; UPDATE %1$s SET a = 'ccc'};
my $TO_INT = 'ALTER TABLE %1$s ALTER a TYPE int USING length(a)';
my $AFTER = 'UPDATE %1$s SET b = 7';

# For each table its DDL amid changes, and its versions' values of "a" and "b", wherever they are kept.
my @CASES = (
	plain => [ "$BEFORE; $TO_INT; $AFTER", 'a:1.0 bb:500.5 ccc:500.5 3:7.0' ],
	last => [ "$BEFORE; $TO_INT", 'a:1.0 bb:500.5 ccc:500.5 3:500.5' ],
	partitioned => [ "$BEFORE; $TO_INT; $AFTER", 'a:1.0 bb:500.5 ccc:500.5 3:7.0' ],
	at_once => [ "BEGIN; $BEFORE; $TO_INT; $AFTER; COMMIT", 'a:1.0 ccc:500.5 3:7.0' ],
	added => [ "$BEFORE; $TO_INT, ADD d int; $AFTER", 'a:1.0 bb:500.5 ccc:500.5 3:7.0' ],
	dropped => [ "$BEFORE; $TO_INT, DROP c; $AFTER", 'a:1.0 bb:500.5 ccc:500.5 3:7.0' ],
	narrowed => [
		"$BEFORE; ALTER TABLE %1\$s ALTER b TYPE numeric(2, 1) USING b / 100; $AFTER",
		'a:1.0 bb:500.5 ccc:500.5 ccc:7.0'
	],
	widened => [
		"ALTER TABLE %1\$s ALTER b TYPE numeric; UPDATE %1\$s SET b = 1.25; $AFTER; VACUUM FULL %1\$s",
		'a:1.0 a:1.25 a:7'
	],
	by_domain => [
		"ALTER TABLE %1\$s ALTER b TYPE amount; UPDATE %1\$s SET b = 1.25; $AFTER; VACUUM FULL %1\$s",
		'a:1.0 a:1.25 a:7'
	],
	twice => [
		"ALTER TABLE %1\$s ALTER b TYPE numeric; UPDATE %1\$s SET b = 1.25; $AFTER; ALTER TABLE %1\$s ALTER b TYPE real",
		'a:1 a:1.25 a:7'
	],
	replaced => [
		"$BEFORE; ALTER TABLE %1\$s DROP c, ADD d int; $AFTER; ALTER TABLE %1\$s ALTER b TYPE numeric",
		'a:1.0 bb:500.5 ccc:500.5 ccc:7.0'
	],
	shortened => [
		"ALTER TABLE %1\$s DROP c; $BEFORE; ALTER TABLE %1\$s ALTER b TYPE numeric; $AFTER",
		'a:1.0 bb:500.5 ccc:500.5 ccc:7'
	]);

sub create_sql ($name)
{
	my $parts = $name eq 'partitioned' ? "PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF $name DEFAULT" : '';
	return "CREATE TABLE $name (id int PRIMARY KEY, a text, b numeric(5, 1), c int) $parts;"
	  . "INSERT INTO $name VALUES (1, 'a', 1);";
}

sub versions ($flow, $table, $order)
{
	return $flow->target->sql(<<~"SQL");
		SELECT string_agg(coalesce(j->>'a', j->>'a_old') || ':' || coalesce(j->>'b', j->>'b_old'), ' ' ORDER BY $order)
		FROM $table t, to_jsonb(t) j
		SQL
}

sub backlog ($capture, $mode, $order)
{
	my $flow = new_flow($mode, capture => $capture, write_mode => $mode);
	$flow->source->sql(join '', 'CREATE DOMAIN amount AS numeric;', map { create_sql($_->key) } pairs @CASES);
	$flow->add_schema('public')->start->sync->pause;
	$flow->source->sql(join ';', map { sprintf $_->value->[0], $_->key } pairs @CASES);
	$flow->resume->sync;
	$flow->is(versions($flow, $_->key, $order), $_->value->[1], $_->key) for pairs @CASES;
	return $flow->finish;
}

sub paused_table ($capture)
{
	my $flow = new_flow('paused', capture => $capture, write_mode => 'append');
	$flow->source->sql(create_sql('t'));
	$flow->add_schema('public')->start->sync->call('pause_table', source_table => 'public.t');
	for my $step ($BEFORE, $TO_INT, $AFTER)
	{
		$flow->source->sql(sprintf $step, 't');
		$flow->sync;
	}
	$flow->call('resume_table', source_table => 'public.t')->sync;
	$flow->is(versions($flow, 't', 'change_seq'), 'a:1.0 bb:500.5 ccc:500.5 3:7.0', 'a queue keeps its versions');
	return $flow->finish;
}

sub new_projection ($projection, $expected)
{
	my $flow = new_flow('projected', write_mode => 'append');
	$flow->source->sql(create_sql('t'));
	$flow->add_table('t', projection => 'id, lower(a) AS a, b')->start->sync->call('pause_table', source_table => 't');
	$flow->source->sql(sprintf $BEFORE, 't');
	$flow->sync->call('alter_table', source_table => 't', projection => $projection);
	$flow->call('resume_table', source_table => 't')->sync;
	$flow->is(versions($flow, 't', 'change_seq'), $expected, "a queue keeps its versions under $projection");
	return $flow->finish;
}

sub broken_projection ()
{
	my $flow = new_flow('broken', write_mode => 'append');
	$flow->source->sql(create_sql('t'));
	$flow->target->sql('CREATE FUNCTION own(text) RETURNS text IMMUTABLE RETURN $1');
	$flow->add_table('t', projection => 'id, public.own(a) AS a, b')->start->sync->call('pause_table', source_table => 't');
	$flow->source->sql(sprintf $BEFORE, 't');
	$flow->sync->pause->target->sql('DROP FUNCTION own');
	$flow->call('alter_table', source_table => 't', projection => 'id, lower(a) AS a, b');
	$flow->call('resume_table', source_table => 't')->resume->sync;
	$flow->is(versions($flow, 't', 'change_seq'), 'a:1.0 bb:500.5 ccc:500.5', 'a new projection replaces one that fails');
	return $flow->finish;
}

new_projection('id, length(a) AS a, b', 'a:1.0 bb:500.5 ccc:500.5 3:500.5');
new_projection('id, a, b', 'a:1.0 bb:500.5 ccc:500.5');
broken_projection();
for my $capture (captures())
{
	backlog($capture, append => 'change_seq');
	backlog($capture, history => 'valid_from, valid_to');
	paused_table($capture);
}
done_testing();
