# Checks derived tables against their queries, and makes up queries of the incremental kinds.
package Replication::Test::Derived;

use v5.36;
use Exporter 'import';
use Replication::Test::Util qw(literal);

our @EXPORT_OK = qw(install_checks derive random_query);

# wrong() names the derived tables that differ from their queries, and verify() raises if there is
# one.  Each is compared in one snapshot, by the text of its rows.
sub install_checks ($database)
{
	$database->sql(<<~'SQL');
		CREATE EXTENSION IF NOT EXISTS replication CASCADE;
		CREATE FUNCTION public.difference(name text, query text) RETURNS text LANGUAGE plpgsql AS $$
		DECLARE rows text;
		BEGIN
			EXECUTE format('SELECT string_agg(n || '' x '' || r, '', '') FROM (SELECT r, sum(n) n FROM'
				' (SELECT ROW(d.*)::text r, 1 n FROM %s d UNION ALL SELECT ROW(q.*)::text, -1 FROM (%s) q) s'
				' GROUP BY r HAVING sum(n) <> 0 LIMIT 10) s', name, rtrim(query, ';')) INTO rows;
			RETURN name || ' has ' || rows || ' for ' || query;
		END $$;
		CREATE FUNCTION public.wrong() RETURNS text LANGUAGE sql AS $$
			SELECT string_agg(public.difference(name, query), E'\n')
			FROM replication.derived_tables WHERE maintenance = 'incremental' $$;
		CREATE FUNCTION public.verify() RETURNS void LANGUAGE plpgsql AS $$
		DECLARE found text := public.wrong();
		BEGIN ASSERT found IS NULL, found; END $$;
		SQL
	return $database;
}

# The statement that creates one.
sub derive ($name, $query, $schedule = undef)
{
	return 'SELECT FROM replication.create_derived_table(' . join(', ', map { literal($_) } $name, $query, $schedule // ()) . ');';
}

sub _pick (@choices) { return $choices[ rand @choices ] }

sub _condition ($r)
{
	return _pick("$r.x > 2", "$r.k IS NULL", "$r.t IS NOT NULL", "$r.y < 3 OR $r.x = 1", "$r.t <> 'b'", "$r.k IN (1, 2, 4)");
}

sub _join ($operand)
{
	my @aliases = map { "r$_" } 0 .. _pick(1, 1, 1, 2);
	my $from = $operand->() . ' r0';
	for my $i (1 .. $#aliases)
	{
		my ($old, $new) = (_pick(@aliases[ 0 .. $i - 1 ]), $aliases[$i]);
		my $on = _pick(("$old.k = $new.k") x 3, "$old.x = $new.k", "$old.t = $new.t AND $old.k = $new.x");
		$on .= ' AND (' . _pick("$old.x < $new.x", _condition($old), _condition($new)) . ')' if rand() < 0.3;
		$from .= ' ' . _pick(qw(INNER INNER LEFT LEFT LEFT RIGHT FULL)) . ' JOIN ' . $operand->() . " $new ON $on";
	}
	my ($k, $x, $y, $t, $other) = map { _pick(@aliases) } 1 .. 5;
	my $where = rand() < 0.3 ? ' WHERE ' . _condition(_pick(@aliases)) : '';
	return "SELECT $k.k, " . _pick("$x.x", "coalesce($x.x, $other.k, 0) AS x") . ", $y.y, $t.t FROM $from$where";
}

# Sums lose their trailing zeros, or which of two equal ones stands for a group would be open.
sub _group ($operand)
{
	my $filter = sub { rand() < 0.3 ? ' FILTER (WHERE ' . _condition('r') . ')' : '' };
	my %keys = _pick([ k => 'r.k' ], [ k => 'r.k' ], [ t => 'r.t' ], [ k => 'r.x % 2', t => 'r.t' ], [ y => 'r.y' ], [])->@*;
	my %column = (
		k => _pick('count(*)', 'count(r.t)', 'min(r.k)') . $filter->() . '::int % 6',
		x => _pick('sum(r.x)', 'max(r.x)', 'count(r.y)', 'count(DISTINCT r.x)') . $filter->() . '::int',
		y => 'trim_scale(' . _pick('sum(r.y)', 'avg(r.y)', 'avg(r.x)', 'min(r.y)', 'max(r.y)') . $filter->() . ')',
		t => _pick('min(r.t)', 'max(r.t)') . $filter->(),
		%keys);
	return 'SELECT ' . join(', ', map { "$column{$_} AS $_" } qw(k x y t)) . ' FROM ' . $operand->() . ' r'
	  . (%keys ? ' GROUP BY ' . join(', ', @keys{ sort keys %keys }) : '')
	  . (rand() < 0.3 ? ' HAVING ' . _pick('count(*) > 1', 'sum(r.x) < 9', 'max(r.y) > 1') : '');
}

# Like each of the tables, its result has the columns k and x (int), y (numeric) and t (text).
sub random_query ($depth, @tables)
{
	my $operand = sub { $depth > 1 && rand() < 0.5 ? '(' . random_query($depth - 1, @tables) . ')' : _pick(@tables) };
	my $plain = sub { 'SELECT k, x, y, t FROM ' . $operand->() . ' r' };
	return _pick(
		sub { 'SELECT k, x + 1 AS x, y, upper(t) AS t FROM ' . $operand->() . ' r WHERE ' . _condition('r') },
		sub { 'SELECT DISTINCT k, x / 3 AS x, NULL::numeric AS y, t FROM ' . $operand->() . ' r' },
		sub { $plain->() . _pick(' UNION ALL ', ' UNION ALL ', ' UNION ') . $plain->() },
		(sub { _join($operand) }) x 4, (sub { _group($operand) }) x 3)->();
}

1;
