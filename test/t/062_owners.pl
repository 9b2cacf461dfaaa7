# An ordinary role can own a flow.  The flow has that role's rights, and others see what they may.
use v5.36;
use Replication::Test;
use Test::More;

my ($source_server, $target_server) = start_servers(target => 'log_min_messages = debug1');
my $PASSWORD = 'open-sesame';
my @VIEWS = qw(flow_status table_status load_progress source_objects events rejects throughput);

# Neither role is a superuser.  Returns the flow, the target as a superuser, and the flow's owner.
sub owned_flow ($name, $capture)
{
	my ($source, $admin) = map { $_->new_database($name) } $source_server, $target_server;
	my $reader = $source_server->new_owner($source, ($capture eq 'log' ? 'REPLICATION' : '') . " PASSWORD '$PASSWORD'");
	my $owner = $admin->name . '_clerk';
	$source_server->demand_password($reader);
	$source->as($reader)->sql(<<~'SQL');
		CREATE TYPE mood AS ENUM ('glad');
		CREATE TABLE t (id int PRIMARY KEY, v text, m mood);
		INSERT INTO t VALUES (1, 'a', 'glad');
		SQL
	$admin->sql(<<~"SQL");
		CREATE EXTENSION replication CASCADE;
		CREATE ROLE $owner LOGIN;
		GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO $owner;
		GRANT CREATE ON SCHEMA public TO $owner;
		SQL
	my $flow = new_flow(
		$name,
		capture => $capture,
		source => $source,
		target => $admin->as($owner),
		user => $reader,
		password => $PASSWORD);
	return ($flow->add_schema('public'), $admin, $owner);
}

sub change ($flow)
{
	$flow->source->sql('INSERT INTO t SELECT max(id) + 1 FROM t');
	return $flow;
}

sub all_views ($database)
{
	return $database->sql(join '', map { "TABLE replication.$_;" } @VIEWS);
}

sub onlookers ($capture)
{
	my ($flow, $admin, $owner) = owned_flow('watched', $capture);
	$admin->sql(<<~"SQL");
		CREATE ROLE ${owner}_monitor LOGIN IN ROLE pg_monitor;
		CREATE ROLE ${owner}_stranger LOGIN;
		CREATE ROLE ${owner}_deputy LOGIN IN ROLE $owner;
		SQL
	my ($monitor, $stranger, $deputy) =
	  map { $flow->with(target => $admin->as("${owner}_$_")) } qw(monitor stranger deputy);

	$flow->start->converges('a role that is no superuser runs a flow');
	$flow->is($admin->sql(q{SELECT relowner::regrole FROM pg_class WHERE relname = 't'}), $owner, 'owns its target');
	$flow->is($admin->sql(q{SELECT DISTINCT usename FROM pg_stat_activity WHERE backend_type = 'replication flow'
		AND datname = current_database()}), $owner, 'and is who the worker runs as');
	$deputy->call('alter_flow', on_error => 'quarantine');
	change($deputy)->converges('a member of that role may manage it');

	$flow->target->sql(q{ALTER TABLE t ADD CHECK (v <> 'private')});
	$flow->source->sql(q{INSERT INTO t VALUES (50, 'private')});
	$flow->like($flow->sync->status('row_data', 'rejects'), qr/private/, 'the owner sees rejected rows');
	$flow->is($monitor->status('state'), 'replicating', 'a monitor sees the state');
	unlike(all_views($monitor->target), qr/private/, 'but no rejected row');
	$flow->is(all_views($stranger->target) . $stranger->target->sql('SELECT * FROM replication.activity()'),
		'', 'any other role sees nothing');

	# One argument for each that has no default.
	my @calls = split /\n/, $admin->sql(<<~'SQL');
		SELECT format('%s replication.%I(''watched''%s)', CASE prokind WHEN 'p' THEN 'CALL' ELSE 'SELECT' END,
			proname, repeat(', ''t''', pronargs - pronargdefaults - 1))
		FROM pg_proc WHERE pronamespace = 'replication'::regnamespace AND proargnames[1] = 'flow'
			AND proname <> 'create_flow'
		SQL
	for my $other ($monitor, $stranger)
	{
		my (undef, undef, $messages) = $other->target->attempt("\\set ON_ERROR_STOP off\n" . join ";\n", @calls);
		my @refusals = $messages =~ /42501: must be owner of flow/g;
		$flow->is(scalar @refusals, scalar @calls, 'each call needs the owner');
	}
	$flow->like($stranger->target->error($_), qr/permission denied for foreign server/, 'a server needs USAGE')
	  for q{SELECT replication.create_flow('mine', 'watched')}, q{SELECT replication.browse('watched')};

	my $shown = all_views($admin) . $admin->sql(<<~'SQL');
		SELECT replication.export_flow('watched'); TABLE replication.flows; TABLE replication.flow_states;
		SELECT * FROM replication.check_flow('watched'); SELECT query FROM pg_stat_activity;
		SQL
	unlike($shown, qr/$PASSWORD/, 'not even a superuser is shown the password');
	return $flow->finish;
}

