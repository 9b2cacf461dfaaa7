# How match_groups grows with the rows, and how it compares with the self join that one would write.
package Bench::Group::Matching;

use v5.36;
use Bench::Catalog qw(benchmark entry in_unit);
use Carp;
use POSIX qw(ceil);

my $RULE = 'similarity(a.name, b.name) > 0.6 AND levenshtein(a.street, b.street) <= 2';

# Made-up firms, about 25 to a postcode.  Each fifth row is the one before it with a letter dropped.
sub firms ($name, $rows)
{
	return $name => { name => $name, rows => $rows, setup => 'SELECT', target => <<~"SQL" };
		CREATE EXTENSION IF NOT EXISTS replication CASCADE;
		CREATE EXTENSION pg_trgm;
		CREATE EXTENSION fuzzystrmatch;
		CREATE TABLE firms AS
		SELECT n AS id, CASE WHEN n = firm THEN name ELSE overlay(name PLACING '' FROM 2 + n % 17 FOR 1) END AS name,
			left(md5((-firm)::text), 12) AS street, abs(hashint4(firm) % ${\ ceil($rows / 25)}) AS postcode
		FROM generate_series(1, $rows) n, LATERAL (SELECT n - (n % 5 = 0)::int AS firm) f,
			translate(left(md5(firm::text), 24), '0123456789', 'ghiklmnors') name;
		VACUUM (FREEZE, ANALYZE) firms;
		SQL
}

sub works ($class, $scale)
{
	return (firms(matching => ceil(100_000 * $scale)), firms(large_matching => ceil(1_000_000 * $scale)));
}

# $query counts the rows that repeat another.
sub finding ($work, $label, $query)
{
	my $measure = sub ($trial) {
		my $found;
		$trial->target->sql($trial->work->{target});
		my $figures = $trial->timed(sub { $found = $trial->target->sql($query) });
		croak "$label found $found duplicates" if $found != int($trial->work->{rows} / 5);
		return $figures;
	};
	return { entry($work, $label, $measure)->%*, needs_extension => 1 };
}

sub grouping ($work)
{
	return finding($work, 'match_groups',
		"SELECT count(*) - count(DISTINCT group_id) FROM replication.match_groups('firms', 'id', '$RULE', 'postcode')");
}

sub contests ($class)
{
	my $join = finding('matching', 'self join',
		"SELECT count(*) FROM firms a JOIN firms b ON a.postcode = b.postcode AND a.id < b.id AND $RULE");
	my @contests = (
		benchmark('matching', 'Find duplicates', grouping('matching'), { entry => $join, goal => 1 }),
		in_unit('us a row', benchmark('large_matching', 'Find duplicates among 10 times the rows',
			grouping('large_matching'), { entry => grouping('matching'), label => 'usual size', goal => 1 / 1.3 })));
	return map { +{ %$_, floor => undef } } @contests;
}

1;
