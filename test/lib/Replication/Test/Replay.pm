# What the tests of outbound targets share: tables, changes to them, and a reader of records.
#
#     $source->sql(sample_tables());
#     ...
#     for my $step (sample_changes())
#     {
#         $source->sql($step->{sql});
#         ...
#         is(replay_differences($source, { map { $_ => [ records_of($_) ] } sample_names() }), '', $step->{name});
#     }
package Replication::Test::Replay;

use v5.36;
use Exporter 'import';
use Replication::Test::Util qw(literal);

our @EXPORT_OK = qw(replay_differences sample_changes sample_names sample_tables);

# Each column of the table "typed": its type, and values in its text form.
my @TYPED = (
	[ boolean => 't', 'f' ],
	[ smallint => -32768, 32767 ],
	[ integer => -2147483648, 2147483647 ],
	[ bigint => '-9223372036854775808', '9223372036854775807', '9007199254740993' ],
	[ real => qw(0.1 -0 NaN Infinity -Infinity 3.4028235e38 1e-45) ],
	[ float8 => qw(0.1 -0 NaN Infinity -Infinity 1.7976931348623157e308 5e-324) ],
	[ 'numeric(4,2)' => qw(0 -99.99 0.01 10) ],
	[ 'numeric(9,0)' => qw(999999999 -10000) ],
	[ 'numeric(18,5)' => qw(9999999999999.99999 -0.00001 100000000) ],
	[ 'numeric(38,9)' => '-' . '9' x 29 . '.' . '9' x 9, '0.000000001', '1e20' ],
	[ 'numeric(60,10)' => '9' x 50 . '.0123456789' ],
	[ numeric => qw(1.0 1.00 NaN Infinity -Infinity 1e100 1e-100) ],
	[ money => '-92233720368547758.08', '1.5' ],
	[ text => '', ' ', 'NULL', '\N', '\.', qq{a,b;"c"\t\\d\r\ne\x01\x1f}, 'größe 日本語 🐘', 'x' x 100 ],
	[ 'varchar(5)' => 'abcde', '' ],
	[ 'char(4)' => 'ab', '' ],
	[ name => 'a name' ],
	[ '"char"' => 'q', '"' ],
	[ bytea => '\x', '\x00ff0a2c22', '\x' . 'c3' x 40 ],
	[ date => qw(2024-02-29 0001-01-01 9999-12-31 1969-12-31 infinity -infinity) ],
	[ time => qw(00:00 23:59:59.999999) ],
	[ timetz => '12:00:00.5+05:30' ],
	[ timestamp => '2024-02-29 01:02:03.000004', '1969-12-31 23:59:59.999999', qw(0001-01-01 infinity -infinity) ],
	[ timestamptz => '2024-02-29 01:02:03.000004+02', '9999-12-31 23:59:59Z', qw(infinity -infinity) ],
	[ interval => '1 year -2 days 00:00:00.000001', '0', '-1 month' ],
	[ uuid => 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '00000000-0000-0000-0000-000000000001' ],
	[ json => qq({"a":  1,\n"a": [1.0]}), 'null', '"text"' ],
	[ jsonb => '{"a": {"b": [1, null, "é"]}}', 'null', '[1]' ],
	[ xml => '<a b="c">d</a>' ],
	[ inet => '192.0.2.1/24', '2001:db8::1' ],
	[ macaddr => '08:00:2b:01:02:03' ],
	[ varbit => '', '00101' ],
	[ oid => 4294967295 ],
	[ point => '(1.5,-2)' ],
	[ tsvector => 'a:1 b:2' ],
	[ int4range => '[1,5)', 'empty' ],
	[ 'integer[]' => '{}', '{1,NULL,3}', '{NULL}' ],
	[ 'text[]' => '{"","NULL",NULL,"a,\"b\\\\ {c}"}', '{é}' ],
	[ 'numeric(6,2)[]' => '{1.5,NULL,-0.01}' ],
	[ 'timestamptz[]' => '{"2024-01-01 00:00Z",infinity}' ],
	[ 'jsonb[]' => '{"{\"a\": 1}","null",NULL}' ],
	[ 'bytea[]' => '{"\\\\x00ff",NULL}' ],
	[ mood => 'sad', 'so, so' ],
	[ 'mood[]' => '{sad,"so, so"}' ],
	[ positive => 7 ],
	[ pair => '(1,"a b")', '(,)' ]);
