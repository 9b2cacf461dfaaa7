# Transfers on MariaDB and MySQL balance in every read of the target: while ranges are loaded at
# different times, during verify, and through crashes of either server.
# Needs: mariadb mysql
use v5.36;
use Replication::Test qw(seed_random);
use Replication::Test::MySQL;
use Test::More;

my $ACCOUNTS = 10_000;
my $BANK = <<~'SQL';
	CREATE TABLE accounts (id int PRIMARY KEY, balance int, filler char(60));
	CREATE TABLE cards (code varchar(32) CHARACTER SET latin1 PRIMARY KEY, account int, KEY (account));
	CREATE TABLE transfers (amount int);
	CREATE TABLE total (id int PRIMARY KEY, amount int);
	INSERT INTO accounts WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 99)
	SELECT 100 * a.i + b.i, 0, MD5(a.i) FROM n a, n b;
	INSERT INTO cards SELECT IF(id % 2, MD5(id), UPPER(MD5(id))), id FROM accounts;
	INSERT INTO total SELECT id, 0 FROM accounts WHERE id < 50;
	ANALYZE TABLE accounts, cards;
	SQL

# Each also moves a card to another range of keys, by an update or by a delete and an insert.
my $TRANSFER = <<~"SQL";
	SET \@account = FLOOR(RAND() * $ACCOUNTS), \@amount = FLOOR(RAND() * 100);
	START TRANSACTION;
	UPDATE accounts SET balance = balance + \@amount WHERE id = \@account;
	UPDATE total SET amount = amount + \@amount WHERE id = \@account % 50;
	INSERT INTO transfers VALUES (\@amount);
	UPDATE cards SET code = MD5(RAND()) WHERE account = \@account;
	DELETE FROM cards WHERE account = \@account % 50;
	INSERT INTO cards VALUES (MD5(RAND()), \@account % 50);
	DO SLEEP(0.005);
	COMMIT
	SQL
my $BALANCES = <<~"SQL";
	SELECT sum(balance) = (SELECT sum(amount) FROM total) AND sum(balance) = (SELECT sum(amount) FROM transfers)
		AND (SELECT count(*) FROM cards) = $ACCOUNTS FROM accounts;
	SQL

sub start_writers ($source)
{
	my @stops = map { $source->start_writer($TRANSFER) } 1 .. 3;
	$source->wait_for('SELECT COUNT(*) > 0 FROM transfers');
	return sub (@arguments) { $_->(@arguments) for @stops };
}

sub keeps_balancing ($flow, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $transfers = sub { $flow->target->sql('SELECT count(*) FROM transfers') };
	my ($first, $reads) = ($transfers->(), '');
	$flow->wait_until('more transfers',
		sub { $reads .= $flow->target->sql($BALANCES x 5); $transfers->() > $first + 50 });
	return $flow->like($reads, qr/\A[t\n]+\z/, $name);
}

sub transfers ($server)
{
	my $flow = new_mysql_flow('bank', $server, max_load_rate => 2000, load_workers => 2);
	my ($source, $target_server) = ($flow->source, $flow->target->server);
	$source->sql($BANK);
	my $stop = start_writers($source);

	$flow->add_database->start->wait_for_rows_loaded(1);
	$flow->is(
		$flow->target->sql('SELECT count(DISTINCT table_id) FROM replication.load_tasks WHERE detail ~ $$>=.*<$$'),
		2, 'integer and text keys are loaded in ranges');
	keeps_balancing($flow->call('alter_flow', max_load_rate => 10_000)->sync, 'after a load under writes');
	$flow->is($flow->events('reconcile') . $flow->events('mismatch'), '', 'which needed no mending');
	for my $round (1 .. 2)
	{
		$flow->is(
			$flow->target->sql('SELECT count(*), sum(missing + extra + different) FROM ' . $flow->call_text('verify')),
			'4|0',
			'verify finds nothing under writes'
		);
	}

	$target_server->crash_and_restart;
	keeps_balancing($flow, 'after a crash of the target');

	my $cut = new_mysql_flow('cut', $server, source => $source, max_load_rate => 2000)->add_database->start;
	$cut->wait_for_rows_loaded(1000 + int rand 2000);
	$server->crash_and_restart;
	$stop->(0);
	$stop = start_writers($source);
	keeps_balancing($flow->sync, 'after a crash of the source');
	keeps_balancing($cut->call('alter_flow', reset => ['max_load_rate'])->sync, 'after a load that this cut');
	$cut->like($cut->events('load'), qr/resumes/, 'and that was resumed');

	$stop->();
	$_->converges('all ends equal') for $flow, $cut;
	$flow->is($flow->events('gap') . $flow->events('reconcile') . $flow->events('mismatch'), '', 'with no mending');
	$_->drop for $flow, $cut;
	return;
}

sub other_sessions ($server)
{
	my $flow = new_mysql_flow('sessions', $server);
	my $source = $flow->source;
	$source->sql(<<~'SQL');
		CREATE TABLE t (n int); CREATE TABLE plain (n int) ENGINE = MyISAM;
		INSERT INTO plain WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 99) SELECT a.i FROM n a, n b;
		INSERT INTO t VALUES (1);
		SQL
	my $end_query = $source->session('DO 0', 'SELECT SLEEP(1000) FROM t');
	my $stop = $source->start_writer('INSERT INTO plain VALUES (-1); DO SLEEP(0.001)');
	$flow->like($flow->add_database->findings('warning'), qr/plain\|.*writers wait/, 'check_flow warns of MyISAM');
	$flow->start->sync;
	$stop->();
	$flow->converges('a load beside a long query, and of MyISAM under writes');
	$end_query->();
	$flow->drop;

	my $end_transaction = $source->session('BEGIN; INSERT INTO t VALUES (2)');
	my $late = new_mysql_flow('late', $server, source => $source)->add_table($flow->table('t'))->start;
	$late->wait_for_state($server->is_mariadb ? 'replicating' : 'waiting');
	$late->is($source->error('SET lock_wait_timeout = 5; INSERT INTO t VALUES (3)'),
		'', 'others write beside an open transaction');
	$end_transaction->();
	$late->converges('and the load ends', [ 'SELECT * FROM t', 'TABLE t' ]);
	$late->drop;
	return;
}

seed_random();
for my $server (start_mysql_servers(target => "replication.range_size = '100kB'"))
{
	transfers($server);
	other_sessions($server);
}
done_testing();
