# A Replication::Test::Flow from MariaDB or MySQL.
package Replication::Test::MySQL::Flow;

use v5.36;
use parent 'Replication::Test::Flow';
use Carp;

# Beside source, target and via, the options are arguments of create_flow.
sub new ($class, $name, %options)
{
	my %own = map { $_ => delete $options{$_} } qw(source target via);
	my $self = bless { %own, name => $name, options => \%options }, $class;
	my $port = ($own{via} // $own{source}->server)->port;

	# It only holds the settings, so a PostgreSQL for which none is packaged does with its name.
	my $wrapper =
	  $self->target->sql(q{SELECT count(*) FROM pg_available_extensions WHERE name = 'mysql_fdw'})
	  ? 'CREATE EXTENSION mysql_fdw'
	  : 'CREATE FOREIGN DATA WRAPPER mysql_fdw';

	$self->target->sql(<<~"SQL");
		CREATE EXTENSION replication CASCADE;
		$wrapper;
		CREATE SERVER $name FOREIGN DATA WRAPPER mysql_fdw OPTIONS (host '127.0.0.1', port '$port');
		CREATE USER MAPPING FOR CURRENT_USER SERVER $name OPTIONS (username 'reader', password 'secret');
		SQL
	return $self->call('create_flow', source => $name, target_schema => 'public', %options);
}

sub table ($self, $name) { return $self->source->name . ".$name" }
sub add_database ($self, %options) { return $self->add_schema($self->source->name, %options) }

sub pause ($self)
{
	return $self->call('pause_flow')->wait_until('the worker to leave', sub { !$self->worker_pids });
}

# What check_flow finds, with the remedies.
sub findings ($self, $severity)
{
	return $self->target->sql('SELECT source_table, problem, remedy FROM '
		  . $self->call_text('check_flow')
		  . " WHERE severity = '$severity'");
}

# Compares text, so it suits only types that both sides print alike.  Without pairs, all tables.
sub differences ($self, @pairs)
{
	return join '', map { $self->_difference(@$_) } @pairs ? @pairs : $self->_table_pairs;
}

sub _table_pairs ($self)
{
	my %columns = $self->source->columns or croak 'there are no tables to compare';
	my @queries = map { 'SELECT "' . join('", "', $columns{$_}->@*) . qq{" FROM "$_"} } sort keys %columns;
	return map { [ tr/"/`/r, $_ ] } @queries;
}

sub _difference ($self, $source_query, $target_query)
{
	my ($status, $rows, $messages) = $self->target->attempt("\\pset null NULL\n\\f '\\t'\n$target_query");
	return $messages if $status != 0;
	my %surplus;
	$surplus{$_}++ for split /\n/, $rows;
	$surplus{$_}-- for split /\n/, $self->source->sql($source_query);
	my @rows = sort grep { $surplus{$_} != 0 } keys %surplus or return '';
	return @rows . " rows differ in: $target_query\n" . join '',
	  map { sprintf "  %+d on the target: %.300s\n", $surplus{$_}, $_ } grep { defined } @rows[ 0 .. 9 ];
}

sub _label ($self, $name)
{
	return $self->name . '/' . $self->source->server->kind . ": $name";
}

1;
