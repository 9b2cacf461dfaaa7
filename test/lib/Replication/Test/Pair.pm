# A flow from any kind of source to any kind of target, with a table of ordinary types.
#
#     my $pair = Replication::Test::Pair->new(from => 'mariadb', to => 'parquet', rows => 100, model => $a, hub => $b);
#     $pair->flow->start->sync;
#     $pair->change;
#     $pair->flow->resume->sync;
#     is($pair->differences, '');
#
# The flow runs in the database "hub".  The table "t" of the database "model" holds what the target
# should: PostgreSQL sources are that table, and the others are given its rows.
package Replication::Test::Pair;

use v5.36;
use Replication::Test::Pair::Sources;
use Replication::Test::Pair::Targets;
use Replication::Test::Util qw(literal);

# Each column: its name, its type, and its value in row n.
my @COLUMNS = (
	[ id => 'int', 'n' ],
	[ customer => 'bigint', 'hashint4(n) * 4294967296 + n' ],
	[ amount => 'numeric(12, 2)', 'hashint4(n) % 1000000 / 100.0' ],
	[ weight => 'float8', 'nullif(n % 1000, 7) / 7.0::float8' ],
	[ paid => 'boolean', 'nullif(n % 3, 0) = 1' ],
	[ due => 'date', q{date '1969-12-01' + n % 20000} ],
	[ placed => 'timestamptz', q{timestamptz '2024-01-01 00:00Z' + n * interval '1.000001 s'} ],
	[ note => 'text', q{(ARRAY[NULL, '', E'größe, "日本"\t\\\\ 🐘\n', md5(n::text)])[least(1 + n % 20, 4)]} ],
	[ version => 'bigint', 'n' ]);

# In what all databases understand.  Events can only add and replace rows.
my @UPDATES = (
	'UPDATE t SET amount = amount + 1, version = version + 100000000 WHERE id % 5 = 1',
	'UPDATE t SET note = NULL, paid = NOT paid, version = version + 100000000 WHERE id % 10 < 2');
my @REMOVALS = ('UPDATE t SET id = -id, version = version + 100000000 WHERE id % 20 = 2', 'DELETE FROM t WHERE id % 10 = 3');

sub sources ($class) { return Replication::Test::Pair::Sources::kinds() }
sub targets ($class) { return Replication::Test::Pair::Targets::kinds() }

sub new ($class, %fields)
{
	state $made = 0;
	my $self = bless { %fields, name => 'pair' . ++$made, databases => [] }, $class;
	$self->model->sql($self->table_sql('PRIMARY KEY (id)') . $self->_insert(1, $self->rows, 0));
	$self->hub->sql('CREATE EXTENSION IF NOT EXISTS replication CASCADE');

	$self->{target} = Replication::Test::Pair::Targets::make($self->{to}, $self);
	$self->{source} = Replication::Test::Pair::Sources::make($self->{from}, $self, ($self->{target}{flow} // {})->%*);
	$self->flow->call('add_table', $self->{source}{table}->%*, target_table => 'public.t');
	return $self;
}

sub name ($self) { return $self->{name} }
sub rows ($self) { return $self->{rows} }
sub model ($self) { return $self->{model} }
sub hub ($self) { return $self->{hub} }
sub flow ($self) { return $self->{source}{flow} }
sub has_events ($self) { return $self->{source}{has_events} }

# Each as its name and its type.
sub columns ($self) { return map { [ $_->@[ 0, 1 ] ] } @COLUMNS }

sub definitions ($self) { return join ', ', map { "@$_" } $self->columns }
sub table_sql ($self, @constraints) { return 'CREATE TABLE t (' . join(', ', $self->definitions, @constraints) . ');' }

# For a server of postgres_fdw, what follows CREATE SERVER and its name.
sub link_sql ($self, $name, $database, $options = '')
{
	return <<~"SQL";
		FOREIGN DATA WRAPPER postgres_fdw
			OPTIONS (host '127.0.0.1', port '@{[ $database->server->port ]}', dbname @{[ literal($database->name) ]} $options);
		CREATE USER MAPPING FOR CURRENT_USER SERVER $name OPTIONS (user 'postgres');
		SQL
}

# One that goes with the pair.
sub new_database ($self)
{
	push $self->{databases}->@*, $self->model->server->new_database($self->name);
	return $self->{databases}[-1];
}

sub _insert ($self, $first, $last, $head_start)
{
	my $values = join ', ', map { $_->[2] } @COLUMNS;
	return "INSERT INTO t SELECT $values + $head_start FROM generate_series($first, $last) n;";
}

# Pauses the flow, adds a fifth of the rows, and then updates, rekeys or deletes about half of them.
sub change ($self)
{
	my $rows = $self->rows;
	my $statements = join '', map { "$_;\n" } @UPDATES, $self->has_events ? () : @REMOVALS;
	my $source = $self->{source};

	$self->flow->call('pause_flow')->wait_until('the worker to leave', sub { !$self->flow->worker_pids });
	$self->model->sql($self->_insert($rows + 1, $rows + int($rows / 5), 100000000));
	$source->{inserted}->("id > $rows") if $source->{inserted};
	$self->model->sql($statements);
	$source->{changed}->($statements) if $source->{changed};
	return;
}

# Describes how the target differs from the model now, or returns ''.
sub differences ($self) { return $self->{target}{differences}->() }

sub drop ($self)
{
	$self->flow->drop;
	$self->model->sql('DROP TABLE t');
	$_->server->database('postgres')->sql('DROP DATABASE ' . $_->name . ' WITH (FORCE)') for $self->{databases}->@*;
	return;
}

1;