my $TYPED_ROWS = 9;

# Hardly compressible, so that it is stored out of line.
my $LARGE = q{(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)};

sub sample_names () { return qw(typed orders keyless) }

sub sample_tables ()
{
	my $columns = join ', ', map { "c$_ $TYPED[$_][0]" } keys @TYPED;
	return <<~"SQL";
		CREATE TYPE mood AS ENUM ('sad', 'so, so');
		CREATE DOMAIN positive AS int CHECK (VALUE > 0);
		CREATE TYPE pair AS (n int, t text);
		CREATE TABLE typed (id int PRIMARY KEY, $columns);
		@{[ _insert_typed(0) ]};
		CREATE TABLE orders (id int PRIMARY KEY, amount int, note text, spare text);
		INSERT INTO orders SELECT n, n, CASE WHEN n <= 3 THEN $LARGE END, 'x' FROM generate_series(1, 3000) n;
		CREATE TABLE keyless (a int, b text);
		INSERT INTO keyless VALUES (1, 'twin'), (1, 'twin'), (2, NULL);
		SQL
}

sub sample_changes ()
{
	return (
		{ name => 'inserts, updates and deletes', sql => <<~"SQL" },
				@{[ _insert_typed(100) ]};
				UPDATE typed SET c0 = NOT c0 WHERE id < 100;
				DELETE FROM typed WHERE id IN (0, 101);
				UPDATE orders SET amount = amount + 1 WHERE id <= 10;
				UPDATE orders SET amount = amount + 1 WHERE id <= 5;
				UPDATE orders SET id = -id WHERE id IN (2, 20);
				BEGIN; INSERT INTO orders VALUES (2, 0, 'brief'); DELETE FROM orders WHERE id IN (2, 30); COMMIT;
				DELETE FROM keyless WHERE ctid = (SELECT min(ctid) FROM keyless WHERE a = 1);
				UPDATE keyless SET b = '' WHERE a = 2;
				INSERT INTO keyless VALUES (3, 'new'), (3, 'new');
				SQL
		{ name => 'TRUNCATE and new layouts', sql => <<~'SQL' },
				BEGIN; INSERT INTO keyless VALUES (4, 'lost'); TRUNCATE keyless; INSERT INTO keyless VALUES (5, 'kept'); COMMIT;
				UPDATE orders SET amount = 0 WHERE id = 40;
				ALTER TABLE orders ADD extra date, DROP spare;
				UPDATE orders SET extra = '2024-01-01' WHERE id IN (1, 41);
				SQL
		{ name => 'a reload, after DDL that changes rows', sql => <<~'SQL' });
				ALTER TABLE orders ALTER amount TYPE bigint USING amount * 10000000000;
				DELETE FROM orders WHERE id BETWEEN 100 AND 200;
				SQL
}

sub _insert_typed ($first_id)
{
	my $row = sub ($n) {
		join ', ', $first_id + $n, map { literal($_->[ $n + 1 ]) } @TYPED;
	};
	return 'INSERT INTO typed VALUES ' . join ', ', map { '(' . $row->($_) . ')' } 0 .. $TYPED_ROWS - 1;
}

