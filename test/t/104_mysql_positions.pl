# A position in a binary log that is purged, reset, damaged, filtered or out of reach.
# Needs: mariadb mysql
use v5.36;
use Carp;
use PostgreSQL::Test::Utils qw(slurp_file);
use Replication::Test::MySQL;
use Replication::Test::Proxy;
use Compress::Zlib qw(crc32);
use Test::More;

my $rows = 0;

sub write_row ($flow)
{
	$flow->source->sql('INSERT INTO t VALUES (' . ++$rows . ", 'row $rows.')");
	return $flow;
}

sub running_flow ($name, $server, %options)
{
	my $flow = new_mysql_flow($name, $server, %options);
	$flow->source->sql('CREATE TABLE IF NOT EXISTS t (id int, v text)');
	return write_row($flow->add_database->start->sync)->sync;
}

sub gaps ($flow) { return $flow->status(q{count(*) FILTER (WHERE event = 'gap')}, 'events') }

sub purges ($server, $has_gtids)
{
	my $flow = running_flow('purged', $server);
	my $twin = running_flow('twin', $server, source => $flow->source);
	$flow->source->sql('FLUSH BINARY LOGS');
	$_->converges('two flows read one log, from file to file') for write_row($flow), $twin;
	$twin->drop;

	$flow->pause;
	$server->purge_logs;
	write_row($flow)->resume->converges('the file was purged, with nothing in it unread');
	$flow->is(gaps($flow), $has_gtids ? 0 : 1, 'GTIDs show that nothing is lost');
	write_row($flow->pause)->resume->converges('and it goes on from there');

	write_row($flow->pause);
	$server->purge_logs;
	$flow->resume->converges('changes were purged');
	$flow->is(gaps($flow), $has_gtids ? 1 : 2, 'that is a gap');
	$flow->drop;
	return;
}

sub resets ($server)
{
	my $reset = $server->is_mariadb ? 'RESET MASTER' : 'RESET BINARY LOGS AND GTIDS';
	my $flow = running_flow('reset', $server)->pause;
	$server->sql($reset);
	write_row($flow)->resume->fails_with(qr/rewound.*does not reach/, 'a log that was reset');
	$flow->call('resume_flow', adopt => 'true')->converges('until it is adopted');

	my $second = $server->sql('SELECT UNIX_TIMESTAMP()');
	$flow->pause->source->wait_for("SELECT UNIX_TIMESTAMP() > $second");
	$server->sql($reset);
	write_row($flow) for 1 .. 10;
	$flow->resume->fails_with(qr/rewound.*is not the one/, 'one that has since grown past the position');
	$flow->drop;
	return;
}

# Replaces the event that holds the last row in the log by what $change makes of it.
sub damage_last_row ($server, $change)
{
	my ($path) = reverse sort glob $server->data_dir . '/binlog.0*[0-9]';
	my $log = slurp_file($path);
	index($log, "row $rows.") >= 0 or croak "$path lacks the last row";
	my ($start, $size) = (4, 0);
	$start += $size
	  while index(substr($log, $start, $size = unpack 'V', substr $log, $start + 9), "row $rows.") < 0
	  || ord(substr $log, $start + 4) == 160;
	open my $file, '+<:raw', $path or croak "cannot open $path: $!";
	seek $file, $start, 0;
	print {$file} $change->(substr $log, $start, $size);
	close $file or croak "cannot write $path: $!";
	return;
}

sub damage ($server)
{
	my $flow = running_flow('damaged', $server);
	my $signed = sub ($event) { substr($event, 0, -4) . pack 'V', crc32(substr $event, 0, -4) };
	my @damages = (
		[ qr/malformed event/, 'a wrong checksum', sub ($event) { $event =~ s/row/cow/r } ],
		[ qr/malformed event/, 'a value that is cut', sub ($event) { $signed->($event =~ s/.\0row/\xff\xffrow/sr) } ],
		[ qr/unknown type 99/, 'an unknown event', sub ($event) { $signed->($event =~ s/\A.{4}\K./\x63/sr) } ]
	);
	for my $damage (@damages)
	{
		my ($pattern, $name, $change) = @$damage;
		write_row($flow->pause);
		damage_last_row($server, $change);
		$flow->resume->fails_with($pattern, $name);
		$server->sql('FLUSH BINARY LOGS');
		$flow->call('stop_flow')->wait_for_state('stopped')->start->converges('the remedy works');
	}
	$flow->drop;
	return;
}

sub links ($server)
{
	my $proxy = Replication::Test::Proxy->new($server);
	my $flow = running_flow('link', $server, via => $proxy);
	$flow->target->server->configure('replication.source_timeout' => '2s');
	$proxy->freeze_after(100_000);
	$flow->source->sql(q{INSERT INTO t SELECT 0, REPEAT('x', 5000) FROM information_schema.collations LIMIT 100});
	$flow->wait_for_state('retrying')
	  ->like($flow->status('last_error'), qr/does not answer/, 'a link that goes silent');
	$proxy->mend;
	$flow->converges('the transaction that it cut arrives once');
	$flow->target->server->configure('replication.source_timeout' => undef);
	$flow->drop;
	$proxy->stop;
	return;
}

sub other_settings ($server)
{
	my $flow = running_flow('other', $server)->pause;
	unlink $server->data_dir . '/auto.cnf';
	$server->restart('--server-id=77', '--skip-log-slave-updates', '--binlog-ignore-db=' . $flow->source->name);
	$flow->like($flow->findings('error'), qr/leaves out the table's database/, 'a database that is not logged');
	$server->sql(
		$server->is_mariadb
		? q{SET GLOBAL gtid_slave_pos = '9-9-9'}
		: q{CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = } . $server->port
	);
	$flow->like($flow->findings('warning'), qr/log-slave-updates/, 'a replica that does not pass changes on');
	$flow->resume->fails_with(qr/is not the source/, 'another server with the same files');
	return;
}

for my $server (start_mysql_servers())
{
	unless ($server->is_mariadb)
	{
		purges($server, 0);
		$server->sql(
			join ';',
			'SET GLOBAL enforce_gtid_consistency = ON',
			map { "SET GLOBAL gtid_mode = $_" } qw(OFF_PERMISSIVE ON_PERMISSIVE ON)
		);
	}
	purges($server, 1);
	unless ($server->is_mariadb)
	{
		my $flow = running_flow('tagged', $server);
		$flow->source->sql(q{SET gtid_next = 'AUTOMATIC:tag'; INSERT INTO t VALUES (0, 'tagged')});
		write_row($flow->sync->pause)->resume->converges('a GTID with a tag');
		$flow->drop;
	}
	resets($server);
	damage($server);
	links($server);
	other_settings($server);
}
done_testing();
