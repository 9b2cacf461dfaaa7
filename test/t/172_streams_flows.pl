# A stream as the target of a flow: no event is lost to a load, or given twice by a reconcile.
use v5.36;
use PostgreSQL::Test::Utils qw(slurp_file);
use Replication::Test;
use Replication::Test::Page qw(run_page);
use Test::More;

my ($source_server, $target_server) = start_servers(target => "replication.range_size = '8kB'\nTimeZone = 'UTC'");

my $COLUMNS = 'id int, at timestamptz, amount int';
my $CHANGE_COLUMNS = 'change_type text, change_date timestamptz, change_seq bigint';
my $BY_HOUR = q{SELECT date_trunc('hour', at, 'UTC'), count(*), sum(amount) FROM sales GROUP BY 1};

# The newest come first, as far as the table's order goes.
sub sales ($first, $last)
{
	return "INSERT INTO sales SELECT n, timestamptz '2020-01-01Z' + n * interval '1 min', n % 7"
	  . " FROM generate_series($last, $first, -1) n";
}

sub stream_flow ($name, $retention, %options)
{
	my $flow = new_flow($name, %options);
	my $columns = $options{write_mode} ? "$COLUMNS, $CHANGE_COLUMNS" : $COLUMNS;
	$flow->source->sql("CREATE TABLE sales ($COLUMNS, PRIMARY KEY (id));" . sales(1, 2000));
	$flow->target->sql(<<~"SQL");
		SELECT replication.create_stream('sales', '$columns', event_time => 'at', retention => '$retention');
		SELECT replication.create_window('hours', 'SELECT count(*), sum(amount) FROM sales', size => '1 hour');
		SQL
	return $flow->add_table('public.sales');
}

sub agrees ($flow, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$flow->sync->target->sql(q{SELECT replication.flush_stream('sales')});
	return $flow->is($flow->differences([ $BY_HOUR, 'SELECT window_start, count, sum FROM hours' ]), '', $name);
}

sub test_retention (%options)
{
	my $flow = stream_flow('kept', '3 hours', %options)->start;
	agrees($flow, 'a load in many ranges, in no order');
	$flow->source->sql(sales(2001, 2100));
	agrees($flow, 'changes');
	$flow->is($flow->target->sql('SELECT count(*) < 200 FROM sales'), 't', 'most events have expired');

	$flow->call('stop_flow')->wait_for_state('stopped');
	$flow->source->sql(sales(2101, 2500));
	agrees($flow->start, 'a reconcile brings what was missed');
	$flow->is($flow->target->sql(q{SELECT DISTINCT events, late_events FROM replication.streams}),
		'2500|0', 'and nothing that has expired');
	return $flow->finish;
}

sub test_no_retention ($capture)
{
	my $flow = stream_flow('unkept', 'none', capture => $capture, write_mode => 'append', max_load_rate => 100);
	$flow->start->wait_for_state('loading');
	$flow->target->wait_for('SELECT count(*) > 0 FROM replication.load_tasks');
	$target_server->crash_and_restart;
	agrees($flow->call('alter_flow', reset => ['max_load_rate']), 'a load that a crash has cut');
	$flow->source->sql(sales(2001, 2100));
	agrees($flow, 'changes');

	$flow->source->sql(sales(0, 0));
	$flow->sync;
	$flow->is($flow->target->sql(q{SELECT DISTINCT events, late_events, (SELECT count(*) FROM sales) FROM replication.streams}),
		'2101|1|0', 'once the flow has caught up, an old event is late');

	$flow->call('stop_flow')->wait_for_state('stopped')->start;
	$flow->fails_with(qr/cannot tell which rows of public.sales stream "sales" has had/, 'a reconcile is refused');
	$flow->call('alter_table', source_table => 'public.sales', load_type => 'delta_only')->resume->sync;
	$flow->source->sql(sales(2101, 2101));
	$flow->is($flow->sync->target->sql(q{SELECT DISTINCT events FROM replication.streams}), 2102, 'and its remedy works');
	return $flow->finish;
}

sub test_quarantine ()
{
	my $flow = stream_flow('bad', 'none', on_error => 'quarantine');
	$flow->target->sql(q{SELECT replication.create_window('w', 'SELECT sum(1 / (amount + 1)) FROM sales', '1 day')});
	$flow->source->sql(q{INSERT INTO sales VALUES (-1, NULL, 1), (-2, '2020-01-01Z', -1)});
	$flow->start->sync;
	$flow->source->sql('BEGIN;' . sales(2001, 2100) . q{; INSERT INTO sales VALUES (-3, '2020-01-03Z', -1); COMMIT});
	$flow->is($flow->sync->target->sql('SELECT count(*) FROM replication.rejects'), 3, 'bad events are set aside');
	$flow->source->sql('DELETE FROM sales WHERE id < 0');
	$flow->target->sql(q{SELECT replication.flush_stream('sales')});
	$flow->is($flow->differences([ $BY_HOUR, 'SELECT window_start, count, sum FROM hours' ]), '', 'and the others count once');
	return $flow->finish;
}

