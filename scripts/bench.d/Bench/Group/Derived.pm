# A derived table with a join and an aggregate: what one change costs, and a flow's backlog.
package Bench::Group::Derived;

use v5.36;
use Bench::Catalog qw(benchmark built_in entry);
use POSIX qw(ceil);
use Replication::Test::Flow;

my $CHANGES = 500;
my $SALES = 'SELECT region, count(*), sum(amount), avg(amount) FROM orders JOIN customers c ON c.id = customer GROUP BY 1';
my $BALANCES = 'SELECT b.bid, count(*), sum(abalance) FROM pgbench_accounts JOIN pgbench_branches b USING (bid) GROUP BY 1';

# There is no index on the join's column.
sub works ($class, $scale)
{
	my ($orders, $customers) = map { ceil($_ * $scale) } 1_000_000, 10_000;
	return (sales => { name => 'sales', orders => $orders, customers => $customers, setup => <<~"SQL" });
		CREATE TABLE customers (id int PRIMARY KEY, region text);
		CREATE TABLE orders (id int PRIMARY KEY, customer int, amount numeric(12, 2));
		INSERT INTO customers SELECT n, 'region ' || n % 100 FROM generate_series(1, $customers) n;
		INSERT INTO orders SELECT n, 1 + abs(hashint4(n) % $customers), n % 10000 / 100.0 FROM generate_series(1, $orders) n
		SQL
}

sub contests ($class)
{
	my $drain = { entry('pgbench', 'with a derived table', \&_drain)->%*, needs_extension => 1 };
	return (
		_one_row(orders => 'amount = amount + 1'),
		_one_row(customers => q{region = 'region ' || (id + i) % 100}),
		benchmark('derived_drain', 'Drain pgbench transactions, with a derived table in place', $drain, built_in('pgbench', 1)));
}

# The floor is the same commit with no derived table, and so mostly the wait for the disk.
sub _one_row ($table, $assignment)
{
	my $ours = entry('sales', $table, sub ($trial) { _change($trial, $table, $assignment) });
	my $refresh = { entry => entry('sales', 'REFRESH MATERIALIZED VIEW', \&_refresh), goal => 100 };
	my $title = "Commit a change to one row of $table, under a join with an aggregate";
	my $floor = entry('sales', "$table alone", sub ($trial) { _fill($trial, ''); _time_changes($trial, $table, $assignment) });
	return { benchmark("derived_$table", $title, { %$ours, needs_extension => 1 }, $refresh)->%*, unit => 'ms', floor => $floor };
}

sub _fill ($trial, $sql)
{
	$trial->dump_to_target;
	return $trial->target->sql("$sql; VACUUM (FREEZE, ANALYZE)");
}

sub _derive ($query) { return "SELECT replication.create_derived_table('derived', '$query')" }

sub _time_changes ($trial, $table, $assignment)
{
	my $rows = $trial->work->{$table};
	my $figures = $trial->timed(sub { $trial->target->sql(<<~"SQL") });
		DO \$\$ BEGIN
			FOR i IN 1..$CHANGES LOOP UPDATE $table SET $assignment WHERE id = 1 + i * 7919 % $rows; COMMIT; END LOOP;
		END \$\$
		SQL
	return { ms => 1000 * $figures->{s} / $CHANGES };
}

sub _change ($trial, $table, $assignment)
{
	_fill($trial, 'CREATE EXTENSION replication CASCADE;' . _derive($SALES));
	my $figures = _time_changes($trial, $table, $assignment);
	my ($kept, $computed) = $trial->target->checksums('TABLE derived', $SALES);
	die "the derived table differs from its query\n" if $kept ne $computed;
	return $figures;
}

sub _refresh ($trial)
{
	_fill($trial, "CREATE MATERIALIZED VIEW derived AS $SALES");
	return { ms => 1000 * $trial->timed(sub { $trial->target->sql('REFRESH MATERIALIZED VIEW derived') })->{s} };
}

sub _drain ($trial)
{
	my $flow = Replication::Test::Flow->new('bench', source => $trial->source, target => $trial->target);
	$flow->add_schema('public')->start->sync->pause;
	$trial->target->sql(_derive($BALANCES));
	$trial->write_backlog;
	my $sql = 'SELECT ' . $flow->call_text('resume_flow') . '; ' . $flow->sync_text;
	my $figures = $trial->timed(sub { $trial->target->sql($sql) });
	$trial->check_equal;
	$trial->check_equal([ $BALANCES, 'TABLE derived' ]);
	$flow->drop;
	return $figures;
}

1;
