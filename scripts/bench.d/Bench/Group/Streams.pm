# Events by COPY into a stream with a window, until the results are complete, against a plain COPY.
package Bench::Group::Streams;

use v5.36;
use Bench::Catalog qw(benchmark entry);
use POSIX qw(ceil);
use Replication::Test::Wrapper qw(folder);

my $COLUMNS = 'at timestamptz, shop int, product int, amount numeric(12, 2)';
my $AGGREGATES = 'shop, count(*) AS sales, sum(amount) AS revenue';

# A thousand events a second, from a hundred shops.
sub works ($class, $scale)
{
	my $rows = ceil(3_000_000 * $scale);
	return (events => { name => 'events', rows => $rows, setup => <<~"SQL" });
		CREATE TABLE t ($COLUMNS);
		INSERT INTO t SELECT timestamptz '2020-01-01 00:00+00' + n * interval '1 ms', abs(hashint8(n) % 100),
			abs(hashint8(-n) % 10000), n % 10000 / 100.0
		FROM generate_series(1::bigint, $rows) n
		SQL
}

sub contests ($class)
{
	return (
		_contest('streams_tumbling', 'COPY into a tumbling window', '1 day'),
		_contest('streams_unstored', 'COPY into a tumbling window, with no retention', 'none'));
}

sub _contest ($name, $title, $retention)
{
	my $ours = entry('events', "retention $retention", sub ($trial) { _window($trial, $retention) });
	my $plain = { entry => entry('events', 'plain COPY', \&_plain), goal => 0.5 };
	return { benchmark($name, $title, { %$ours, needs_extension => 1 }, $plain)->%*, floor => undef };
}

sub _time_copy ($trial, $afterwards)
{
	my $file = folder() . '/events.txt';
	$trial->source->sql("COPY t TO '$file'");
	return $trial->timed(sub { $trial->target->sql("COPY t FROM '$file'; $afterwards") });
}

sub _plain ($trial)
{
	$trial->target->sql("CREATE TABLE t ($COLUMNS)");
	return _time_copy($trial, '');
}

sub _window ($trial, $retention)
{
	$trial->target->sql(<<~"SQL");
		CREATE EXTENSION replication CASCADE;
		SELECT replication.create_stream('t', '$COLUMNS', retention => '$retention');
		SELECT replication.create_window('minutes', 'SELECT $AGGREGATES FROM t GROUP BY shop', size => '1 minute');
		SQL
	my $figures = _time_copy($trial, q{SELECT replication.flush_stream('t')});
	$trial->check_equal(
		[
			"SELECT date_trunc('minute', at), $AGGREGATES FROM t GROUP BY 1, 2",
			'SELECT window_start, shop, sales, revenue FROM minutes'
		]);
	return $figures;
}

1;
