# The benchmarks with MariaDB as the source: a Bench::Trial, its works and its contenders.
#
# All trials share one sysbench table.  A drain's backlog is oltp_write_only with uniform keys.
# Needs: mariadb mysql-fdw mysql-peers
package Bench::MySQL;

use v5.36;
use parent 'Bench::Trial';
use Carp;
use POSIX qw(ceil);
use Replication::Test::MySQL::Flow;
use Replication::Test::MySQL::Server;

my ($source, $replica);

sub works ($class, $scale)
{
	my %common = (trial => $class, size => ceil(1_000_000 * $scale));
	return (
		mysql_load => { %common, name => 'mysql_load' },
		mysql_drain => { %common, name => 'mysql_drain', transactions => ceil(50_000 * $scale) }
	);
}

sub run ($class, $work, $measure)
{
	my $self = bless { work => $work, source => $source, target => $class->new_target }, $class;
	unless ($source)
	{
		my $server = Replication::Test::MySQL::Server->launch('mariadb', '--innodb-buffer-pool-size=1G');
		$source = $self->{source} = $server->new_database('sbtest');
		$self->_sysbench('prepare');
	}
	my $figures = $measure->($self);
	$class->drop($self->target);
	return $figures;
}

sub checkpoint ($self)
{
	$self->target->sql('CHECKPOINT');
	return;
}

sub write_backlog ($self)
{
	$self->target->sql('VACUUM (FREEZE, ANALYZE)');
	$self->_sysbench('--rand-type=uniform', '--time=0', '--events=' . $self->work->{transactions}, 'run');
	return;
}

sub check_equal ($self, $schema = 'public')
{
	my $hash = q{left(md5(concat_ws(' ', id, k, rtrim(c), rtrim(pad))), 15)};
	my $expected = $source->sql("SELECT count(*), sum(CAST(conv($hash, 16, 10) AS UNSIGNED)) FROM sbtest1");
	my $found = $self->target->sql("SELECT count(*), sum(('x' || $hash)::bit(60)::bigint) FROM $schema.sbtest1");
	croak "the target has $found, and the source $expected" if $found ne $expected =~ tr/\t/|/r;
	return;
}

#
# Contenders
#

sub extension ($self)
{
	my $flow = $self->_flow->add_database;
	my $drains = $self->work->{transactions};
	if ($drains)
	{
		$flow->start->sync->pause;
		$self->write_backlog;
	}
	my $sql = 'SELECT ' . $flow->call_text($drains ? 'resume_flow' : 'start_flow') . '; ' . $flow->sync_text;
	my $figures = $self->timed(sub { $self->target->sql($sql) });
	$self->check_equal;
	$flow->drop;
	return $figures;
}

sub pgloader ($self)
{
	my @urls = (
		sprintf('mysql://reader:secret@127.0.0.1:%d/%s', $source->server->port, $source->name),
		sprintf('postgresql://postgres@127.0.0.1:%d/%s', $self->target->server->port, $self->target->name)
	);
	my $figures = $self->timed(sub { $self->command('pgloader', '--root-dir', "$ENV{HOME}/pgloader/", @urls) });
	$self->check_equal($source->name);
	return $figures;
}

sub wrapper ($self)
{
	my $columns = 'id int, k int, c varchar(120), pad varchar(60)';
	$self->target->sql(<<~"SQL");
		CREATE EXTENSION mysql_fdw;
		CREATE SERVER bench FOREIGN DATA WRAPPER mysql_fdw
			OPTIONS (host '127.0.0.1', port '@{[ $source->server->port ]}');
		CREATE USER MAPPING FOR CURRENT_USER SERVER bench OPTIONS (username 'reader', password 'secret');
		CREATE FOREIGN TABLE remote ($columns) SERVER bench
			OPTIONS (dbname '@{[ $source->name ]}', table_name 'sbtest1');
		SQL
	my $figures = $self->timed(sub { $self->target->sql(<<~"SQL") });
		CREATE TABLE sbtest1 ($columns); INSERT INTO sbtest1 SELECT * FROM remote;
		ALTER TABLE sbtest1 ADD PRIMARY KEY (id); CREATE INDEX ON sbtest1 (k);
		SQL
	$self->check_equal;
	return $figures;
}

sub reading ($self)
{
	my @client = (qw(mariadb --no-defaults --user=root --quick --batch --raw --socket), $source->server->socket_path);
	return $self->timed(
		sub {
			$self->command('sh', '-c', '"$@" >/dev/null', '-', @client, '-e', 'SELECT * FROM sbtest1', $source->name);
		}
	);
}

# It has its default settings, except while it catches up with what came before its own backlog.
sub own_replica ($self)
{
	unless ($replica)
	{
		$replica = Replication::Test::MySQL::Server->launch('mariadb', '--replicate-wild-do-table=sbtest%.%');
		$replica->sql(
			q{CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_USER = 'reader', MASTER_PASSWORD = 'secret',
			MASTER_PORT = } . $source->server->port
		);
	}
	$replica->sql('SET GLOBAL innodb_flush_log_at_trx_commit = 0');
	_catch_up();
	$replica->sql('STOP SLAVE; SET GLOBAL innodb_flush_log_at_trx_commit = DEFAULT');
	$self->write_backlog;
	my $figures = $self->timed(\&_catch_up);
	$replica->sql('STOP SLAVE');
	my $checksum = 'CHECKSUM TABLE ' . $source->name . '.sbtest1';
	croak 'the replica differs from the source' if $replica->sql($checksum) ne $source->sql($checksum);
	return $figures;
}

sub _catch_up ()
{
	my ($file, $offset) = split /\t/, $source->sql('SHOW MASTER STATUS');
	$replica->sql("START SLAVE; SELECT MASTER_POS_WAIT('$file', $offset)") =~ /\A\d+\z/
	  or croak 'the replica has failed';
	return;
}

sub _flow ($self)
{
	return Replication::Test::MySQL::Flow->new('bench', source => $source, target => $self->target);
}

sub _sysbench ($self, @arguments)
{
	return $self->command(
		qw(sysbench oltp_write_only --db-driver=mysql --mysql-user=root --threads=4),
		'--mysql-socket=' . $source->server->socket_path,
		'--mysql-db=' . $source->name,
		'--table-size=' . $self->work->{size}, @arguments
	);
}

1;