# Each loss stops the running flow, which goes on once it is made good.
sub lost_rights ($capture)
{
	my ($flow, $admin, $owner) = owned_flow('fickle', $capture);
	my $reader = $flow->source->name . '_owner';
	my $mapping = "USER MAPPING FOR $owner SERVER fickle";
	my $grant = "GRANT USAGE ON FOREIGN SERVER fickle TO $owner";
	$admin->sql("ALTER SERVER fickle OWNER TO postgres; $grant");
	$flow->start->sync;

	for (
		[ "REVOKE USAGE ON FOREIGN SERVER fickle FROM $owner", qr/permission denied for foreign server/, $grant ],
		[ "DROP $mapping", qr/no user mapping/, "CREATE $mapping OPTIONS (user '$reader', password '$PASSWORD')" ],
		[ 'ALTER SERVER fickle RENAME TO gone', qr/"fickle" does not exist/, 'ALTER SERVER gone RENAME TO fickle' ],
		[ 'ALTER TABLE t OWNER TO postgres', qr/owner/, "ALTER TABLE t OWNER TO $owner" ],
		[
			"ALTER $mapping OPTIONS (SET user 'postgres')",
			qr/let a non-superuser in without/,
			"ALTER $mapping OPTIONS (SET user '$reader')"
		])
	{
		my ($loss, $error, $remedy) = @$_;
		$admin->sql($loss);
		change($flow)->fails_with($error, "the flow stops after $loss");
		$admin->sql($remedy);
		$flow->resume->converges('and goes on when that is undone');
	}

	my (undef, undef, $warning) = $admin->attempt('DROP SERVER fickle CASCADE');
	$flow->like($warning, qr/WARNING: .*still holds objects on server "fickle"/, 'dropping the server warns');
	$flow->fails_with(qr/does not exist/, 'a dropped server stops the flow');
	$flow->call('drop_flow');
	$flow->wait_until('the clean-up to fail', sub { $flow->status('remedy') =~ /force => true/ });
	return force_drop($flow, force => 'true');
}

sub hasty_clean_up ($capture)
{
	my ($flow, $admin) = owned_flow('hasty', $capture);
	$flow->start->sync;

	my (undef, undef, $messages) =
	  $admin->attempt(q{BEGIN; SELECT replication.drop_flow('hasty'); COMMIT; DROP SERVER hasty CASCADE});
	unlike($messages, qr/WARNING|ERROR/, "$capture: DROP SERVER waits for a flow that is being dropped");
	return $flow->is($flow->leftovers, '', 'which leaves nothing on the source');
}

sub force_drop ($flow, %arguments)
{
	my (undef, undef, $warning) = $flow->target->attempt('SELECT ' . $flow->call_text('drop_flow', %arguments));
	my ($removal) = $warning =~ /on the source:\n(.*)^LOCATION/ms;
	$flow->source->wait_for('SELECT count(*) FROM pg_replication_slots WHERE database = current_database() AND active',
		0);
	$flow->source->sql($removal);
	return $flow->is($flow->status('count(*)') . $flow->leftovers, 0, 'the SQL that drop_flow prints cleans up');
}

sub lost_owner ($capture)
{
	my ($flow, $admin, $owner) = owned_flow('orphan', $capture);
	my $database = $admin->name;
	$flow = $flow->with(target => $admin);

	$admin->sql("ALTER ROLE $owner NOLOGIN");
	$flow->refuses('start_flow', {}, qr/cannot log in/, 'an owner needs LOGIN');
	$admin->sql("ALTER ROLE $owner LOGIN; REVOKE CONNECT ON DATABASE $database FROM PUBLIC");
	$flow->refuses('start_flow', {}, qr/may not connect/, 'and CONNECT');
	$admin->sql(<<~"SQL");
		GRANT CONNECT ON DATABASE $database TO PUBLIC;
		GRANT pg_monitor TO $owner;
		ALTER ROLE $owner SET role = pg_monitor;
		ALTER ROLE $owner SET default_transaction_read_only = on;
		SQL
	$flow->start->converges('the settings of its sessions do not matter');

	$flow->pause->wait_until('the worker to exit', sub { !$flow->worker_pids });
	$admin->sql("ALTER ROLE $owner NOLOGIN");
	change($flow)->resume->wait_for_state('waiting');
	$flow->like($flow->status('healthy, last_error'), qr/^f\|.*LOGIN/, 'a flow says that its owner cannot log in');
	$admin->sql("ALTER ROLE $owner LOGIN");
	$flow->converges('and goes on by itself once it can');

	$admin->sql("BEGIN; REASSIGN OWNED BY $owner TO postgres; DROP OWNED BY $owner; DROP ROLE $owner; COMMIT");
	$flow->fails_with(qr/no longer exists/, 'a flow whose owner is dropped fails');
	wait_until('the worker to exit', sub { !$flow->worker_pids });
	$flow->like($admin->sql('SELECT ' . $flow->call_text('export_flow')), qr/add_schema/, 'it can be exported');
	return force_drop($flow);
}

for my $capture (captures())
{
	$_->($capture) for \&onlookers, \&lost_rights, \&hasty_clean_up, \&lost_owner;
}
unlike($target_server->log_text, qr/$PASSWORD/, 'no password is in the log');
done_testing();
