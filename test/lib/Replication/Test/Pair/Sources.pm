# The sources of Replication::Test::Pair.
#
# Each has a "flow", and in "table" arguments for add_table.  One that is not the model follows it
# through "inserted", which gets a condition for the new rows, and "changed", which gets statements.
package Replication::Test::Pair::Sources;

use v5.36;
use List::Util qw(pairkeys);
use POSIX qw(ceil);
use Replication::Test::Kafka;
use Replication::Test::MySQL::Server;
use Replication::Test::Web;
use Replication::Test::Wrapper qw(folder wrapper_flow);

my @KINDS = (
	log => sub (@arguments) { _postgres(@arguments, capture => 'log') },
	trigger => sub (@arguments) { _postgres(@arguments, capture => 'trigger') },
	mariadb => \&_mariadb,
	kafka => \&_kafka,
	csv => \&_csv,
	watermark => \&_watermark,
	odata => \&_odata);

my %MARIADB_TYPES = (timestamptz => 'timestamp(6) NULL');
my %EDM_TYPES = (
	int => '"Edm.Int32"',
	bigint => '"Edm.Int64"',
	'numeric(12, 2)' => '"Edm.Decimal" Precision="12" Scale="2"',
	float8 => '"Edm.Double"',
	boolean => '"Edm.Boolean"',
	date => '"Edm.Date"',
	timestamptz => '"Edm.DateTimeOffset"',
	text => '"Edm.String"');
my $PAGE_ROWS = 5000;

sub kinds () { return pairkeys @KINDS }

# Options are arguments of create_flow.
sub make ($kind, $pair, %options) { return {@KINDS}->{$kind}->($pair, %options) }

sub _postgres ($pair, %options)
{
	my $flow = wrapper_flow($pair->hub, $pair->name, $pair->link_sql($pair->name, $pair->model), %options);
	return { flow => $flow, table => { source_table => 'public.t' } };
}

