# A large MySQL transaction waits in a temporary file before it is masked, and cannot be read there.
# Needs: mariadb
use v5.36;
use PostgreSQL::Test::Utils qw(slurp_file);
use Replication::Test::MySQL;
use Test::More;

local $ENV{REPLICATION_MYSQL_KINDS} = 'mariadb';
my $flow = new_mysql_flow('spooled', start_mysql_servers());
$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY, v text)');
$flow->add_table($flow->source->name . '.t', projection => 'id, pseudonym(v) AS v')->start->sync;
$flow->source->sql(<<~'SQL');
	XA START 'x';
	INSERT INTO t SELECT seq, REPEAT('hush', 2000) FROM seq_1_to_1000;
	XA END 'x';
	XA PREPARE 'x';
	SQL

my $spilled = join '', map { slurp_file($_) } glob $flow->sync->target->server->data_dir . '/base/pgsql_tmp/*';
cmp_ok(length $spilled, '>', 3_000_000, 'a prepared transaction is in a file');
is(index($spilled, 'hushhush'), -1, 'but not in the clear');

$flow->source->sql(q{XA COMMIT 'x'});
is($flow->sync->target->sql(q{SELECT count(*) FROM t WHERE v = replication.pseudonym(repeat('hush', 2000))}),
	1000, 'and it is read back whole');
$flow->drop;
done_testing();
