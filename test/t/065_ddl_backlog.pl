# Tables that keep every version get past a backlog in which other DDL comes before a change of type.
use v5.36;
use List::Util qw(pairs);
use Replication::Test;
use Test::More;

start_servers();

my $CHANGES = <<~'SQL';
	UPDATE %1$s SET a = 'bb'; UPDATE %1$s SET a = 'ccc';
	ALTER TABLE %1$s ALTER a TYPE int USING length(a); UPDATE %1$s SET a = 7;
	SQL

# The last one is the reconcile's, which fills the column of the new type.
my $VERSIONS = 'a bb ccc 7 7';

sub backlogged_flow ($name, $ddl, $shape, %options)
{
	my $flow = new_flow($name, %options);
	$flow->source->sql("CREATE TABLE $_->[0] (id int PRIMARY KEY, a text, b int); INSERT INTO $_->[0] VALUES (1, 'a')")
	  for pairs @$ddl;
	$flow->add_table("public.$_->[0]", %$shape) for pairs @$ddl;
	$flow->start->sync->pause;
	$flow->source->sql(sprintf "ALTER TABLE %1\$s $_->[1]; $CHANGES", $_->[0]) for pairs @$ddl;
	return $flow->resume;
}

sub versions ($flow, $table)
{
	return $flow->sync->target->sql(<<~"SQL");
		SELECT string_agg(coalesce(j->>'a', j->>'a_old2', j->>'a_old'), ' '
			ORDER BY (j->>'change_seq')::int8, (j->>'valid_from')::timestamptz, (j->>'valid_to')::timestamptz)
		FROM $table t, to_jsonb(t) j
		SQL
}

sub copied ($capture, $name, %options)
{
	my @ddl = (added => 'ADD c int', retyped => 'ALTER b TYPE bigint', twice => 'ALTER a TYPE varchar(9)');
	my $flow = backlogged_flow($name, \@ddl, {}, capture => $capture, %options);
	$flow->is(versions($flow, $_->key), $VERSIONS, $_->key) for pairs @ddl;
	$flow->is($flow->target->sql('SELECT DISTINCT pg_typeof(a) FROM added'), 'integer', 'the column ends with its new type');
	return $flow->finish;
}

sub computed ($capture)
{
	my $flow = backlogged_flow('computed', [ t => 'ADD c int' ], { projection => '*, a IS NULL AS blank' },
		capture => $capture, write_mode => 'append');
	$flow->fails_with(qr/"bb".*column "a"/, 'an expression cannot be given text for a number');
	$flow->like($flow->status('remedy'), qr/out of the projection/, 'the remedy is one that can be followed');
	$flow->call('alter_table', source_table => 'public.t', projection => '*')->resume;
	$flow->is(versions($flow, 't'), $VERSIONS, 'and loses no version');
	return $flow->finish;
}

for my $capture (captures())
{
	copied($capture, 'appended', write_mode => 'append');
	copied($capture, 'sifted', write_mode => 'history', on_error => 'quarantine');
	computed($capture);
}
done_testing();
