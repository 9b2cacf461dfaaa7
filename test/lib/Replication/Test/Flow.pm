# A flow, its two databases, and the assertions that tests make about them.
#
# Calls that change the flow return it, so they chain.  They die if they fail, and like failed
# assertions they print the status views.
package Replication::Test::Flow;

use v5.36;
use Carp;
use Replication::Test::Compare qw(compare table_pairs);
use Replication::Test::Util qw(literal named_arguments time_limit);
use Test::More ();

# Options other than these are arguments of create_flow:
#   source, target   databases
#   via              a proxy to connect through
#   user, password   for the user mapping
# The flow and its foreign server are both called $name.
sub new ($class, $name, %options)
{
	my %own = map { $_ => delete $options{$_} } qw(source target via user password);
	my $self = bless { %own, name => $name, options => \%options }, $class;
	my $port = ($own{via} // $own{source}->server)->port;
	my $login = 'user ' . literal($own{user} // 'postgres');
	$login .= ', password ' . literal($own{password}) if defined $own{password};

	$self->target->sql(<<~"SQL");
		CREATE EXTENSION IF NOT EXISTS replication CASCADE;
		CREATE SERVER $name FOREIGN DATA WRAPPER postgres_fdw
			OPTIONS (host '127.0.0.1', port '$port', dbname '@{[ $self->source->name ]}');
		CREATE USER MAPPING FOR CURRENT_USER SERVER $name OPTIONS ($login);
		SQL
	return $self->call('create_flow', source => $name, %options);
}

sub name ($self) { return $self->{name} }
sub source ($self) { return $self->{source} }
sub target ($self) { return $self->{target} }

# The same flow, with another "source" or "target" to look at.
sub with ($self, %databases) { return bless { %$self, %databases }, ref $self }

# The text of a call of replication.$function on this flow.
sub call_text ($self, $function, %arguments)
{
	return "replication.$function(" . join(', ', literal($self->name), named_arguments(%arguments)) . ')';
}

sub call ($self, $function, %arguments)
{
	return $self->_run('SELECT ' . $self->call_text($function, %arguments));
}

# The messages of a call that fails, and '' if it does not.
sub call_error ($self, $function, %arguments)
{
	return $self->target->error('SELECT ' . $self->call_text($function, %arguments));
}

sub add_table ($self, $table, %options) { return $self->call('add_table', source_table => $table, %options) }
sub add_schema ($self, $schema, %options) { return $self->call('add_schema', source_schema => $schema, %options) }
sub start ($self) { return $self->call('start_flow') }
sub resume ($self) { return $self->call('resume_flow') }

# Returns once the flow has let go of the source, so that what follows becomes a backlog.
sub pause ($self)
{
	$self->call('pause_flow');
	$self->source->wait_for('SELECT count(*) FROM pg_replication_slots WHERE database = current_database() AND active',
		0);
	return $self;
}

sub sync_text ($self, $timeout = time_limit() . 's')
{
	return 'CALL ' . $self->call_text('wait_for_sync', timeout => $timeout);
}

sub sync ($self) { return $self->_run($self->sync_text) }

sub drop ($self)
{
	return $self->call('drop_flow')->wait_until('the flow to go', sub { $self->status('count(*)') eq '0' });
}

# Ends a scenario: drops the flow and asserts that nothing of it is left on the source.
sub finish ($self)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $self->drop->is($self->leftovers, '', 'dropping leaves nothing on the source');
}

sub leftovers ($self)
{
	return $self->source->sql(<<~'SQL');
		SELECT 'slot ' || slot_name FROM pg_replication_slots WHERE database = current_database()
		UNION ALL SELECT 'publication ' || pubname FROM pg_publication WHERE pubname ~ '^replication'
		UNION ALL SELECT 'schema ' || nspname FROM pg_namespace WHERE nspname ~ '^replication_'
		UNION ALL SELECT 'trigger ' || tgname FROM pg_trigger WHERE tgname ~ 'replication_'
		SQL
}

# A select list over the flow's rows of a view.
sub status ($self, $columns, $view = 'flow_status')
{
	return $self->target->sql("SELECT $columns FROM replication.$view WHERE flow = " . literal($self->name));
}

# The flow's events of one kind, a line each, as "table: message".
sub events ($self, $kind)
{
	return $self->status(qq{string_agg(concat_ws(': ', source_table, message), E'\\n') FILTER (WHERE event = '$kind')},
		'events');
}

# The rows that a function such as verify returns.
sub result ($self, $function, %arguments)
{
	return $self->target->sql('SELECT * FROM ' . $self->call_text($function, %arguments));
}

# As the plain wait_until, but gives up as soon as the flow fails.
sub wait_until ($self, $what, $condition)
{
	my $check = sub {
		my $failed = $self->status('state') eq 'failed';
		return $condition->() || ($failed && croak "the flow failed while we waited for $what");
	};
	eval { Replication::Test::Util::wait_until($what, $check) } or croak $@ . $self->report;
	return $self;
}

sub wait_for_state ($self, $state)
{
	return $self->wait_until("state $state", sub { $self->status('state') eq $state });
}

# Returns in the middle of a load, once at least $rows rows are in.
sub wait_for_rows_loaded ($self, $rows)
{
	return $self->wait_until("$rows loaded rows",
		sub { $self->status("sum(rows_loaded) >= $rows", 'table_status') eq 't' });
}

# Waits until a worker waits for a lock on the target, and returns the holder's process id.
sub wait_for_blocker ($self)
{
	my $query = <<~'SQL';
		SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity
		WHERE datname = current_database() AND backend_type ~ '^replication' LIMIT 1
		SQL
	my $blocker;
	$self->wait_until('a worker to wait for a lock', sub { $blocker = $self->target->sql($query) });
	return $blocker;
}

# Process ids of the extension's workers in the target database.
sub worker_pids ($self)
{
	return split /\n/, $self->target->sql(<<~'SQL');
		SELECT pid FROM pg_stat_activity
		WHERE datname = current_database() AND backend_type ~ '^replication' ORDER BY backend_start
		SQL
}

sub report ($self)
{
	my (undef, $views, $messages) = $self->target->attempt(<<~'SQL');
		\pset tuples_only off
		TABLE replication.flow_status;
		SELECT * FROM replication.table_status LIMIT 20;
		SELECT * FROM replication.events ORDER BY time DESC LIMIT 15;
		SQL
	return "$views\n$messages\n";
}

#
# Assertions.  Their names start with the flow's name and capture.
#

sub is ($self, $got, $expected, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return Test::More::is($got, $expected, $self->_label($name)) || Test::More::diag($self->report);
}

sub like ($self, $got, $pattern, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return Test::More::like($got, $pattern, $self->_label($name)) || Test::More::diag($self->report);
}

# Asserts that a call fails, with a hint and messages that match.
sub refuses ($self, $function, $arguments, $pattern, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $self->like($self->call_error($function, %$arguments), qr/\A(?=.*^HINT:).*$pattern/ms, $name);
}

# Syncs, then asserts that each pair of a source query and a target query gives the same rows.
# Without pairs, that is asserted of every table of the source's schema "public".
sub converges ($self, $name, @pairs)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $self->is($self->target->failure($self->sync_text) || $self->differences(@pairs), '', $name);
}

# Asserts that the flow fails, with a remedy and an error that matches.
sub fails_with ($self, $pattern, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$self->target->failure($self->sync_text);
	my $failure = $self->status(q{CASE WHEN state = 'failed' AND remedy <> '' AND NOT healthy THEN last_error END});
	return $self->like($failure, $pattern, $name);
}

# Describes how the two sides differ now, or returns ''.
sub differences ($self, @pairs)
{
	@pairs = table_pairs($self->source, 'public', $self->{options}{target_schema} // 'public') unless @pairs;
	return compare($self->source, $self->target, @pairs);
}

sub _label ($self, $name)
{
	return join('/', $self->name, $self->{options}{capture} // ()) . ": $name";
}

sub _run ($self, $sql)
{
	my $error = $self->target->failure($sql);
	croak "$sql\n$error\n" . $self->report if $error;
	return $self;
}

1;
