# Loads and drains to files on the local disk.
# Needs: duckdb pyarrow wal2json
package Bench::Group::Files;

use v5.36;
use Bench::Catalog qw(benchmark entry);
use Bench::Contenders qw(floor);
use Bench::Outbound qw(time_outbound wal2json);
use File::Path qw(remove_tree);
use Replication::Test::Lake;

my $TO_CSV = <<~'PYTHON';
	import sys, pyarrow.csv, pyarrow.json, pyarrow.parquet
	for path in sys.argv[1:]:
	    table = pyarrow.json.read_json(path) if path.endswith("jsonl") else pyarrow.parquet.ParquetFile(path).read()
	    pyarrow.csv.write_csv(table, f"{path}.csv")
	PYTHON

sub works ($class, $scale) { return }

sub contests ($class)
{
	my $copy = { entry => entry('load', 'floor', \&floor), label => "the source's own COPY", goal => 1 / 3 };
	return (
		{ benchmark('files_load', 'Load a table to Parquet', _ours('load', 'parquet'), $copy)->%*, floor => undef },
		benchmark(
			'files_drain',
			'Drain pgbench transactions to Parquet',
			_ours('pgbench', 'parquet'),
			wal2json('pgbench', 2)),
		benchmark(
			'files_drain_jsonl',
			'Drain pgbench transactions to JSON lines',
			_ours('pgbench', 'jsonl'),
			wal2json('pgbench', 2)));
}

sub _ours ($work, $format)
{
	return { entry($work, "replication to $format", sub ($trial) { _measure($trial, $format) })->%*,
		needs_extension => 1 };
}

sub _measure ($trial, $format)
{
	$trial->target->server->configure('replication.duckdb_library' => $ENV{REPLICATION_DUCKDB});
	my $lake = Replication::Test::Lake->on_disk->below('bench', format => $format);
	my $flow = $lake->flow($trial->source, $trial->target)->add_schema('public');
	my $figures = time_outbound($trial, $flow);
	$flow->drop;
	_check($trial, $lake->folder);
	remove_tree($lake->folder);
	return $figures;
}

# pyarrow turns the files into CSV, which goes into tables of the target, and is replayed there.
sub _check ($trial, $folder)
{
	my @pairs;
	$trial->dump_to_target('--section=pre-data');
	for my $line (split /\n/, _tables($trial->source))
	{
		my ($table, $columns, $key) = split /\|/, $line;
		my @files = glob "$folder/public/$table/*/part-*";
		$trial->command($ENV{REPLICATION_PYARROW}, '-c', $TO_CSV, @files);
		$trial->target->sql("ALTER TABLE $table ADD op text, ADD number bigint, ADD stamp timestamptz;" . join '',
			map { "COPY $table FROM '$_.csv' (FORMAT csv, HEADER);" } @files);
		my $latest =
		  $key ? "SELECT DISTINCT ON ($key) * FROM $table ORDER BY $key, number DESC NULLS LAST" : "TABLE $table";
		push @pairs, [ "TABLE $table", "SELECT $columns FROM ($latest) t WHERE op <> 'D'" ];
	}
	return $trial->check_equal(@pairs);
}

# A line for each: its name, its columns, and its key if it has one.
sub _tables ($source)
{
	return $source->sql(<<~'SQL');
		SELECT tablename, string_agg(attname, ',' ORDER BY attnum), string_agg(attname, ',') FILTER (WHERE attnum = ANY (conkey))
		FROM pg_tables JOIN pg_attribute ON attrelid = format('%I.%I', schemaname, tablename)::regclass AND attnum > 0
			LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
		WHERE schemaname = 'public' GROUP BY tablename
		SQL
}

1;
