# Runs one statement over a connection of its own, without psql.  Tests run tens of thousands, and
# starting psql for each would take a third of their time.
package Replication::Test::Statement;

use v5.36;
use Carp;
use IO::Select;
use IO::Socket::UNIX;

my $PROTOCOL = 3 << 16;

# Anything else is for psql, which splits a script into statements and has commands of its own.
sub is_single ($sql)
{
	return $sql !~ /;\s*\S|\\|\bCOPY\b/i;
}

# Returns the type and the body of the next message, or nothing once the server has hung up.
sub _receive ($socket, $input, $seconds)
{
	while (length $$input < 5 || length $$input <= unpack 'x N', $$input)
	{
		local $! = 0;
		if (!IO::Select->new($socket)->can_read($seconds))
		{
			next if $!{EINTR};    # A child has ended.
			confess "no answer in $seconds seconds";
		}
		sysread $socket, $$input, 1 << 16, length $$input or return;
	}
	return unpack 'a x4 a*', substr $$input, 0, 1 + unpack('x N', $$input), '';
}

sub _row ($body)
{
	my ($at, @values) = 2;
	for (1 .. unpack 'n', $body)
	{
		my $length = unpack 'l>', substr $body, $at, 4;
		$length = 0 if $length < 0;
		push @values, substr $body, $at + 4, $length;
		$at += 4 + $length;
	}
	return @values ? join '|', @values : ();
}

sub _error ($body)
{
	my %field = map { unpack 'a a*', $_ } split /\0/, $body;
	my %label = (D => 'DETAIL', H => 'HINT', W => 'CONTEXT');
	return join "\n", "$field{S}:  $field{C}: $field{M}", map { "$label{$_}:  $field{$_}" } grep { $field{$_} } qw(D H W);
}

# Returns the error or '', and the rows as "psql -At" prints them.  The server must trust the role.
sub run ($server, $database, $role, $sql, $seconds)
{
	my $path = $server->host . '/.s.PGSQL.' . $server->port;
	my $socket = IO::Socket::UNIX->new(Peer => $path) or return ("could not connect to $path: $!", '');
	my $login = pack 'N (Z*)*', $PROTOCOL, user => $role, database => $database, client_encoding => 'UTF8', '';
	my ($input, $ready, @rows) = ('', 0);

	local $SIG{PIPE} = 'IGNORE';
	utf8::encode($sql) if $sql =~ /[^\0-\xFF]/;
	print {$socket} pack('N a* a N Z*', 4 + length $login, $login, 'Q', 5 + length $sql, $sql);
	my $error = '';
	while ($ready < 2)
	{
		my ($type, $body) = _receive($socket, \$input, $seconds) or return ($error || 'the server hung up', '');
		push @rows, _row($body) if $type eq 'D';
		$error = _error($body) if $type eq 'E';
		$ready++ if $type eq 'Z';
	}
	print {$socket} pack('a N', 'X', 4);
	return ($error, $error ? '' : join "\n", @rows);
}

1;
