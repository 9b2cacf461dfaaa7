# What the benchmarks of outbound targets share.  A group that uses wal2json() needs "wal2json".
package Bench::Outbound;

use v5.36;
use Bench::Catalog qw(entry);
use Carp;
use Exporter 'import';
use PostgreSQL::Test::Utils ();

our @EXPORT_OK = qw(time_outbound wal2json);

# Times a flow that is defined but not started: its load, or its drain of the work's backlog.
sub time_outbound ($trial, $flow)
{
	my $function = 'start_flow';
	if ($trial->work->{backlog})
	{
		$flow->start->sync->pause;
		$trial->write_backlog;
		$function = 'resume_flow';
	}
	my $sql = 'SELECT ' . $flow->call_text($function) . '; ' . $flow->sync_text;
	return $trial->timed(sub { $flow->target->sql($sql) });
}

# The other side of a benchmark: pg_recvlogical writes the backlog to a file.
sub wal2json ($work, $goal)
{
	return { entry => entry($work, 'pg_recvlogical with wal2json', \&_receive), goal => $goal };
}

# Its tables keep their replica identity, so it has less to decode than an outbound flow has.
sub _receive ($trial)
{
	my $source = $trial->source;
	$source->server->configure(output_plugin_libraries => 'pgoutput, wal2json')
	  if $source->sql(q{SELECT count(*) FROM pg_settings WHERE name = 'output_plugin_libraries'});
	$source->sql(q{SELECT pg_create_logical_replication_slot('peer', 'wal2json')});
	$trial->write_backlog;
	my $end = $source->sql(q{SELECT pg_logical_emit_message(true, 'bench', 'end')});

	my $file = PostgreSQL::Test::Utils::tempdir() . '/changes.json';
	my @command = (qw(pg_recvlogical --start --no-loop --slot peer --option format-version=2 --endpos), $end);
	my $figures = $trial->timed(sub { $trial->command(@command, '--file', $file, '--dbname', $source->connstr) });
	$trial->command(qw(grep -q), '"prefix":"bench"', $file);
	unlink $file or croak "could not remove $file: $!";
	$source->wait_for(q{SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'peer'});
	$source->sql(q{SELECT pg_drop_replication_slot('peer')});
	return $figures;
}

1;
