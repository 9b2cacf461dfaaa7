# A mock Kafka cluster on loopback, which kcat writes to and reads: see test/tools/kafka_mock.c.
package Replication::Test::Kafka;

use v5.36;
use Carp;
use IPC::Open2;
use IPC::Run ();
use JSON::PP;
use Replication::Test ();
use Replication::Test::Util qw(literal time_limit);

my %APIS = (produce => 0, fetch => 1, offsets => 2);
my %ERRORS = (
	disconnect => -195,
	none => 0,
	corrupt => 2,
	no_leader => 5,
	not_leader => 6,
	timed_out => 7,
	too_large => 10,
	few_replicas => 19,
	few_replicas_after_append => 20,
	not_authorized => 29,
	disk => 56);

# Both programs end when their input does, so they cannot outlive the test.
sub _spawn (@command)
{
	my %process;
	$process{pid} = open2($process{output}, $process{input}, @command);
	$process{address} = _answer(\%process);
	return \%process;
}

sub _answer ($process, $line = undef)
{
	say { $process->{input} } $line if defined $line;
	my $answer = readline($process->{output}) // croak 'the mock has ended';
	chomp $answer;
	return $answer;
}

sub new ($class, $brokers = 1)
{
	return bless { mock => _spawn('kafka_mock', $brokers) }, $class;
}

# The same cluster of one broker, reached through test/kafka/front.js.  kcat still goes around that.
sub with_front ($self, @certificates)
{
	my ($port) = $self->{mock}{address} =~ /(\d+)\z/;
	return bless { %$self, front => _spawn('node', 'test/kafka/front.js', $port, @certificates) }, ref $self;
}

sub front ($self, %changes) { return decode_json(_answer($self->{front}, encode_json(\%changes))) }
sub brokers ($self) { return ($self->{front} // $self->{mock})->{address} }

# Kinds of request and errors go by the names above.
sub order ($self, $order, @words)
{
	my $answer = _answer($self->{mock}, join ' ', $order, map { $APIS{$_} // $ERRORS{$_} // $_ } @words);
	croak "$order @words: $answer" if $answer ne 'Success';
	return $self;
}

sub server_sql ($self, $name, %options)
{
	$options{brokers} //= $self->brokers;
	my $options = join ', ', map { "$_ " . literal($options{$_}) } sort keys %options;
	return "CREATE SERVER $name FOREIGN DATA WRAPPER replication_kafka OPTIONS ($options);";
}

# A flow from a new database to a server NAME_out with these "options".  The rest is for new_flow.
sub outbound_flow ($self, $name, $options, %arguments)
{
	my $flow = Replication::Test::new_flow($name, %arguments);
	$flow->target->sql($self->server_sql("${name}_out", %$options));
	return $flow->call('alter_flow', target => "${name}_out");
}

# A flow from a server of the same name to $database.  It has no source database to look at.
sub inbound_flow ($self, $name, $database, %arguments)
{
	$database->sql('CREATE EXTENSION IF NOT EXISTS replication CASCADE;' . $self->server_sql($name));
	my $flow = bless { name => $name, target => $database, options => {} }, 'Replication::Test::Flow';
	return $flow->call('create_flow', source => $name, %arguments);
}

sub kcat ($self, $input, @arguments)
{
	IPC::Run::run([ 'kcat', '-b', $self->{mock}{address}, @arguments ],
		\$input, \my $output, IPC::Run::timeout(time_limit()))
	  or croak "kcat @arguments failed";
	return $output;
}

# A message is a value, or a key, a tab and a value.  An empty one is null.
sub produce ($self, $topic, $partition, @messages)
{
	$self->kcat(join('', map { "$_\n" } @messages), qw(-P -Z -K \t -t), $topic, -p => $partition);
	return $self;
}

# Hashes of partition, key, headers and value, in the order of each partition.
sub messages ($self, $topic)
{
	my $lines = $self->kcat('', qw(-C -e -q -X fetch.wait.max.ms=1 -f %p\t%K\t%k\t%h\t%S\t%s\n -t), $topic);
	return map { _message(split /\t/, $_, 6) } split /\n/, $lines;
}

sub _message (@fields)
{
	my ($partition, $key_length, $key, $headers, $length, $value) = @fields;
	return {
		partition => $partition,
		key => $key_length < 0 ? undef : $key,
		headers => $headers,
		value => $length < 0 ? undef : $value
	};
}

sub topics ($self)
{
	my @topics = sort map { $_->{topic} } decode_json($self->kcat('', qw(-L -J)))->{topics}->@*;
	return @topics;
}

1;
