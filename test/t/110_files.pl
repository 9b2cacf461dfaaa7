# compare capture on CSV files, through file_fdw.
use v5.36;
use POSIX qw(mkfifo);
use Replication::Test;
use Replication::Test::Wrapper qw(wrapper_flow save_file folder agrees);
use Test::More;

my (undef, $server) = start_servers(target => 'replication.poll_interval = 100ms');
my @SAME = ([ 'TABLE file', 'TABLE copy' ]);

sub lines (@ids)
{
	return join '', map { "$_,name $_,$_.5\n" } @ids;
}

sub file_flow ($name, $content, %options)
{
	my $target = $server->new_database($name);
	my $path = save_file("$name.csv", $content);
	$target->sql('CREATE EXTENSION file_fdw');
	my $flow = wrapper_flow($target, $name, 'FOREIGN DATA WRAPPER file_fdw', %options);
	$target->sql(<<~"SQL");
		CREATE FOREIGN TABLE file (id int, name text, price numeric) SERVER $name
			OPTIONS (filename '$path', format 'csv')
		SQL
	return $flow;
}

sub add_file ($flow, %options)
{
	return $flow->add_table('file', target_table => 'public.copy', key => '{id}', %options)->start->sync;
}

sub differences_only ()
{
	my $flow = file_flow('plain', lines(1 .. 1000));
	my $target = $flow->target;
	$flow->refuses('add_table', { source_table => 'file' }, qr/would be its own target/, 'it needs another target');
	$flow->refuses('alter_flow', { capture => 'log' }, qr/no stream of changes/, 'a file has no log');
	add_file($flow)->converges('the load', @SAME);
	$flow->is($flow->status('state, healthy, capture'), 'replicating|t|compare', 'auto is compare');

	my ($loaded, $events) = ($target->sql('SELECT max(xmin::text::int8) FROM copy'), $flow->status('count(*)', 'events'));
	save_file('plain.csv', "1,other,1\n2,name 2,2.50\n" . lines(6 .. 1004));
	$target->wait_for('SELECT max(id) FROM copy', 1004);
	$flow->is($flow->status('inserts, updates, deletes', 'table_status'), '4|2|3', 'a poll counts its changes');
	$flow->is($target->sql("SELECT count(*) FROM copy WHERE xmin::text::int8 > $loaded"), 6, 'and writes no others');
	agrees($flow, 1001, 'verify is clean');
	$flow->is($flow->status('count(*)', 'events'), $events, 'polls make no events');
	$flow->is($flow->status(q{lag < '20s'}), 't', 'there is a lag');

	$flow->call('pause_table', source_table => 'file');
	save_file('plain.csv', lines(1 .. 900));
	$flow->sync->is($target->sql('SELECT count(*) FROM copy'), 1001, 'a paused table stands still');
	$flow->call('resume_table', source_table => 'file')->converges('and catches up', @SAME);

	$target->sql('ALTER FOREIGN TABLE file ADD note text');
	save_file('plain.csv', lines(1 .. 900) =~ s/\n/,new\n/gr);
	$flow->resume->converges('a new column is followed', @SAME);
	return $flow->drop;
}

sub mass_deletion ()
{
	my $flow = add_file(file_flow('cut', lines(1 .. 4)));
	for my $case ([ emptied => '' ], [ cut => lines(1) ], [ replaced => lines(11 .. 14) ])
	{
		save_file('cut.csv', $case->[1]);
		$flow->resume->fails_with(qr/over half of the 4 rows/, "a file that was $case->[0] stops the flow");
		$flow->is($flow->target->sql('SELECT sum(id) FROM copy'), 10, 'before the target loses a row');
	}
	$flow->like($flow->status('remedy'), qr/accept_deletes => true/, 'the remedy says how to accept it');
	$flow->call('resume_flow', accept_deletes => 'true')->converges('which does', @SAME);
	save_file('cut.csv', '');
	$flow->fails_with(qr/over half/, 'once');
	save_file('cut.csv', lines(11 .. 14));
	$flow->resume->sync->call('alter_table', source_table => 'file', filter => 'id = 11');
	$flow->converges('a new filter may remove most rows', [ 'SELECT * FROM file WHERE id = 11', 'TABLE copy' ]);
	return $flow->drop;
}

