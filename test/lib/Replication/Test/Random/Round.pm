# One flow of random tables, and the steps that may befall it.
#
# The seed decides every step.  How the steps fall between the workers' own is left to chance, so
# a fault may need several runs to show again.  The test's log has each statement.
package Replication::Test::Random::Round;

use v5.36;
use Carp;
use Replication::Test::Random::Application;
use Replication::Test::Random::Dice qw(between chance one_of weighted);
use Replication::Test::Random::Shape;
use Replication::Test::Random::Table;
use Replication::Test::Random::Types qw(type_definitions);

my @STEPS = (
	work => 100,
	churn => 4,
	alter => 16,
	add_label => 2,
	create_table => 2,
	rename_table => 2,
	drop_table => 1,
	vacuum => 2,
	pause => 4,
	stop => 2,
	resume => 10,
	pause_table => 4,
	resume_table => 4,
	reshape => 4,
	repair => 2,
	break_capture => 2,
	end_workers => 3,
	crash_source => 2,
	crash_target => 2,
	check => 8);

# Small ones make small tables spill, split and overflow.
my %SIZES = (
	window_memory => [qw(64kB 64kB 64MB)],
	decoding_memory => [qw(64kB 256MB)],
	range_size => [qw(8kB 32MB)],
	max_queue_size => [qw(16kB 1GB 1GB)]);

sub new ($class, $flow, $capture)
{
	my $application = Replication::Test::Random::Application->new($flow->source);
	return bless { flow => $flow, capture => $capture, application => $application, state => 'running' }, $class;
}

# Dies at the first fault.
sub play ($self, $steps)
{
	$self->_set_up;
	for my $number (1 .. $steps)
	{
		my $step = weighted(@STEPS);
		say "-- step $number: $step";
		$self->can("_$step")->($self);
	}
	return $self->_check;
}

sub leave ($self)
{
	$self->{application}->end_transactions;
	return $self->{application}->disconnect;
}

sub _set_up ($self)
{
	my $set = "ALTER DATABASE @{[ $self->{flow}->target->name ]} SET replication.";
	$self->_on(target => join ";\n", map { "$set$_ = '" . one_of($SIZES{$_}->@*) . "'" } sort keys %SIZES);
	$self->_on(source => type_definitions());
	$self->_create_table for 1 .. between(2, 4);
	for my $shape (grep { chance(65) } $self->_shapes)
	{
		$shape->shuffle;
		my $target = weighted(mirror => 3, own => 2, keeps_old_rows => 2);
		$self->_on(target => $shape->create_own_target) if $target eq 'own';
		$shape->keep_old_rows if $target eq 'keeps_old_rows';
		$self->_call(add_table => $shape->arguments);
	}
	$self->_call(add_schema => source_schema => 'public');
	$self->_churn if chance(50);
	return $self->_call('start_flow');
}

sub _on ($self, $side, $sql)
{
	say "$side: $sql;";
	return $self->{flow}->$side->sql($sql);
}

sub _call ($self, $function, %arguments)
{
	return $self->_on(target => 'SELECT ' . $self->{flow}->call_text($function, %arguments));
}

