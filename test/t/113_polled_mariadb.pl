# compare, watermark and change_table on MariaDB; the last two go through mysql_fdw.
# Needs: mariadb mysql-fdw
use v5.36;
use Replication::Test::MySQL;
use Replication::Test::Wrapper qw(agrees);
use Test::More;

local $ENV{REPLICATION_MYSQL_KINDS} = 'mariadb';
my ($server) =
  start_mysql_servers(target => "replication.poll_interval = 100ms\nreplication.comparison_interval = 1h");
my $TABLE = <<~'SQL';
	CREATE TABLE t (code varchar(9) PRIMARY KEY, n int, changed datetime DEFAULT '2024-01-01');
	INSERT INTO t (code, n) VALUES ('a', 1), ('b', 2), ('c', 3), ('d', 4), ('it''s \\', 5);
	SQL
my @SAME = ([ ('SELECT code, n, changed FROM t') x 2 ]);
my $CHANGES = q{UPDATE t SET n = 0 WHERE n = 5; DELETE FROM t WHERE code = 'b'; INSERT INTO t (code) VALUES ('e')};

sub source_with_table ($name)
{
	my $source = $server->new_database($name);
	$source->sql($TABLE);
	return $source;
}

# Runs $sql in a transaction that commits only after $meanwhile.
sub commit_late ($source, $sql, $meanwhile)
{
	my $release = $source->session(q{DO GET_LOCK('late', 0)});
	my $end = $source->session("BEGIN; $sql", q{DO GET_LOCK('late', 600); COMMIT});
	$meanwhile->();
	$release->();
	return $end;
}

sub compared ()
{
	$server->sql(q{REVOKE REPLICATION SLAVE, REPLICATION CLIENT ON *.* FROM reader@'127.0.0.1'});
	my $flow = new_mysql_flow('compared', $server, source => source_with_table('compared'))->add_database;
	$flow->like($flow->findings('warning'), qr/compare capture is chosen.*denied/, 'auto says why it takes no log');
	$flow->start->sync->source->sql($CHANGES);
	$flow->is($flow->status('capture'), 'compare', 'and falls back');
	$flow->converges('compare follows changes');
	agrees($flow, 5, 'verify is clean');
	return $flow->drop;
}

sub watermark ()
{
	my $flow = new_mysql_flow('marked', $server, source => source_with_table('marked'), capture => 'watermark');
	my ($source, $target) = ($flow->source, $flow->target);
	$flow->add_table($flow->table('t'), key => '{code}', watermark => 'changed', filter => q{code <> 'A'})->start->sync;
	my $end = commit_late(
		$source,
		q{INSERT INTO t VALUES ('late', 6, '2024-01-02')},
		sub {
			$source->sql(q{INSERT INTO t VALUES ('early', 7, '2024-01-03'), ('tie', 8, '2024-01-01')});
			$target->wait_for('SELECT sum(n) FROM t', 30);
		});
	$target->wait_for('SELECT sum(n) FROM t', 36);
	$end->();
	$flow->is($flow->differences, '', 'a watermark finds ties and late commits, and the filter minds case');
	$source->sql($CHANGES);
	$flow->converges('a full comparison finds the rest');
	return $flow->drop;
}

sub change_table ()
{
	my $flow = new_mysql_flow('logged', $server, source => source_with_table('logged'), capture => 'change_table');
	my ($source, $target) = ($flow->source, $flow->target);
	$flow->add_table($flow->table('t'), key => '{code}', change_table => 't_log');
	$source->sql($target->sql('SELECT remedy FROM ' . $flow->call_text('check_flow')));
	$source->sql(q{GRANT DELETE ON t_log TO reader@'127.0.0.1'});
	$flow->start->sync;

	$source->sql("$CHANGES; UPDATE t SET code = 'A' WHERE code = 'a'; UPDATE t SET code = 'c ' WHERE code = 'c'");
	$flow->converges('changes arrive, and a respelled key leaves one row', @SAME);
	my $end = commit_late(
		$source,
		q{INSERT INTO t (code) VALUES ('late')},
		sub {
			$source->sql(q{INSERT INTO t (code) VALUES ('early')});
			$flow->converges('an entry passes an open transaction', @SAME);
		});
	$source->wait_for(q{SELECT count(*) FROM t WHERE code = 'late'});
	$end->();
	$flow->converges('whose entry arrives once it commits', @SAME);
	$flow->is($source->sql('SELECT count(*) FROM t_log'), 0, 'the entries are removed');

	$server->restart;
	$source->sql('INSERT INTO t (code, n) SELECT seq, seq FROM seq_1_to_1200');
	$flow->converges('a restart of the source is waited out', @SAME);
	$source->sql('UPDATE t SET n = n + 1');
	$target->server->crash_and_restart;
	$flow->converges('a crash of the target loses nothing', @SAME);
	$flow->is($flow->events('change table'), '', 'and no DELETE was refused');
	agrees($flow, 1207, 'verify is clean');
	return $flow->drop;
}

compared();
watermark();
change_table();
done_testing();