sub history ()
{
	my $flow = add_file(file_flow('versions', lines(1 .. 4), write_mode => 'history'));
	save_file('versions.csv', "1,other,1\n" . lines(3 .. 5));
	$flow->sync->sync->is(
		$flow->target->sql(q{SELECT string_agg(id || CASE WHEN valid_to IS NULL THEN '' ELSE '-' END, ' '
			ORDER BY id, valid_from) FROM copy}),
		'1- 1 2- 3 4 5',
		'history gets real changes');
	save_file('versions.csv', "1,other,1\n3,twice,1\n" . lines(3 .. 5));
	$flow->fails_with(qr/more than one row .* \(id\)=\(3\)/, 'a key that comes twice is named');
	return $flow->drop;
}

sub bad_rows ()
{
	my $flow = add_file(file_flow('bad', lines(1 .. 4), on_error => 'quarantine'), projection => 'id, 1 / price AS r');
	save_file('bad.csv', lines(1 .. 5) . "6,free,0\n");
	$flow->sync->sync->is($flow->status('key', 'rejects'), '(id)=(6)', 'a bad row is set aside once');
	save_file('bad.csv', lines(1 .. 6));
	$flow->sync->is($flow->status('count(*)', 'rejects'), 0, 'until it is mended');
	save_file('bad.csv', lines(1 .. 6) . "x,y,z\n");
	$flow->fails_with(qr/invalid input syntax.*line 7, column id/, 'what the wrapper cannot read stops the flow');
	return $flow->drop;
}

sub totals ()
{
	my $flow = add_file(file_flow('totals', lines(1 .. 3)), filter => 'id >= 0');
	save_file('totals.csv', lines(1 .. 4) . "0,TOTAL: ,12\n");
	$flow->fails_with(qr/line of totals.*name/, 'a last line of totals stops the flow');
	$flow->is($flow->target->sql('SELECT count(*) FROM copy'), 3, 'before anything is written');

	my ($without, $with) = $flow->status('remedy') =~ /: (.*) leaves the line out, and (.*) keeps it/;
	$flow->call('alter_table', source_table => 'file', filter => $without)->resume;
	$flow->converges('one filter of the remedy leaves it out', [ 'SELECT * FROM file WHERE id > 0', 'TABLE copy' ]);
	$flow->call('alter_table', source_table => 'file', filter => $with)->converges('the other keeps it', @SAME);

	save_file('totals.csv', lines(1 .. 4) . "5,total,1\n6,total,2\n");
	$flow->call('alter_table', source_table => 'file', filter => 'id >= 0');
	$flow->converges('a word that other rows have too is data', @SAME);
	return $flow->drop;
}

sub small_memory ()
{
	$server->configure('replication.window_memory' => '64kB');
	my $flow = file_flow('spilled', lines(1 .. 20_000, (7) x 300));
	$flow->add_table('file', target_table => 'public.copy')->start->sync;
	save_file('spilled.csv', lines(100 .. 20_100, (7) x 280));
	$flow->converges('a keyless table whose hashes outgrow the memory', @SAME);
	$flow->is($flow->status('inserts, deletes', 'table_status'), '100|119', 'gets only its differences');
	$server->configure('replication.window_memory' => undef);
	return $flow->drop;
}

sub silence ()
{
	$server->configure('replication.source_timeout' => '1s');
	my $flow = add_file(file_flow('silent', lines(1 .. 4)));
	my $other = add_file(file_flow('other', lines(1 .. 4)));
	my $pipe = folder() . '/pipe';
	mkfifo($pipe, oct 600) and rename $pipe, folder() . '/silent.csv' or BAIL_OUT("could not make a pipe: $!");
	save_file('other.csv', lines(1 .. 5));
	$other->converges('a wrapper that hangs holds up no other flow', @SAME);
	$flow->wait_for_state('retrying')->like($flow->status('last_error'), qr/has not answered/, 'and times out');
	save_file('silent.csv', lines(1 .. 5));
	$flow->converges('the flow goes on by itself', @SAME);
	$other->drop;
	return $flow->drop;
}

sub renamed_exclusion ()
{
	my $flow = add_file(file_flow('hidden', lines(1 .. 3)), exclude_columns => '{price}');
	$flow->target->sql('ALTER FOREIGN TABLE file RENAME price TO cost');
	$flow->converges('an excluded column stays out under a new name', [ 'SELECT id, name FROM file', 'TABLE copy' ]);
	return $flow->drop;
}

differences_only();
renamed_exclusion();
mass_deletion();
history();
bad_rows();
totals();
small_memory();
silence();
done_testing();
