# Flows come through pg_upgrade of the target.  With the system's PostgreSQL that goes from one major
# to the same, which takes all the same steps.  With another, scripts/test provides 15 to start from.
use v5.36;
use PostgreSQL::Test::Utils qw(system_or_bail);
use Replication::Test;
use Test::More;

my $PRELOAD = "shared_preload_libraries = 'replication'\nmax_worker_processes = 16";
my $round = 0;
my $source_server = start_source(undef);
my $old = Replication::Test::Server->launch('former', $PRELOAD, $ENV{REPLICATION_FORMER_POSTGRESQL});

sub change ($flow)
{
	$round++;
	$flow->source->sql(<<~"SQL");
		INSERT INTO keyed VALUES (1000 + $round, 'new'); UPDATE keyed SET v = 'round $round' WHERE id % 10 = 0;
		DELETE FROM keyed WHERE id = $round; INSERT INTO keyless VALUES ($round, '{glad}');
		INSERT INTO audit VALUES ($round);
		SQL
	return $flow;
}

# Its state holds what an upgrade might renumber: roles, tables, types, columns and queued values.
sub running_flow ($capture)
{
	my $flow = new_flow($capture, capture => $capture, target => $old->new_database($capture));
	$flow->source->sql(<<~'SQL');
		CREATE TYPE mood AS ENUM ('glad');
		CREATE TABLE keyed (id int PRIMARY KEY, v text COLLATE "POSIX", m mood DEFAULT 'glad');
		CREATE TABLE keyless (n int, moods mood[]);
		CREATE TABLE audit (id int PRIMARY KEY);
		INSERT INTO keyed SELECT generate_series(1, 1000);
		SQL
	$flow->target->sql('CREATE TABLE audit (gone int, id int PRIMARY KEY); ALTER TABLE audit DROP gone');
	$flow->add_schema('public')->add_table('keyed', filter => 'id > 0')->start->sync;
	$flow->call('pause_table', source_table => 'keyless');
	return change($flow)->sync;
}

sub upgrade ()
{
	my $new = Replication::Test::Server->launch('upgraded', $PRELOAD);
	$_->stop for $old, $new;
	system_or_bail('pg_checksums', '--disable', '--no-sync', $new->data_dir) if $new->major >= 18 && $old->major < 18;
	chdir $new->basedir or BAIL_OUT("could not change directory: $!");
	system_or_bail(
		qw(pg_upgrade --no-sync --socketdir), $new->host,
		'--old-bindir' => $old->config_data('--bindir'), '--old-datadir' => $old->data_dir, '--old-port' => $old->port,
		'--new-bindir' => $new->config_data('--bindir'), '--new-datadir' => $new->data_dir, '--new-port' => $new->port);
	$new->start;
	return $new;
}

my @flows = map { running_flow($_) } captures();
my %definition = map { $_->name => $_->result('export_flow') } @flows;
my $new = upgrade();
note 'upgraded from ', $old->major, ' to ', $new->major;

for my $former (@flows)
{
	my $flow = change($former->with(target => $new->database($former->target->name)));
	$flow->is($flow->result('export_flow'), $definition{ $flow->name }, 'the definition is the same');
	$flow->fails_with(qr/is a copy/, 'the flow waits, since the former cluster could still be started');
	$flow->call('resume_flow', adopt => 'true')->call('resume_table', source_table => 'keyless');
	$flow->converges('once adopted, it applies what was queued and what it missed');
	change($flow)->source->sql(q{ALTER TYPE mood ADD VALUE 'sad'; ALTER TABLE keyed ADD n int; UPDATE keyed SET m = 'sad'});
	$flow->converges('and follows changes and DDL');
	$flow->is($flow->events('gap') . $flow->events('reconcile'), '', 'nothing is read again');
	$flow->finish;
}
done_testing();