sub _shapes ($self) { return ($self->{shapes} // [])->@* }

sub _tables ($self)
{
	return map { $_->table } $self->_shapes;
}

# A table can be named in a call once the flow is sure to know it by that name.
sub _known_shape ($self)
{
	return one_of(grep { $_->{is_known} } $self->_shapes);
}

#
# The application.
#

sub _work ($self) { return $self->{application}->work($self->_tables) }
sub _churn ($self) { return $self->{application}->start_churn }

sub _alter ($self)
{
	my $table = one_of($self->_tables);
	return $self->{application}->migrate(
		$table,
		sub
		{
			map { $table->any_alteration } 1 .. between(1, 2);
		});
}

sub _add_label ($self)
{
	my $label = 'mood' . ++$self->{made};
	return $self->_on(source => "ALTER TYPE mood ADD VALUE '$label' " . one_of('', q{BEFORE 'fine'}));
}

sub _create_table ($self)
{
	my $table = Replication::Test::Random::Table->new('t' . ++$self->{made});
	push $self->{shapes}->@*, Replication::Test::Random::Shape->new($table);
	return $self->_on(source => join ";\n", 'BEGIN', $table->create, 'COMMIT');
}

# A table that is replaced and then renamed, both unseen, is a new one to the flow.
sub _rename_table ($self)
{
	my $shape = $self->_known_shape or return;
	return if $shape->{is_paused} || $shape->table->{was_swapped};
	$shape->{is_known} = 0;
	$self->{application}->end_transactions;
	return $self->_on(source => $shape->table->rename_to('t' . ++$self->{made}));
}

sub _drop_table ($self)
{
	my $shape = $self->_known_shape;
	return if !$shape || $self->_shapes < 2;
	$self->{shapes} = [ grep { $_ != $shape } $self->_shapes ];
	$self->{application}->end_transactions;
	return $self->_on(source => 'DROP TABLE ' . $shape->table->name);
}

sub _vacuum ($self)
{
	$self->{application}->end_transactions;
	return $self->_on(source => one_of('VACUUM ANALYZE ', 'VACUUM FULL ') . one_of($self->_tables)->name);
}

#
# The operator.
#

sub _pause ($self)
{
	return if $self->{state} ne 'running';
	$self->{state} = 'paused';
	return $self->_call('pause_flow');
}

sub _stop ($self)
{
	$self->{state} = 'stopped';
	return $self->_call('stop_flow');
}

sub _resume ($self)
{
	my %calls = (paused => 'resume_flow', stopped => 'start_flow');
	my $call = $calls{ $self->{state} } or return;
	$self->{application}->unlock_tables if $self->{state} eq 'stopped';
	$self->{state} = 'running';
	return $self->_call($call);
}

sub _pause_table ($self)
{
	my $shape = $self->_known_shape or return;
	$shape->{is_paused} = 1;
	return $self->_call(pause_table => source_table => 'public.' . $shape->table->name);
}

sub _resume_table ($self)
{
	my $shape = one_of(grep { $_->{is_paused} } $self->_shapes) or return;
	$shape->{is_paused} = 0;
	return $self->_call(resume_table => source_table => 'public.' . $shape->table->name);
}

sub _reshape ($self)
{
	my $shape = $self->_known_shape or return;
	my %arguments = $shape->shuffle->arguments;
	my @reset = grep { !$arguments{$_} } qw(projection filter);
	$self->{application}->unlock_tables;
	return $self->_call(alter_table => %arguments, @reset ? (reset => \@reset) : ());
}

# Open transactions would keep it waiting.
sub _repair ($self)
{
	return if $self->{state} ne 'running';
	$self->{application}->end_transactions;
	return $self->_call('repair');
}

#
# Mishaps.
#

sub _break_capture ($self)
{
	my $name = one_of($self->_tables)->name;
	$self->{application}->end_transactions;
	return $self->_on(source => "ALTER TABLE $name DISABLE TRIGGER USER; UPDATE $name SET n = n + 1")
	  if $self->{capture} eq 'trigger';

	# The flow may take the slot again before we drop it.
	say 'source: dropping the slot';
	return $self->{flow}->source->attempt(<<~'SQL');
		SELECT pg_terminate_backend(active_pid, 1000), pg_drop_replication_slot(slot_name)
		FROM pg_replication_slots WHERE database = current_database()
		SQL
}

sub _end_workers ($self)
{
	return $self->_on(one_of(qw(source target)), <<~'SQL');
		SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE datname = current_database() AND (backend_type ~ '^replication' OR application_name ~ '^replication')
		SQL
}

sub _crash_source ($self)
{
	$self->{flow}->source->server->crash_and_restart;
	return $self->{application}->disconnect;
}

sub _crash_target ($self) { return $self->{flow}->target->server->crash_and_restart }

sub _check ($self)
{
	my $flow = $self->{flow};
	$self->_resume;
	$self->_resume_table while grep { $_->{is_paused} } $self->_shapes;
	$self->{application}->rest;
	$flow->sync;
	$_->{is_known} = 1 for $self->_shapes;
	$_->{was_swapped} = 0 for $self->_tables;

	my $differences = $flow->differences(map { $_->pair } $self->_shapes);
	croak $differences if $differences;
	my $alarms =
	  $flow->target->sql('SELECT * FROM ' . $flow->call_text('verify') . ' WHERE missing + extra + different > 0');
	croak "verify finds fault with equal tables: $alarms" if $alarms;

	# The flow mends what does not fit, which would hide a change that it applied wrongly.
	my $misfits = $flow->target->sql(q{SELECT message FROM replication.events WHERE message ~ 'does not fit'});
	croak $misfits if $misfits;
	return;
}

1;
