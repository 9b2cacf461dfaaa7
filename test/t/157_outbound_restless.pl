# wait_for_sync on outbound flows whose tables never all settle at once.
use v5.36;
use File::Find qw(find);
use PostgreSQL::Test::Utils qw(slurp_file);
use Replication::Test;
use Replication::Test::Lake;
use Replication::Test::Remote;
use Test::More;

my ($source_server, $hub_server) = start_servers();

# Each truncation calls for a sync, which is slowed so that the next comes before its end.  Some pauses
# are long enough for it to begin reading.
sub unsettle ($flow)
{
	$flow->source->sql(<<~'SQL');
		CREATE TABLE calm (id int);
		CREATE TABLE feed (id int, day int) PARTITION BY LIST (day);
		CREATE TABLE feed_1 PARTITION OF feed FOR VALUES IN (1);
		CREATE TABLE feed_2 PARTITION OF feed FOR VALUES IN (2);
		INSERT INTO feed SELECT n, 1 FROM generate_series(1, 50) n;
		SQL
	$flow->add_table('calm')->add_table('feed')->start->sync->call('alter_flow', max_load_rate => 40);
	my $writers = $flow->source->start_writers("TRUNCATE feed_2;\n\\set pause random(300, 900)\n\\sleep :pause ms\n");
	$flow->wait_for_state('loading');
	$flow->source->sql('UPDATE feed SET id = 99 WHERE id = 50; INSERT INTO calm VALUES (99)');
	$flow->is($flow->target->failure($flow->sync_text), '', 'a flow that never settles answers');
	return $writers;
}

my $flow = Replication::Test::Remote->new(
	'restless',
	source => $source_server->new_database('restless'),
	target => $hub_server->new_database('restless'),
	remote => $source_server->new_database('restless_remote'));
my $writers = unsettle($flow);
is($flow->differences([ ('SELECT * FROM feed WHERE day = 1') x 2 ], [ ('TABLE calm') x 2 ]),
	'', 'another PostgreSQL then has what came before the call');
$writers->stop;
$flow->converges('and ends exact');
$flow->finish;

my $lake = Replication::Test::Lake->on_disk->below('restless', format => 'jsonl');
$flow = $lake->flow($source_server->new_database('lake'), $hub_server->new_database('lake'));
$writers = unsettle($flow);
for my $table (qw(calm feed))
{
	my $records = '';
	find(sub { $records .= slurp_file($_) if /^part.*[.]jsonl$/ }, $lake->folder . "/public/$table");
	like($records, qr/"id": ?99\b/, "so have the files of $table");
}
$writers->stop;
$flow->finish;

done_testing();