sub created_stream_flow ($name, $key)
{
	my $flow = new_flow($name);
	$flow->source->sql(
		"CREATE TABLE sales ($COLUMNS $key); CREATE TABLE amounts AS SELECT generate_series(0, 6) AS amount;" . sales(1, 100));
	$flow->add_schema('public')->start->sync->target->sql(<<~'SQL');
		SELECT replication.create_stream('sales');
		CREATE VIEW allowed AS TABLE amounts;
		SELECT replication.create_window('hours', 'SELECT count(*), sum(amount) FROM sales JOIN allowed USING (amount)',
			size => '1 hour', lateness => '1 day');
		SQL
	return $flow;
}

sub test_recreated_source ()
{
	my $flow = created_stream_flow('recreated', ', PRIMARY KEY (id)');
	$flow->source->sql('DROP TABLE amounts; CREATE TABLE amounts AS SELECT generate_series(0, 9) AS amount');
	$flow->sync->source->sql(<<~'SQL');
		CREATE TABLE copy AS SELECT amount, 'new' AS note, at, id FROM sales;
		DROP TABLE sales; ALTER TABLE copy RENAME TO sales; ALTER TABLE sales ADD PRIMARY KEY (id);
		INSERT INTO sales VALUES (9, 'newer', '2020-01-01 02:00Z', 101);
		SQL
	agrees($flow, 'a window goes on when its tables are dropped and created again');
	$flow->is($flow->differences([ ('SELECT id, at, amount, note FROM sales') x 2 ]), '', 'with other columns');

	$flow->target->sql(q{SELECT replication.create_pattern('pairs', 'sales', 'id = 1', '1 hour', followed_by => 'id = 2')});
	$flow->source->sql('ALTER TABLE sales DROP note');
	agrees($flow, 'a column that no query names is dropped');
	$flow->source->sql('ALTER TABLE sales DROP amount, ADD amount int DEFAULT 1');
	$flow->fails_with(qr/column "amount" of public.sales, because window public.hours depends/, 'one that a window reads');
	$flow->target->sql($flow->status('remedy') =~ /First (SELECT .*?\))/);
	$flow->resume->converges('and the remedy works', [ ('SELECT id, amount FROM sales') x 2 ]);
	return $flow->finish;
}

sub test_no_key ()
{
	my $flow = created_stream_flow('keyless', '');
	$flow->source->sql(q{ALTER TABLE sales ADD currency text DEFAULT 'EUR';} . sales(101, 110));
	agrees($flow, 'rows that have no key count once after a new column');
	$flow->is($flow->differences([ ('TABLE sales') x 2 ]), '', 'and have its value');
	$flow->call('stop_flow')->wait_for_state('stopped');
	$flow->source->sql(q{UPDATE sales SET currency = 'USD'});
	$flow->start->fails_with(qr/public.sales would get changed rows a second time/, 'other changes stop a reconcile');
	agrees($flow->call('add_table', source_table => 'public.sales', key => '{id}'), 'with a key, each counts once');
	return $flow->finish;
}

sub test_guide ()
{
	$source_server->database('postgres')->sql('CREATE ROLE reporting LOGIN REPLICATION');
	my %sources = map { $_ => $source_server->new_database($_, 'OWNER reporting')->as('reporting') } qw(shop erp);
	my $target = $target_server->new_database('sales');
	my $listener = $target->session('LISTEN sales_alerts');
	my $address = q{host '127.0.0.1', port '} . $source_server->port . q{'};
	run_page(
		'docs/live-sales.md',
		databases => { %sources, target => $target },
		replace => { map { ("host '$_-db', dbname '$_'" => "$address, dbname '@{[ $sources{$_}->name ]}'") } keys %sources });

	my ($payload) = slurp_file('docs/live-sales.md') =~ /^```json\n(.*?)\n```/ms;
	$payload =~ s/\n\s*//g;
	like($listener->query_safe('SELECT'), qr/\Q$payload\E/, 'the alert is announced as the guide shows');
	return $listener->quit;
}

my @captures = captures();
test_retention(capture => $captures[-1], write_mode => 'append');
test_retention(capture => 'compare');
test_no_retention($captures[0]);
test_quarantine();
test_recreated_source();
test_no_key();
test_guide();
done_testing();
