# The mock of BigQuery in test/http/bigquery/, and flows that write to it.
package Replication::Test::BigQuery;

use v5.36;
use parent 'Replication::Test::Web';
use Encode qw(encode_utf8);
use JSON::PP;
use Replication::Test::Flow;
use Replication::Test::Replay qw(replay_differences);
use Replication::Test::Util qw(literal);

sub new ($class) { return $class->SUPER::new('bigquery/mock.js') }

# The text of a key file.  With "other", it has a key of that type which the mock does not know.
sub key ($self, %options) { return encode_json($self->order(key => \%options)) }

# As options of a server.
sub addresses ($self) { return sprintf q{endpoint '%s', token_url '%s'}, $self->url, $self->url('/token') }

# The statements for the server "bq_$name", which leads to the dataset $name.
sub server_sql ($self, $name, %options)
{
	my %server = (project => 'my-project', dataset => $name, location => 'europe-west3', %options);
	my $given = join ', ', map { "$_ " . literal($server{$_}) } grep { defined $server{$_} } sort keys %server;
	return <<~"SQL";
		CREATE SERVER bq_$name FOREIGN DATA WRAPPER replication_bigquery OPTIONS (@{[ $self->addresses ]}, $given);
		CREATE USER MAPPING FOR CURRENT_USER SERVER bq_$name OPTIONS (service_account_key @{[ literal($self->key) ]});
		SQL
}

# A flow from $source, defined in $target, to that server.
# "server" has more options for it; the other options are those of create_flow.
sub flow ($self, $name, $source, $target, %options)
{
	my $server = $self->server_sql($name, (delete $options{server} // {})->%*);
	my $flow = Replication::Test::Flow->new($name, %options, source => $source, target => $target);
	$target->sql($server . 'SELECT ' . $flow->call_text('alter_flow', target => "bq_$name"));
	return $flow;
}

# JSON texts, without the columns that are null.
sub records ($self, $table)
{
	return map { encode_utf8($_) } $self->order(records => { name => $table })->@*;
}

# Each as "name TYPE", with "[]" after a repeated one.
sub fields ($self, $table)
{
	my $fields = $self->order(table => { name => $table })->{schema}{fields};
	return map { "$_->{name} $_->{type}" . (($_->{mode} // '') eq 'REPEATED' ? '[]' : '') } @$fields;
}

sub jobs ($self, $table) { return $self->order(jobs => { table => $table })->@* }

# Syncs, then asserts that the records give these tables of the schema "public".
sub replays ($self, $flow, $name, @tables)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$flow->sync;
	my %records = map { $_ => [ $self->records($flow->name . ".$_") ] } @tables;
	return $flow->is(replay_differences($flow->source, \%records), '', $name);
}

1;
