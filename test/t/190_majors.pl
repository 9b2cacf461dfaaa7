# Sources of the oldest and the newest major feed the one under test, whatever each has of its own.
# Needs: postgresql-14 postgresql-15 postgresql-18
use v5.36;
use PostgreSQL::Test::Utils qw(slurp_file);
use Replication::Test;
use Test::More;

my (undef, $target_server) = start_servers(source_major => 14);

# These files of test/cases are about types and catalogs.  Their names differ, so they share a database.
my @CASES = qw(builtin_types user_types generated_columns partitions);

sub cases ($major, $capture)
{
	my $flow = new_flow("from_$major", capture => $capture);
	my (@setups, @steps);
	for my $case (@CASES)
	{
		my ($setup, @own_steps) = split /^-- step: .*\n/m, slurp_file("test/cases/$case.sql");
		push @setups, $setup;
		push @steps, @own_steps;
	}
	$flow->source->sql($_) for @setups;
	$flow->add_schema('public')->start->converges('the load');
	$flow->source->sql($_) for @steps;
	$flow->converges('the changes');
	$flow->is($flow->target->sql('SELECT sum(missing + extra + different) FROM ' . $flow->call_text('verify')),
		0, 'verify agrees');
	return $flow->finish;
}

sub new_in_18 ($capture)
{
	my $flow = new_flow('new_in_18', capture => $capture);
	$flow->source->sql(<<~'SQL');
		CREATE TABLE virtual (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (n * 2) VIRTUAL, n int);
		CREATE TABLE stored (n int, twice int GENERATED ALWAYS AS (n * 2) STORED, word text COLLATE pg_c_utf8);
		CREATE TABLE unchecked (code int UNIQUE, n int);
		CREATE TABLE booking (room int4range, days daterange, n int, PRIMARY KEY (room, days WITHOUT OVERLAPS));
		INSERT INTO virtual (id, n) VALUES (1, 1), (2, 2);
		INSERT INTO stored (n, word) VALUES (1, 'É'), (2, 'z');
		INSERT INTO unchecked VALUES (NULL, 1), (NULL, 2), (3, 3);
		ALTER TABLE unchecked ADD NOT NULL code NOT VALID;
		INSERT INTO booking VALUES ('[1,2)', '[2020-01-01,2020-01-05)', 1), ('[1,2)', '[2020-01-05,2020-01-09)', 2);
		SQL
	$flow->add_schema('public')->start->converges('the load');
	$flow->source->sql(<<~'SQL');
		UPDATE virtual SET n = 5 WHERE id = 1; UPDATE stored SET n = 5 WHERE n = 1;
		DELETE FROM unchecked WHERE n = 1; UPDATE booking SET days = '[2021-01-01,)' WHERE n = 1;
		SQL
	$flow->converges('the changes');
	$flow->is($flow->events('reconcile'), '', 'they needed no second reading');
	$flow->is($flow->target->sql(q{SELECT string_agg(lower(word), '' ORDER BY word) FROM stored}),
		'zé', 'a built-in collation sorts and folds as on the source');

	# The source refuses this one for a published table.
	$flow->source->sql('ALTER TABLE virtual ALTER twice SET EXPRESSION AS (n * 3)') if $capture ne 'log';
	$flow->source->sql(<<~'SQL');
		ALTER TABLE virtual ADD half int GENERATED ALWAYS AS (n / 2);
		ALTER TABLE stored ALTER twice SET EXPRESSION AS (n * 3);
		SQL
	$flow->converges('new expressions');
	return $flow->finish;
}

sub infinite_interval ($capture)
{
	my $flow = new_flow('infinite', capture => $capture);
	$flow->source->sql(q{CREATE TABLE span (id int PRIMARY KEY, i interval); INSERT INTO span VALUES (1, '1 day')});
	$flow->add_schema('public')->start->sync;
	$flow->source->sql(q{INSERT INTO span VALUES (2, 'infinity')});
	$target_server->major >= 17
	  ? $flow->converges('an infinite interval arrives')
	  : $flow->fails_with(qr/interval.*infinity/, 'an infinite interval does not become a finite one');
	return $flow->finish;
}

# 18 refuses to update a published table whose replica identity has a column that is not published.
sub application_keeps_working ()
{
	my $flow = new_flow('unharmed', capture => 'log');
	my $problems = 'SELECT problem FROM ' . $flow->call_text('check_flow') . q{ WHERE severity = 'error' ORDER BY source_table};
	$flow->source->sql(<<~'SQL');
		CREATE TABLE plain (n int); INSERT INTO plain VALUES (1);
		CREATE TABLE stored (n int, twice int GENERATED ALWAYS AS (n * 2) STORED);
		CREATE TABLE virtual (n int, twice int GENERATED ALWAYS AS (n * 2) VIRTUAL);
		CREATE PUBLICATION theirs FOR TABLE stored;
		SQL
	$flow->add_table($_) for qw(plain stored virtual);
	$flow->like($flow->target->sql($problems), qr/"theirs" omits its generated.*\n.*virtual generated/,
		'tables whose updates would fail are refused');

	$flow->call('remove_table', source_table => $_) for qw(stored virtual);
	$flow->start->sync->source->sql('ALTER TABLE plain ADD twice int GENERATED ALWAYS AS (n * 2) VIRTUAL');
	$flow->fails_with(qr/virtual generated/, 'a table that becomes one stops the flow');
	$flow->is($flow->source->error('UPDATE plain SET n = 2'), '', 'but not the application');
	$flow->source->sql('ALTER TABLE plain DROP twice; DROP TABLE stored, virtual');
	$flow->resume->converges('what it missed meanwhile is healed');
	return $flow->finish;
}

# From 16 on, such an update is HOT, and must still reach the index.
sub summarized_column ()
{
	my $flow = new_flow('summarized', capture => 'log');
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2)');
	$flow->add_schema('public')->start->sync->target->sql('CREATE EXTENSION amcheck; CREATE INDEX ON t USING brin (n)');
	$flow->source->sql('UPDATE t SET n = 99 WHERE id = 1');
	$flow->sync;
	$flow->is($flow->target->sql(<<~'SQL'), '1|1', 'each index finds the updated row once');
		SET enable_seqscan = off;
		SELECT count(*), (SELECT count(*) FROM t WHERE id = 1) FROM t, bt_index_parent_check('t_pkey', true) WHERE n = 99;
		SQL
	return $flow->finish;
}

summarized_column();
cases(14, $_) for captures();

start_source(18);
for my $capture (captures())
{
	cases(18, $capture) if $target_server->major != 18;
	$_->($capture) for \&new_in_18, \&infinite_interval;
}
application_keeps_working();

if ($target_server->major != 15)
{
	start_source(15);
	cases(15, $_) for captures();
}
done_testing();
