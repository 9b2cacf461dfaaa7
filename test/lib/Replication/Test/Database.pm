# One database of a test server, reached as one role.
package Replication::Test::Database;

use v5.36;
use Carp;
use IPC::Run ();
use Replication::Test::Session;
use Replication::Test::Statement;
use Replication::Test::Util qw(time_limit wait_until);
use Replication::Test::Writers;

# Under these, equal values have equal text, and different ones do not.
my $PINNED = <<~'SQL';
	SET TimeZone = 'UTC'; SET DateStyle = 'ISO, MDY'; SET IntervalStyle = postgres;
	SET extra_float_digits = 3; SET bytea_output = hex; SET lc_monetary = 'C'; SET row_security = off;
	SQL

sub new ($class, $server, $name, $role = 'postgres')
{
	return bless { server => $server, name => $name, role => $role }, $class;
}

sub server ($self) { return $self->{server} }
sub name ($self) { return $self->{name} }
sub as ($self, $role) { return ref($self)->new($self->{server}, $self->{name}, $role) }
sub connstr ($self) { return $self->{server}->connstr($self->{name}) . " user=$self->{role}" }

# Returns psql's exit status, its rows, and its messages with their SQLSTATEs.
sub attempt ($self, $sql)
{
	return $self->{server}->psql(
		$self->{name}, $sql,
		connstr => $self->connstr,
		timeout => time_limit() + 30,
		extra_params => [qw(-v VERBOSITY=verbose)]);
}

# Returns the error or '', and the rows.  Unlike attempt(), it may leave notices out.
sub _outcome ($self, $sql)
{
	return Replication::Test::Statement::run(@$self{qw(server name role)}, $sql, time_limit() + 30)
	  if Replication::Test::Statement::is_single($sql);
	my ($status, $rows, $messages) = $self->attempt($sql);
	return ($status != 0 ? $messages || "psql exited with $status" : '', $rows);
}

# As error(), for a statement that is expected to succeed.
sub failure ($self, $sql)
{
	return ($self->_outcome($sql))[0];
}

# Returns the rows, with "|" between columns.  Each statement commits on its own.
sub sql ($self, $sql)
{
	my ($error, $rows) = $self->_outcome($sql);
	confess "$error\nin database $self->{name}, running: $sql\n" if $error;
	return $rows;
}

# Returns the messages of a statement that fails, and '' if it does not.
sub error ($self, $sql)
{
	my ($status, undef, $messages) = $self->attempt($sql);
	return $status != 0 ? $messages : '';
}

sub wait_for ($self, $sql, $expected = 't')
{
	wait_until("\"$expected\" from: $sql", sub { ($self->_outcome($sql))[1] eq $expected });
	return;
}

# A connection that stays open, after it has run $sql.  It has query_safe() and quit().
sub session ($self, $sql = 'SELECT')
{
	my $psql = $self->{server}->background_psql($self->{name}, extra_params => [ '-U', $self->{role} ]);
	my $session = Replication::Test::Session->adopt($psql, $self->{server});
	$session->query_safe($sql);
	return $session;
}

# A new database of the same server, restored from a dump of this one.
sub restored_copy ($self)
{
	my $copy = $self->{server}->new_database('restored');
	my $messages;
	IPC::Run::run([ 'pg_dump', '--format=custom', $self->connstr ],
		'|', [ 'pg_restore', '--exit-on-error', '--dbname', $copy->connstr ], '2>', \$messages)
	  or confess "could not dump and restore $self->{name}: $messages";
	return $copy;
}

# Runs pgbench to its end, and returns its report.
sub pgbench ($self, @arguments)
{
	my $report;
	IPC::Run::run([ 'pgbench', @arguments, $self->connstr ], '<', \undef, '>&', \$report)
	  or confess "pgbench @arguments failed: $report";
	return $report;
}

# Keeps pgbench running until stop() is called on the result.  $script replaces the built-in one.
sub start_writers ($self, $script, @arguments)
{
	return Replication::Test::Writers->new($self, $script, @arguments);
}

# For each query, its number of rows and a checksum of their text that ignores their order.
sub checksums ($self, @queries)
{
	my $sum = q{count(*), sum(('x' || left(md5(ROW(r.*)::text), 15))::bit(60)::bigint)};
	return split /\n/, $self->sql($PINNED . join '', map { "SELECT $sum FROM ($_) r;\n" } @queries);
}

sub rows_as_text ($self, $query)
{
	return split /\n/, $self->sql("$PINNED COPY (SELECT ROW(r.*)::text FROM ($query) r) TO STDOUT");
}

1;