# Gives, for each table in pg_temp.records, the source's rows as operation "S" and the records that
# count, with their keys and rows in PostgreSQL's text.  A column that a record lacks is NULL.
my $DECODE = <<~'SQL';
	CREATE FUNCTION pg_temp.as_text(v json, nested bool = false) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
		IF json_typeof(v) = 'array' THEN
			RETURN (SELECT '{' || coalesce(string_agg(pg_temp.as_text(e, true), ','), '') || '}' FROM json_array_elements(v) e);
		END IF;
		RETURN CASE WHEN nested THEN coalesce('"' || regexp_replace(v #>> '{}', '["\\]', '\\\&', 'g') || '"', 'NULL')
			ELSE v #>> '{}' END;
	END $$;
	SELECT format($$COPY (
			SELECT %1$L, 'S', NULL, NULL, ROW(%3$s)::text FROM %2$s UNION ALL
			SELECT %1$L, __op, __seq, ROW(%4$s)::text, ROW(%3$s)::text
			FROM (SELECT r->>'__operation_type' AS __op, r->>'__sequence_number' AS __seq, %5$s
				FROM records WHERE name = %1$L AND coalesce((r->>'__sequence_number')::int8, -1) >=
					(SELECT coalesce(max((r->>'__sequence_number')::int8), -1) FROM records
					 WHERE name = %1$L AND r->>'__operation_type' = 'T')) decoded) TO STDOUT$$,
		name, name::regclass, string_agg(quote_ident(attname), ', '),
		coalesce(string_agg(quote_ident(attname), ', ') FILTER (WHERE attnum = ANY (conkey)), string_agg(quote_ident(attname), ', ')),
		string_agg(format('pg_temp.as_text(r->%L)::%s AS %1$I', attname, format_type(atttypid, -1)), ', '))
	FROM unnest(:'names'::text[]) name
		JOIN pg_attribute ON attrelid = name::regclass AND attnum > 0 AND NOT attisdropped
		LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
	GROUP BY name \gexec
	SQL

# $records maps names of source tables to lists of flat records in any order, each a JSON text in UTF-8.
# A value may also be a string in PostgreSQL's notation.  Describes what is wrong, or returns ''.
# With "repeats", a record may occur again if it has the same number and row.  With "upserts", an
# insert replaces the row that has its key.
sub replay_differences ($source, $records, %options)
{
	my @names = sort keys %$records;
	my $lines = '';
	for my $name (@names) { $lines .= "$name\x02$_\n" for $records->{$name}->@* }
	my $decoded = $source->sql(<<~"SQL" . "$lines\\.\n$DECODE");
		SET TimeZone = 'UTC'; SET lc_monetary = 'C';
		SELECT @{[ literal(\@names) ]} AS names \\gset
		CREATE TEMP TABLE records (name text, r json);
		COPY records FROM STDIN (FORMAT csv, DELIMITER E'\\x02', QUOTE E'\\x01');
		SQL

	my %tables = map { $_ => [] } @names;
	for my $line (split /\n/, $decoded)
	{
		my %entry;
		@entry{qw(table operation sequence key row)} = split /\t/, $line;
		push $tables{ $entry{table} }->@*, \%entry;
	}
	my @faults;
	for my $name (@names)
	{
		push @faults, map { "$name: $_" } _replay($tables{$name}, @options{qw(repeats upserts)});
	}
	splice @faults, 10 if @faults > 10;
	return join '', map { substr($_, 0, 1500) . "\n" } @faults;
}

sub _replay ($entries, $repeats, $upserts)
{
	my (%rows, %seen, %surplus, @faults);
	my @loads = grep { $_->{operation} eq 'L' } @$entries;
	my @changes = grep { $_->{operation} !~ /[LS]/ } @$entries;
	return 'loads, and only they, must have no number'
	  if grep({ $_->{sequence} ne '\N' } @loads) || grep { $_->{sequence} !~ /\A\d+\z/ } @changes;

	push $rows{ $_->{key} }->@*, $_->{row} for @loads;
	for my $change (sort { $a->{sequence} <=> $b->{sequence} } @changes)
	{
		my $earlier = $seen{ $change->{sequence} };
		$seen{ $change->{sequence} } = "$change->{operation} $change->{row}";
		next if $repeats && defined $earlier && $earlier eq $seen{ $change->{sequence} };
		delete $rows{ $change->{key} } if $upserts && $change->{operation} eq 'I';
		push @faults, defined $earlier ? "number $change->{sequence} occurs twice" : _apply(\%rows, $change);
	}
	$surplus{$_}++ for map { @$_ } values %rows;
	$surplus{ $_->{row} }-- for grep { $_->{operation} eq 'S' } @$entries;
	return @faults,
	  map { sprintf '%+d after the replay: %s', $surplus{$_}, $_ } grep { $surplus{$_} } sort keys %surplus;
}

# Returns a fault, or nothing.
sub _apply ($rows, $change)
{
	my $operation = $change->{operation};
	return if $operation eq 'T';
	my $held = $rows->{ $change->{key} } //= [];
	my $before = $operation eq 'I' ? undef : pop @$held;
	push @$held, $change->{row} if $operation ne 'D';

	return "$operation of a row that is not there: $change->{row}" if $operation ne 'I' && !defined $before;
	return "D of $change->{row}, where the row was $before" if $operation eq 'D' && $before ne $change->{row};
	return;
}

1;
