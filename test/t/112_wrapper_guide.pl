# The recipes of docs/wrappers.md work as they are written, and their files may be as people save them.
# Needs: mariadb mysql-fdw ogr
use v5.36;
use IPC::Run ();
use Replication::Test;
use Replication::Test::MySQL::Server;
use Replication::Test::Page qw(run_page);
use Replication::Test::Workbook qw(workbook workbook_from_1904);
use Replication::Test::Wrapper qw(agrees folder save_file);
use Test::More;

my ($source_server, $target_server) = start_servers();
my ($erp, $target) = ($source_server->new_database('erp'), $target_server->new_database('reporting'));
my $mariadb = Replication::Test::MySQL::Server->launch('mariadb');
my @HEADER = qw(Account Amount Due);
my @COSTS = ([ 'rent', 900, \45355 ], [ 'power', 80, \45322 ], [ 'water', 20, \45323 ]);
my $PRICES = "sku,name,price,valid_from\nA-1,Anvil,1.5,2024-03-04\nB-2,Bolt,2,2024-01-31\nD-4,Drill,3,2024-02-01\n";

sub flow ($name)
{
	return bless { name => $name, target => $target, options => {} }, 'Replication::Test::Flow';
}

sub follows ($name, $change, $query, $expected)
{
	$change->();
	is(flow($name)->sync->target->sql($query), $expected, "$name follows an insert, an update and a delete");
	return agrees(flow($name), 3, 'verify is clean');
}

sub sqlite ($sql)
{
	return IPC::Run::run([ 'sqlite3', '-cmd', '.timeout 10000', folder() . '/meters.db', $sql ]) || BAIL_OUT("failed: $sql");
}

sub save_costs (@rows)
{
	return save_file('budget.xlsx', workbook('Costs', @rows));
}

sub run_guide ()
{
	$erp->sql('CREATE ROLE reader LOGIN IN ROLE pg_read_all_data');
	$mariadb->sql(q{CREATE DATABASE shop; GRANT SELECT ON shop.* TO reader@'127.0.0.1'});
	save_costs(\@HEADER, @COSTS);
	return run_page(
		'docs/wrappers.md',
		databases => { erp => $erp, target => $target },
		replace => {
			'/srv/import' => folder(),
			q{host 'erp1', dbname 'erp'} => "host '127.0.0.1', port '@{[ $source_server->port ]}', dbname '@{[ $erp->name ]}'",
			q{host 'shop1', port '3306'} => "host '127.0.0.1', port '@{[ $mariadb->port ]}'",
			q{reader@'%'} => q{reader@'127.0.0.1'},
			'mariadb shop' => 'mariadb --no-defaults --user=root --socket=' . $mariadb->socket_path . ' shop',
			'psql -XAt reporting' => 'psql -XAt -h 127.0.0.1 -p ' . $target_server->port . ' ' . $target->name });
}

sub changes ()
{
	agrees(flow('prices'), 3, 'verify is clean');
	follows(
		'budget',
		sub { save_costs(\@HEADER, [ 'gas', 7.25, \45324 ], [ 'rent', 950, \45355 ], $COSTS[1]) },
		'SELECT * FROM costs ORDER BY 1',
		"gas|7.25|2024-02-02\npower|80|2024-01-31\nrent|950|2024-03-04");
	follows(
		'meters',
		sub { sqlite(q{UPDATE readings SET pulses = pulses + 1; UPDATE readings SET meter = 'east' WHERE pulses = 9}) },
		'SELECT * FROM readings ORDER BY 1', "east|9\nnorth|5000000001\nsouth|8");
	$erp->sql(q{DELETE FROM invoices WHERE id = 1; INSERT INTO invoices VALUES (4, 'Di', 4)});
	follows(
		'turnover',
		sub { $erp->sql('UPDATE invoices SET total = 21, changed = now() WHERE id = 2') },
		'SELECT sum(total) FROM turnover', 55);
	follows('invoices', sub { }, 'SELECT sum(total) FROM invoices', 55);
	return follows(
		'shop',
		sub { $mariadb->sql(q{UPDATE shop.orders SET id = 4 WHERE id = 1; UPDATE shop.orders SET status = 'sent'}) },
		'SELECT sum(id), min(status) FROM shop.orders', '9|sent');
}

sub csv_files ()
{
	my $flow = flow('prices');
	save_file('prices.csv', $PRICES =~ s/\n/\r\n/gr);
	is($flow->sync->target->sql('SELECT sum(price), max(valid_from) FROM prices'), '6.5|2024-03-04', 'CRLF is read');
	save_file('prices.csv', "\xEF\xBB\xBFPrice list\n" . $PRICES =~ tr/,./;,/r =~ s/1,5/2,5/r . ";;;\n");
	is($flow->sync->target->sql('SELECT sum(price) FROM prices'), '7.5', 'and so is what a German spreadsheet saves');
	for my $case (
		[ 'a renamed column' => $PRICES =~ s/price/cost/r, qr/header line with column "price".*delimiter/ ],
		[ 'another encoding' => $PRICES =~ s/Bolt/B\xF6lt/r, qr/line 3.*encoding/ ],
		[ 'a short date' => $PRICES =~ s{2024-03-04}{03/04/24}r, qr{03/04/24.*year.*line 2} ])
	{
		save_file('prices.csv', $case->[1]);
		$flow->resume->like($target->error($flow->sync_text) =~ tr/\n/ /r, $case->[2], "$case->[0]: the error says so");
	}
	save_file('prices.csv', $PRICES =~ s{2024-03-04}{03/04/2024}r);
	return $flow->resume->fails_with(qr{"03/04/2024" could begin with the day or with the month}, 'nor is the order of day and month guessed');
}

sub spreadsheets ()
{
	my $flow = flow('budget');
	my $before = $target->sql('SELECT * FROM costs ORDER BY 1');
	for my $case (
		[ 'a title row' => [ ['Budget'], \@HEADER, @COSTS ], qr/column "account" does not exist/ ],
		[ 'a renamed column' => [ [qw(Account Sum Due)], @COSTS ], qr/column "amount" does not exist/ ],
		[ 'a line of totals' => [ \@HEADER, @COSTS, [ 'Total', 1000 ] ], qr/line of totals.*account/ ],
		[ 'a typed date' => [ \@HEADER, map { [ $_->@[ 0, 1 ], '03/04/2024' ] } @COSTS ], qr/iso_date/ ])
	{
		save_costs($case->[1]->@*);
		$flow->resume->fails_with($case->[2], "$case->[0] stops the flow");
	}
	save_file('budget.xlsx', workbook_from_1904('Costs', \@HEADER, @COSTS));
	$flow->resume->fails_with(qr/1904 date system/, 'so does another date system');
	return is($target->sql('SELECT * FROM costs ORDER BY 1'), $before, 'and none has reached the target');
}

sub clamped_value ()
{
	$target_server->configure(log_min_messages => 'error');
	sqlite('CREATE TABLE narrow (n integer); INSERT INTO narrow VALUES (1), (2)');
	flow('meters')->add_table('ogr_all.narrow')->sync;
	sqlite('UPDATE narrow SET n = 5000000000 WHERE n = 2');
	flow('meters')->fails_with(qr/may have altered.*It warns: .*overflow/i, q{a wrapper's warning stops the flow});
	return is($target->sql('SELECT max(n) FROM narrow'), 2, 'before the clamped value is written');
}

run_guide();
changes();
csv_files();
spreadsheets();
clamped_value();
done_testing();
