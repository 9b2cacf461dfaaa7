# A flow into another PostgreSQL database.
#
#     my $flow = Replication::Test::Remote->new('name', source => $a, target => $b, remote => $c);
#
# As for any flow, "target" is the database that runs it.  Comparisons look at "remote".
package Replication::Test::Remote;

use v5.36;
use parent 'Replication::Test::Flow';
use Replication::Test::Util qw(literal);

# "remote" is reached as its role, and optionally through the proxy "remote_via".
# The foreign server for it is called "${name}_out".
sub new ($class, $name, %options)
{
	my ($remote, $via) = delete @options{qw(remote remote_via)};
	my $port = ($via // $remote->server)->port;

	$options{target}->sql(<<~"SQL");
		CREATE EXTENSION IF NOT EXISTS replication CASCADE;
		CREATE SERVER ${name}_out FOREIGN DATA WRAPPER postgres_fdw
			OPTIONS (host '127.0.0.1', port '$port', dbname '@{[ $remote->name ]}');
		CREATE USER MAPPING FOR CURRENT_USER SERVER ${name}_out OPTIONS (user @{[ literal($remote->{role}) ]});
		SQL
	return $class->SUPER::new($name, %options)->with(remote => $remote);
}

sub call ($self, $function, %arguments)
{
	$arguments{target} = $self->name . '_out' if $function eq 'create_flow';
	return $self->SUPER::call($function, %arguments);
}

sub remote ($self) { return $self->{remote} }

sub differences ($self, @pairs)
{
	return $self->with(target => $self->remote)->SUPER::differences(@pairs);
}

# The sums of verify's missing, extra and different rows.
sub verdict ($self)
{
	return $self->target->sql('SELECT sum(missing), sum(extra), sum(different) FROM ' . $self->call_text('verify'));
}

sub leftovers ($self)
{
	return $self->SUPER::leftovers . $self->remote->sql(<<~'SQL');
		SELECT 'remote schema ' || nspname FROM pg_namespace WHERE nspname ~ '^replication_'
		UNION ALL SELECT 'remote table ' || relname FROM pg_class WHERE relname ~ '^replication_'
		SQL
}

1;
