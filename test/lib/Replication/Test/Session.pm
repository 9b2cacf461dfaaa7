# A psql that stays connected.
package Replication::Test::Session;

use v5.36;

use parent 'PostgreSQL::Test::BackgroundPsql';

use Replication::Test::Util qw(wait_until);

sub adopt ($class, $psql, $server)
{
	$psql->set_query_timer_restart;
	@$psql{qw(server pid)} = ($server, $psql->query_safe('SELECT pg_backend_pid()'));
	return bless $psql, $class;
}

# psql ends before its server process does, so this also waits until that has let go of its locks.
sub quit ($self)
{
	my $result = $self->SUPER::quit;
	my $database = $self->{server}->database('postgres');
	my $query = "SELECT pid FROM pg_stat_activity WHERE pid = $self->{pid}";

	# The query fails if the server is down.
	wait_until("process $self->{pid} to end", sub { !eval { $database->sql($query) } });
	return $result;
}

1;
