# A PostgreSQL::Test::Cluster that listens on loopback and whose log is checked at the end.
package Replication::Test::Server;

use v5.36;
use parent 'PostgreSQL::Test::Cluster';
use Carp;
use Fcntl qw(LOCK_EX);
use File::Path qw(rmtree);
use PostgreSQL::Test::Utils qw(slurp_file system_or_bail);
use Replication::Test::Database;
use Replication::Test::Util qw(wait_until);
use Test::More ();

my $CRASH = qr/was terminated by signal|TRAP:|PANIC:|Sanitizer|runtime error:/;
my $LEAK = qr/WARNING: .*(?:leak|still referenced|still active|was not closed|non-empty SPI stack)/;
my @servers;

## no critic (RequireLocalizedPunctuationVars)
@ENV{qw(PGUSER PGCLIENTENCODING)} = qw(postgres UTF8);

# Lets the END blocks stop the servers.
@SIG{qw(INT TERM HUP)} = (sub { confess 'interrupted' }) x 3;

# Where "# Needs: postgresql-MAJOR" has put that major.
sub installation ($major)
{
	return $ENV{"REPLICATION_POSTGRESQL_$major"} // croak "the test does not say that it needs postgresql-$major";
}

sub major ($self) { return $self->pg_version->major }

# initdb runs once for all tests.  Servers of different names still get different system identifiers.
sub _init_from_template ($self)
{
	my $template = "$PostgreSQL::Test::Utils::tmp_check/template_" . $self->major . '_' . $self->name;
	open my $lock, '>', "$template.lock" or croak "could not create $template.lock: $!";
	flock $lock, LOCK_EX or croak "could not lock $template.lock: $!";
	if (!-d $template)
	{
		$self->init(extra => [qw(--username postgres --encoding UTF8 --locale C)]);
		rename $self->data_dir, $template or croak "could not rename a data directory: $!";
	}
	close $lock;
	system_or_bail('cp', '-a', $template, $self->data_dir);
	mkdir $_ for $self->backup_dir, $self->archive_dir;
	return;
}

# With $installation, the folder of another PostgreSQL than the one under test.
sub launch ($class, $name, $settings = '', $installation = undef)
{
	my $self = $class->new($name, install_path => $installation);
	$self->_init_from_template;
	$self->append_conf('postgresql.conf', <<~"CONF");
		port = @{[ $self->port ]}
		unix_socket_directories = '@{[ $self->host ]}'
		listen_addresses = '127.0.0.1'
		wal_level = replica
		max_wal_senders = 20
		max_replication_slots = 20
		max_prepared_transactions = 4
		log_statement = none
		log_line_prefix = '%m [%p] %b %d '
		$settings
		CONF
	$self->start;
	push @servers, $self;
	return $self;
}

# A running physical copy.  With has_streaming => 1 it is a standby.
sub copy ($self, $name, %options)
{
	my $copy = ref($self)->new($name, install_path => $self->install_path);

	# A standby has no slot, and a checkpoint could remove WAL that it has yet to fetch.
	$self->configure(wal_keep_size => '4GB') if $options{has_streaming};
	$self->backup($name);
	$copy->init_from_backup($self, $name, %options);
	$copy->start;
	push @servers, $copy;
	return $copy;
}

# Runs $meanwhile, then puts the files back as they were before it, and starts on those.
sub rewind_after ($self, $meanwhile)
{
	my $saved = $self->data_dir . '.saved';
	$self->stop;
	system_or_bail('cp', '-a', $self->data_dir, $saved);
	$self->start;
	$meanwhile->();
	$self->stop;
	rmtree($self->data_dir);
	rename $saved, $self->data_dir or croak "could not rename $saved: $!";
	$self->start;
	return;
}

sub database ($self, $name)
{
	return Replication::Test::Database->new($self, $name);
}

# $options are those of CREATE DATABASE.
sub new_database ($self, $stem, $options = '')
{
	my $name = $stem . '_' . ++$self->{databases_made};
	$self->database('postgres')->sql("CREATE DATABASE $name $options");
	return $self->database($name);
}

# A role that is no superuser, and owns $database.
sub new_owner ($self, $database, $attributes = '')
{
	my $role = $database->name . '_owner';
	$database->sql("CREATE ROLE $role LOGIN $attributes; ALTER DATABASE @{[ $database->name ]} OWNER TO $role");
	return $role;
}

# From now on $role must give its password over TCP.
sub demand_password ($self, $role)
{
	my $rules = slurp_file($self->data_dir . '/pg_hba.conf');
	unlink $self->data_dir . '/pg_hba.conf';
	$self->append_conf('pg_hba.conf', "host all,replication $role 127.0.0.1/32 scram-sha-256\n$rules");
	return $self->configure;
}

# Changes settings without a restart; undef resets one.
sub configure ($self, %settings)
{
	$self->adjust_conf('postgresql.conf', $_, undef) for keys %settings;
	$self->append_conf('postgresql.conf', "$_ = '$settings{$_}'") for grep { defined $settings{$_} } keys %settings;
	my $database = $self->database('postgres');
	my $before = $database->sql('SELECT pg_conf_load_time()');
	$self->reload;
	$database->wait_for("SELECT pg_conf_load_time() > '$before'");
	return;
}

# From 18 on, initdb has done that.
sub enable_checksums ($self)
{
	return if $self->database('postgres')->sql('SHOW data_checksums') eq 'on';
	$self->stop;
	system_or_bail(qw(pg_checksums --enable --no-sync), $self->data_dir);
	$self->start;
	return;
}

sub crash_and_restart ($self)
{
	$self->stop('immediate');
	$self->start;
	return;
}

# Sends SIGKILL to one of this server's processes, which takes the server down, and restarts it.
sub kill_and_restart ($self, $pid)
{
	croak "\"$pid\" is not a process id" unless $pid =~ /\A[1-9]\d*\z/;
	$self->{killed}{$pid} = 1;
	kill 'KILL', $pid or croak "could not kill process $pid: $!";
	wait_until('the server to go down', sub { !-e $self->data_dir . '/postmaster.pid' });
	$self->_update_pid(0);
	wait_until('the server to start', sub { $self->start(fail_ok => 1) });
	return;
}

sub log_text ($self)
{
	return slurp_file($self->logfile);
}

sub faults_in_log ($self)
{
	my @faults = grep { /$CRASH|$LEAK/ } split /\n/, $self->log_text;
	return grep { !(/\(PID (\d+)\) was terminated by signal 9/ && $self->{killed}{$1}) } @faults;
}

END
{
	for my $server (@servers)
	{
		my @faults = $server->faults_in_log or next;
		Test::More::diag(join "\n", 'in ' . $server->logfile . ':', grep { defined } @faults[ 0 .. 9 ]);
		$? ||= 1;
	}
}

1;