sub _mariadb ($pair, %options)
{
	state $server = Replication::Test::MySQL::Server->launch('mariadb');
	my $database = $server->new_database($pair->name);
	my $file = folder() . '/rows.txt';
	my $values = join ', ',
	  map { { boolean => "$_->[0]::int", timestamptz => "$_->[0] AT TIME ZONE 'UTC'" }->{ $_->[1] } // $_->[0] } $pair->columns;
	my $copy = sub ($condition) {
		$pair->model->sql("COPY (SELECT $values FROM t WHERE $condition) TO '$file'");
		$database->sql("SET time_zone = '+00:00'; LOAD DATA INFILE '$file' INTO TABLE t CHARACTER SET utf8mb4");
	};
	my $columns = join ', ', map { "$_->[0] " . ($MARIADB_TYPES{ $_->[1] } // $_->[1]) } $pair->columns;
	$database->sql("CREATE TABLE t ($columns, PRIMARY KEY (id)) CHARACTER SET utf8mb4");
	$copy->('true');

	# The wrapper only holds the settings, and is not packaged for every PostgreSQL.
	$pair->hub->sql('CREATE FOREIGN DATA WRAPPER mysql_fdw');
	my $flow = wrapper_flow($pair->hub, $pair->name, <<~"SQL", %options);
		FOREIGN DATA WRAPPER mysql_fdw OPTIONS (host '127.0.0.1', port '@{[ $server->port ]}');
		CREATE USER MAPPING FOR CURRENT_USER SERVER @{[ $pair->name ]} OPTIONS (username 'reader', password 'secret')
		SQL
	return {
		flow => $flow,
		table => { source_table => $database->name . '.t', projection => '*, paid <> 0 AS paid' },
		inserted => $copy,
		changed => sub ($statements) { $database->sql($statements) } };
}

# The mock keeps 5 MB of a partition.
sub _kafka ($pair, %options)
{
	my $kafka = Replication::Test::Kafka->new->order(topic => 't', ceil($pair->rows / 5000));
	my $produce = sub ($condition) {
		$kafka->kcat($pair->model->sql("SELECT id, to_json(t) FROM t WHERE $condition") . "\n", qw(-P -K | -t t));
	};
	$produce->('true');
	my $projection = join ', ', map { "(message ->> '$_->[0]')::$_->[1] AS $_->[0]" } $pair->columns;
	return {
		flow => $kafka->inbound_flow($pair->name, $pair->hub, %options),
		table => { source_table => 't', projection => $projection, key => ['id'] },
		has_events => 1,
		inserted => $produce,
		changed => sub ($) { $produce->('version > 100000000') } };
}

sub _csv ($pair, %options)
{
	my $file = folder() . '/rows.csv';
	my $write = sub (@) { $pair->model->sql("COPY t TO '$file' (FORMAT csv)") };
	$write->();
	$pair->hub->sql('CREATE EXTENSION file_fdw');
	my $flow = wrapper_flow($pair->hub, $pair->name, <<~"SQL", %options);
		FOREIGN DATA WRAPPER file_fdw;
		CREATE FOREIGN TABLE rows (@{[ $pair->definitions ]}) SERVER @{[ $pair->name ]} OPTIONS (filename '$file', format 'csv')
		SQL
	return { flow => $flow, table => { source_table => 'rows', key => ['id'] }, changed => $write };
}

sub _watermark ($pair, %options)
{
	my $flow = _postgres($pair, %options, capture => 'watermark')->{flow};
	$pair->hub->sql(
		"CREATE FOREIGN TABLE rows (@{[ $pair->definitions ]}) SERVER @{[ $pair->name ]} OPTIONS (table_name 't')");
	return { flow => $flow, table => { source_table => 'rows', key => ['id'], watermark => 'version' } };
}

sub _odata_metadata ($pair)
{
	my $properties = join '', map { qq{<Property Name="$_->[0]" Type=$EDM_TYPES{$_->[1]}/>} } $pair->columns;
	return <<~"XML";
		<edmx:Edmx Version="4.0" xmlns:edmx="http://docs.oasis-open.org/odata/ns/edmx"><edmx:DataServices>
		<Schema Namespace="Shop" xmlns="http://docs.oasis-open.org/odata/ns/edm">
		<EntityType Name="Row"><Key><PropertyRef Name="id"/></Key>$properties</EntityType>
		<EntityContainer Name="Container"><EntitySet Name="t" EntityType="Shop.Row">
		<Annotation Term="Org.OData.Capabilities.V1.ChangeTracking"><Record><PropertyValue Property="Supported" Bool="true"/></Record></Annotation>
		</EntitySet></EntityContainer></Schema></edmx:DataServices></edmx:Edmx>
		XML
}

# Serves the entities from $path on.  The last page leads to the changes at $delta.
sub _odata_pages ($web, $path, $delta, @entities)
{
	my ($page, $number) = ($path, 0);
	while (defined $page)
	{
		my $value = join ',', splice @entities, 0, $PAGE_ROWS;
		my $next = @entities ? $path . '_' . ++$number : undef;
		my $link = defined $next ? qq{"\@odata.nextLink": "$next"} : qq{"\@odata.deltaLink": "$delta"};
		$web->script("/shop/$page", qq({"value": [$value], $link}));
		$page = $next;
	}
	return;
}

sub _odata ($pair, %options)
{
	my $web = Replication::Test::Web->new->script('/shop/$metadata', _odata_metadata($pair));
	my $entities = sub ($condition) { split /\n/, $pair->model->sql("SELECT to_json(t) FROM t WHERE $condition") };
	my $serve = sub ($delta) {
		_odata_pages($web, 't', $delta, $entities->('true'));
		_odata_pages($web, $delta, $delta);
	};
	my $changed = sub ($) {
		my @gone = split /\n/, $pair->model->sql("SELECT generate_series(1, @{[ $pair->rows ]}) EXCEPT SELECT id FROM t");
		$serve->('second');
		_odata_pages(
			$web, 'first', 'second',
			$entities->('version > 100000000'),
			map { qq({"\@odata.context": "#t/\$deletedEntity", "id": "t($_)"}) } @gone);
	};
	$serve->('first');
	my $server = "FOREIGN DATA WRAPPER replication_http OPTIONS (url '@{[ $web->url('/shop') ]}')";
	return {
		flow => wrapper_flow($pair->hub, $pair->name, $server, %options),
		table => { source_table => 'odata.t' },
		changed => $changed };
}

1;
