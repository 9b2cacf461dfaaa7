# CSV files as people save and type them give the rows of a clean one, or an error that names the cause.
use v5.36;
use Replication::Test;
use Replication::Test::Wrapper qw(wrapper_flow save_file folder);
use Test::More;

my (undef, $server) = start_servers(target => 'replication.poll_interval = 100ms');
my $target = $server->new_database('csv');
$target->sql('CREATE EXTENSION file_fdw; CREATE DOMAIN cents AS numeric(10, 2)');

my $COLUMNS = 'id int, item_name text, price numeric';
my ($NAMED, $SKIP) = (q{, header 'match'}, q{, header 'true'});
my $HEADER = "id,item_name,price\n";
my $ROWS = qq{1,Anvil,120.50\n2,"Bolt",0.15\n3,,18\n};
my $FILE = $HEADER . $ROWS;
my $CLEAN = '(1,Anvil,120.50) (2,Bolt,0.15) (3,,18)';
my $MARK = "\xEF\xBB\xBF";

# A name, the file, the rows, and unless they are as usual the options and the columns.
my @READ = (
	[ 'a byte order mark', $MARK . $FILE, $CLEAN ],
	[ 'one before a row', $MARK . $ROWS, $CLEAN, '' ],
	[ 'semicolons', $FILE =~ tr/,/;/r, $CLEAN ],
	[ 'tabs', $FILE =~ tr/,/\t/r, $CLEAN ],
	[ 'semicolons without a header', $ROWS =~ tr/,/;/r, $CLEAN, '' ],
	[ 'semicolons under other names', "Nr;Name;Preis\n" . $ROWS =~ tr/,/;/r, $CLEAN, $SKIP ],
	[ 'a line for Excel', "sep=;\n" . $FILE =~ tr/,/;/r, $CLEAN ],
	[ 'titles', qq{"Best" prices\n"of\n2024",,\n\n$FILE}, $CLEAN, $SKIP ],
	[ 'empty rows', "$FILE\n,,\n  \n" =~ s/^2/\n2/mr, $CLEAN ],
	[ 'but for rows of nulls that were asked for', "$FILE\n,,\n", "(,,) $CLEAN", "$NAMED, null ''" ],
	[ 'all kinds of line end', "id,item_name,price\r\n1,Anvil,120.50\r2,Bolt,0.15\n3,,18", $CLEAN ],
	[ 'names as words', qq{ID ,"Item\nName",Price\n$ROWS}, $CLEAN ],
	[ 'moved and further columns', "price,note,item_name,id,\n1.5,x,Nut,1,\n", '(1,Nut,1.5)', $SKIP ],
	[ 'a skipped line with more names than there are fields', "id,item_name,price,\n$ROWS", $CLEAN, $SKIP ],
	[ 'spaces after separators', $FILE =~ s/,/, /gr, $CLEAN ],
	[ 'spaces in a value', qq{${HEADER}1, a ,1\n2, "b,c" ,2\n}, '(1," a ",1) (2," b,c ",2)' ],
	[ 'inches', qq{${HEADER}1,12" nail,1\n2,3" nail,2\n}, '(1,"12"" nail",1) (2,"3"" nail",2)' ],
	[ q{the line that ends COPY's data}, $FILE =~ s/^2/\\.\n2/mr, $CLEAN ],
	[ 'decimal commas', "id;item_name;price\n1;a,b;1,234\n2;c;-0,5\n", '(1,"a,b",1.234) (2,c,-0.5)' ],
	[ 'decimal points that another row confirms', "1;a;1.234\n2;b;0.5\n", '(1,a,1.234) (2,b,0.5)', '' ],
	[ 'or the options', "1;a;1.234\n", '(1,a,1.234)', q{, delimiter ';'} ],
	[ 'thousands', "1;a;-1.234,5\n2;b;1.234.567\n3;c;1,234\n", '(1,a,-1234.5) (2,b,1234567) (3,c,1.234)', '' ],
	[ 'with commas', qq{1,a,"12,345.678"\n2,b,"1,000,000"\n3,c,1.234e2\n}, '(1,a,12345.678) (2,b,1000000) (3,c,123.4)', '' ],
	[ 'days first, as a later row shows', "4.3.2024\n31.01.2024\n", '(2024-01-31) (2024-03-04)', '', 'day date' ],
	[ 'or an earlier one', "31/01/2024\n04/03/2024\n", '(2024-01-31) (2024-03-04)', '', 'day date' ],
	[ 'months first', "3/4/2024 1:05 PM\n1/31/2024\n", '("2024-01-31 00:00:00") ("2024-03-04 13:05:00")', '', 'at timestamp' ],
	[ 'a day that equals its month', "03/03/2024\n", '(2024-03-03)', '', 'day date' ],
	[ 'zeros beyond the scale', "1.500\n25e-2\n", '(0.25) (1.50)', '', 'price cents' ],
	[ 'dates with their year', "4 Mar 2024\n2024/3/5\ninfinity\n", '(2024-03-04) (2024-03-05) (infinity)', '', 'day date' ],
	[ 'whole lines', "a;b\n\\.\n\nline\n", '("\\\\.") () (a;b) (line)', q{, null ''}, 'line text' ],
	[ 'a separator within a character', "\x83\x7C|b\n", "(\xE3\x83\x9D,b)", q{, encoding 'SJIS'}, 'a text, b text' ],
	[
		'options of columns', qq{1,,""\n}, '(1,"",)', '',
		q{id int, a text OPTIONS (force_not_null 'on'), b text OPTIONS (force_null 'on')}
	]);

# The same, with an error for the rows.
my @REFUSED = (
	[ 'a bad value', qq{Title\n\n${HEADER}1,"a\nb",1\n\n2,c,much\n}, qr/numeric.*line 7, column price: "much"/ ],
	[ 'a bad byte', "Title\n$FILE" . "4,a,1\n" x 60 . "5,B\xF6lt,1\n", qr/invalid byte.*line 66/ ],
	[ 'an unquoted comma', "${FILE}4,Nut, small,\n", qr/extra data.*4 of 3 fields.*line 5/ ],
	[ 'a note', "${FILE}Prices may change\n", qr/missing data.*"Prices may change".*line 5/ ],
	[ 'an open quote', qq{${FILE}4,"Nut,1\n5,Pin,2\n}, qr/begins with a quote.*line 5/ ],
	[ 'one that a later line closes', qq{${FILE}4,"Nut,1\n5,"Pin",2\n}, qr/begins with a quote.*line 5/ ],
	[ 'one in a skipped line', qq{"Nr,Name,Preis\n$ROWS}, qr/begins with a quote.*line 1/, $SKIP ],
	[ 'a renamed column', "Title\n" . $FILE =~ s/price/cost/r, qr/no header line with column "price".*line 2/ ],
	[ 'a name that comes twice', "id,item_name,price,Price\n", qr/column "price" twice/ ],
	[ 'rows above the header', $ROWS . $HEADER, qr/a title or a row.*header is line 4.*line 1/ ],
	[ 'another separator than was set', $FILE =~ tr/,/;/r, qr/no header line/, "$NAMED, delimiter ','" ],
	[ 'a point that may group', "1;a;7\n2;b;1.234\n", qr/"1.234" could have.*line 2, column price/, '' ],
	[ 'a comma that may group', qq{${FILE}4,a,"1,234"\n}, qr/"1,234" could have.*line 5/ ],
	[ 'a point among decimal commas', "1;a;1.234\n2;b;0,5\n", qr/"1.234" could have/, q{, delimiter ';'} ],
	[ 'groups of another size', "1;a;1.23,4\n", qr/invalid input.*"1.23,4"/, '' ],
	[ 'two decimal marks', "1;a;1.234,5.6\n", qr/invalid input.*"1.234,5.6"/, '' ],
	[ 'a day that may be a month', "01.01.2024\n04.03.2024\n", qr/"04.03.2024" could begin with.*line 2/, '', 'day date' ],
	[ 'dates in both orders', "31/01/2024\n04/03/2024\n01/31/2024\n", qr/could begin with.*line 2/, '', 'day date' ],
	[ 'digits beyond the scale', "1.5\n0.125\n", qr/"0.125" would be rounded.*line 2/, '', 'price numeric(10, 2)' ],
	[ q{or a domain's}, "1e-3\n", qr/would be rounded/, '', 'price cents' ],
	[ q{or a time's}, "2024-03-04 10:00:00.5\n", qr/would be rounded/, '', 'at timestamp(0)' ],
	[ 'a short year', "03/04/24\n", qr{"03/04/24" does not show.*line 1}, '', 'day date' ],
	[ 'one without marks', "20240304\n030424\n", qr{"030424" does not show.*line 2}, '', 'day date' ],
	[ 'one with a time', "04-Mar-24 10:00:00.1234+0100\n", qr/does not show/, '', 'at timestamptz' ],
	[ 'an empty line in one column', "a\n\nb\n", qr/a null or no row.*line 2/, '', 'line text' ]);

sub file_flow ($name)
{
	$target->sql("CREATE SCHEMA $name; CREATE SCHEMA ${name}_copy");
	return wrapper_flow($target, $name, 'FOREIGN DATA WRAPPER file_fdw', target_schema => "${name}_copy");
}

sub declaration ($flow, $table, $case)
{
	my (undef, $content, undef, $options, $columns) = @$case;
	my ($name, $path) = ($flow->name, save_file("$table.csv", $content));
	return "CREATE FOREIGN TABLE $name.$table (@{[ $columns // $COLUMNS ]}) SERVER $name"
	  . " OPTIONS (filename '$path', format 'csv' @{[ $options // $NAMED ]});";
}

sub rows_of ($table)
{
	return $target->sql(qq{SELECT string_agg(t::text, ' ' ORDER BY t::text COLLATE "C") FROM $table t});
}

sub as_saved ()
{
	my $flow = file_flow('saved');
	$target->sql(join '', map { declaration($flow, "t$_", $READ[$_]) } keys @READ);
	$flow->add_schema('saved')->start->sync;
	is(rows_of("saved_copy.t$_"), $READ[$_][2], $READ[$_][0]) for keys @READ;
	return $flow->drop;
}

sub ambiguous ()
{
	for my $number (keys @REFUSED)
	{
		my ($flow, $case) = (file_flow("bad$number"), $REFUSED[$number]);
		$target->sql(declaration($flow, 'bad', $case));
		$flow->add_schema($flow->name)->start->fails_with($case->[2], $case->[0]);
	}
	return like($target->sql(q{SELECT remedy FROM replication.flow_status WHERE last_error ~ 'a null or no row'}),
		qr/option null ''/, 'the remedy is that of the cause');
}

# Values of all the characters that matter, in files of many buffers.
sub as_copy_writes ()
{
	my $flow = file_flow('written');
	my @dialects = ('', q{, delimiter ';', null 'a'}, q{, quote '''', escape '\'}, q{, delimiter ' ', encoding 'LATIN1'});
	$target->sql(<<~'SQL');
		CREATE FUNCTION noise(int) RETURNS text RETURN (
			SELECT string_agg(substr(E'a\u00e4 ,;"''\\.\t\r\n', 1 + abs(hashint4($1 * 9 + i)) % 13, 1), '')
			FROM generate_series(1, abs(hashint4($1)) % 7) i);
		CREATE TABLE noise AS SELECT noise(n) AS a, n, noise(-n) AS b FROM generate_series(1, 30000) n;
		INSERT INTO noise VALUES (repeat(E'long"\r\n', 200000), 0, repeat('wide', 300000));
		SQL
	for my $number (keys @dialects)
	{
		$target->sql(declaration($flow, "t$number", [ '', '', '', $dialects[$number], 'a text, n int, b text' ])
			  . "COPY noise TO '@{[ folder() ]}/t$number.csv' (format 'csv' $dialects[$number])");
	}
	$flow->add_schema('written')->start;
	$flow->converges('what COPY has written is read as it was',
		map { [ 'SELECT md5(t::text) FROM noise t', "SELECT md5(t::text) FROM written_copy.t$_ t" ] } keys @dialects);
	return $flow->drop;
}

sub program ()
{
	my ($flow, $path) = (file_flow('piped'), save_file('piped.csv', "Title\n$FILE"));
	$target->sql(qq{CREATE FOREIGN TABLE piped.t ($COLUMNS) SERVER piped OPTIONS (program 'cat $path', format 'csv' $NAMED)});
	$flow->add_schema('piped')->start->sync->is(rows_of('piped_copy.t'), $CLEAN, q{a program's output is read alike});
	$target->sql(qq{ALTER FOREIGN TABLE piped.t OPTIONS (SET program 'head -n 4 $path; exit 3')});
	$flow->fails_with(qr/program .* failed.*exit code 3/, 'one that fails stops the flow');
	return $flow->is(rows_of('piped_copy.t'), $CLEAN, 'before a row is lost');
}

sub archived ()
{
	my $flow = file_flow('archived');
	$target->sql(declaration($flow, 'archived', [ '', "1,a\n", '', '', 'id int, kind text' ]));
	$flow->add_table('archived.archived', key => '{id}', on_delete => 'ignore')->start->sync->pause;
	$target->sql('ALTER FOREIGN TABLE archived.archived ALTER id TYPE bigint');
	save_file('archived.csv', "3000000000,a\n");
	$flow->resume->sync->is(rows_of('archived_copy.archived'), '(1,a) (3000000000,a)', 'a wider key changes no retained row');
	return $flow->drop;
}

sub as_a_query ()
{
	my $flow = file_flow('asked');
	$target->sql(declaration($flow, 'asked', [ '', $FILE =~ s/0.15/unread/r ]) . <<~'SQL');
		CREATE ROLE clerk LOGIN;
		GRANT USAGE ON FOREIGN SERVER asked TO clerk;
		GRANT ALL ON SCHEMA asked, asked_copy TO clerk;
		GRANT SELECT ON asked.asked TO clerk;
		SET ROLE clerk;
		SELECT replication.create_flow('clerk', source => 'asked', target_schema => 'asked_copy', capture => 'watermark');
		SELECT replication.add_table('clerk', 'asked.asked', key => '{id}', watermark => 'id', exclude_columns => '{price}');
		SQL
	$flow = $flow->with(name => 'clerk')->start->sync;
	$flow->is(rows_of('asked_copy.asked'), '(1,Anvil) (2,Bolt) (3,)', 'a column that is left out is not converted');
	save_file('asked.csv', "$FILE\n4,Nut,1\n" =~ tr/,/;/r);
	$target->wait_for('SELECT max(id) FROM asked_copy.asked', 4);
	$target->sql('REVOKE SELECT ON asked.asked FROM clerk');
	return $flow->fails_with(qr/permission denied|may not read/, 'a poll takes the privilege of a query');
}

as_saved();
ambiguous();
as_copy_writes();
program();
archived();
as_a_query();
done_testing();
