# The files of monitoring/ work with a real exporter, Prometheus and promtool.
# Needs: prometheus
use v5.36;
use HTTP::Tiny;
use IPC::Run ();
use JSON::PP qw(decode_json);
use PostgreSQL::Test::Cluster ();
use PostgreSQL::Test::Utils qw(append_to_file command_ok slurp_file);
use Replication::Test;
use Test::More;

my $programs = $ENV{REPLICATION_PROMETHEUS};
my $client = HTTP::Tiny->new(map { $_ => undef } qw(proxy http_proxy https_proxy));
my $folder = PostgreSQL::Test::Utils::tempdir();
my @processes;

END
{
	local $? = $?;
	$_->kill_kill(grace => 1) for @processes;
}

sub serve ($program, @arguments)
{
	my $address = '127.0.0.1:' . PostgreSQL::Test::Cluster::get_free_port();
	push @processes,
	  IPC::Run::start([ "$programs/$program", "--web.listen-address=$address", @arguments ],
		'<', '/dev/null', '>&', "$folder/$program.log");
	wait_until("$program to listen", sub { $client->get("http://$address/metrics")->{success} });
	return $address;
}

command_ok([ "$programs/promtool", qw(check rules monitoring/alerts.yaml) ], 'the rules are valid');
command_ok([ "$programs/promtool", qw(test rules test/monitoring/alerts.yaml) ], 'and fire as they should');

my (undef, $target_server) = start_servers();
my $good = new_flow('good', on_error => 'quarantine');
my $target = $good->target;
my $broken = new_flow('broken', target => $target, target_schema => 'broken');
my $slow = new_flow('slow', target => $target, target_schema => 'slow', max_load_rate => 1);
$_->source->sql('CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 1000)') for $good, $broken, $slow;
$_->add_table('t', projection => 'id, 1 / id AS part')->start for $good, $broken, $slow;
$_->sync->source->sql('INSERT INTO t VALUES (0), (-1)') for $good, $broken;
$good->sync;
$broken->wait_for_state('failed');
$target->sql(
	q{CREATE ROLE exporter LOGIN IN ROLE pg_monitor;
	  SELECT replication.create_derived_table('total', 'SELECT count(*) FROM t');
	  CREATE TABLE clicks (at timestamptz NOT NULL); SELECT replication.create_stream('clicks', event_time => 'at');
	  INSERT INTO clicks VALUES (now())});

local $ENV{DATA_SOURCE_NAME} = sprintf 'host=127.0.0.1 port=%d dbname=%s user=exporter sslmode=disable',
  $target_server->port, $target->name;
delete local @ENV{ grep { /^PG/ } keys %ENV };
my $exporter = serve('prometheus-postgres-exporter', '--extend.query-path=monitoring/queries.yaml');
my $metrics = join '', grep { /^(?:# \w+ )?replication_/ } split /^/, $client->get("http://$exporter/metrics")->{content};
my $complaints;
ok(IPC::Run::run([ "$programs/promtool", qw(check metrics) ], '<', \$metrics, '>&', \$complaints), 'the metrics are well named')
  or diag $complaints;

append_to_file("$folder/prometheus.yaml", <<~"YAML");
	global: {scrape_interval: 1s}
	scrape_configs: [{job_name: target, static_configs: [{targets: ['$exporter']}]}]
	YAML
my $prometheus = serve('prometheus', "--config.file=$folder/prometheus.yaml", "--storage.tsdb.path=$folder/data");

# A scrape that is too slow leaves all series empty until the next, so the tests look at one good moment.
my $moment;

# The series of an expression, as "flow=value".
sub series ($expression)
{
	my $reply = $client->post_form("http://$prometheus/api/v1/query", { query => $expression, time => $moment });
	my $results = $reply->{success} ? decode_json($reply->{content})->{data}{result} : [];
	return join ' ', sort map { ($_->{metric}{flow} // $_->{metric}{name} // '') . "=$_->{value}[1]" } @$results;
}

wait_until(
	'two scrapes',
	sub {
		$moment = time - 2;    # A scrape is dated by its start, and may take a second.
		series('rate(replication_table_inserts_total[1m]) and on () replication_flow_healthy');
	});
is(series('replication_flow_healthy'), 'broken=0 good=0 slow=1', 'health');
is(series('replication_table_inserts_total{flow="good"}'), 'good=1', 'changes');

my %rules = slurp_file('monitoring/alerts.yaml') =~ /alert: (\w+)\s+expr: >-\s+(.*?)\s+for:/sg;
is( join('; ', map { "$_ " . series($rules{$_}) } grep { series($rules{$_}) } sort keys %rules),
	'ReplicationFlowFailed broken=1; ReplicationRowsRejected good=1',
	'the rules find what is wrong, and nothing else');
my %named = map { $_ => 1 } (map { /\b(replication_\w+)/g } values %rules),
  map { "replication_$_" } slurp_file('docs/monitoring.md') =~ /`((?:flow|table|load|derived_table|stream)_(?!status|progress)\w+)`/g;
is(join(' ', grep { !series($_) } sort keys %named), '', 'each metric of the rules and the manual exists');

for my $panel (decode_json(slurp_file('monitoring/dashboard.json'))->{panels}->@*)
{
	my @empty = grep { !series($_) } map { $_->{expr} =~ s/\$flow/.*/gr =~ s/\$__rate_interval/1m/gr } $panel->{targets}->@*;
	is("@empty", '', "the panel \"$panel->{title}\" has data");
}

done_testing();
