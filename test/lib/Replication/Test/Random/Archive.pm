# One history of changes and DDL, played on a table for each way to retain rows, and a model of what
# their targets must hold.
#
# The first column tells the rows apart, and the second gets a new number in each version.  The
# others come and go.  Each value shows which column it belongs to.
package Replication::Test::Random::Archive;

use v5.36;
use Replication::Test::Random::Dice qw(between chance one_of weighted);

my $BAND = 10_000;    # values for each column
my %WIDER = (int2 => 'int4', int4 => 'int8', int8 => 'numeric');

# A name that ends in "bag" has no key.
my %TABLES = (
	ignored => [ on_delete => 'ignore' ],
	ignored_bag => [ on_delete => 'ignore' ],
	kept => [ on_existing_rows => 'keep' ],
	kept_bag => [ on_existing_rows => 'keep' ],
	marked => [ write_mode => 'soft_delete' ],
	appended => [ write_mode => 'append' ],
	appended_bag => [ write_mode => 'append' ],
	versioned => [ write_mode => 'history' ]);

sub new ($class, $flow)
{
	my $self = bless { flow => $flow, columns => [], versions => {}, live => {}, clock => 0, made => 0 }, $class;
	my $columns = join ', ', map { "$_->{name} $_->{type}" } map { $self->_new_column($_) } qw(int2 int4 int4 int4);
	for my $table (sort keys %TABLES)
	{
		my $create = "CREATE TABLE $table ($columns" . ($table =~ /bag$/ ? ')' : ', PRIMARY KEY (c1))');
		$flow->source->sql($create);
		$flow->target->sql("$create; INSERT INTO $table VALUES (0, 0)") if $table =~ /^kept/;
		$flow->add_table($table, $TABLES{$table}->@*);
	}
	$self->_run($self->_insert) for 1 .. 3;
	$flow->start->sync;
	return $self;
}

# Dies at the first difference from the model.
sub play ($self, $backlogs)
{
	for (1 .. $backlogs)
	{
		my $is_paused = chance(75);
		$self->{flow}->pause if $is_paused;
		$_->{was_renamed} = 0 for $self->{columns}->@*;
		my $steps = join ";\n", map { $self->_step } 1 .. between(3, 14);
		say "-- paused: $is_paused\n$steps";
		$self->_run($steps);
		$self->{flow}->resume if $is_paused;
		$self->{flow}->sync;
		$self->_check($_) for sort keys %TABLES;
	}
	return;
}

sub _run ($self, $sql)
{
	return $self->{flow}->source->sql(join ";\n", map { $sql =~ s/\bt\b/$_/gr } sort keys %TABLES);
}

#
# Steps.  Each returns SQL for a table "t", or nothing if it has nothing to work on.
#

sub _step ($self)
{
	my $step = weighted(\&_insert, 5, \&_update, 6, \&_delete, 3, \&_add, 3, \&_drop, 2, \&_rename, 2, \&_widen, 2,
		\&_scale, 1, sub ($) { 'VACUUM FULL t' }, 1);
	return $self->$step;
}

sub _names ($self) { return map { $_->{name} } $self->{columns}->@* }
sub _extras ($self) { return $self->{columns}->@[ 2 .. $self->{columns}->$#* ] }
sub _any_row ($self) { return one_of(sort keys $self->{live}->%*) }

sub _new_column ($self, $type)
{
	my $number = ++$self->{made};
	push $self->{columns}->@*, { number => $number, name => "c$number", type => $type };
	return $self->{columns}[-1];
}

sub _version ($self, $id)
{
	push $self->{versions}{$id}->@*, ++$self->{clock};
	return $id, $self->{clock}, map { chance(20) ? 'NULL' : $_->{number} * $BAND + $self->{clock} } $self->_extras;
}

sub _insert ($self)
{
	my $id = 1 + keys $self->{versions}->%*;
	$self->{live}{$id} = 1;
	return 'INSERT INTO t VALUES (' . join(', ', $self->_version($id)) . ')';
}

sub _update ($self)
{
	my $id = $self->_any_row // return;
	my (undef, @values) = $self->_version($id);
	my ($key, @names) = $self->_names;
	my @settings = map { "$names[$_] = $values[$_]" } grep { $_ == 0 || chance(50) } keys @names;
	return 'UPDATE t SET ' . join(', ', @settings) . " WHERE $key = $id";
}

sub _delete ($self)
{
	my $id = $self->_any_row // return;
	delete $self->{live}{$id};
	return "DELETE FROM t WHERE $self->{columns}[0]{name} = $id";
}

sub _add ($self)
{
	my $column = $self->_new_column('int4');
	my $base = $column->{number} * $BAND;
	return "ALTER TABLE t ADD $column->{name} int4 " . one_of('', '', "DEFAULT $base", "DEFAULT $base + 0 * random()");
}

sub _drop ($self)
{
	my $column = one_of($self->_extras) // return;
	$self->{columns} = [ grep { $_ != $column } $self->{columns}->@* ];
	return "ALTER TABLE t DROP $column->{name}";
}

# Under "log", a name that comes and goes within a backlog need not tell its column.
sub _rename ($self)
{
	my $column = one_of(grep { !$_->{was_renamed} } $self->{columns}->@*) // return;
	my $former = $column->{name};
	@$column{qw(name was_renamed)} = ("${former}r", 1);
	return "ALTER TABLE t RENAME $former TO $column->{name}";
}

sub _widen ($self)
{
	my $column = one_of(grep { $WIDER{ $_->{type} } } $self->{columns}->@*) // return;
	$column->{type} = $WIDER{ $column->{type} };
	return "ALTER TABLE t ALTER $column->{name} TYPE $column->{type}";
}

# New values would stop a table without a key.
sub _scale ($self)
{
	my $column = one_of($self->_extras) // return;
	my $alter = "ALTER TABLE t ALTER $column->{name} TYPE $column->{type} USING $column->{name} + 1";
	return "DO \$\$BEGIN IF 't' !~ '(kept|ignored)_bag' THEN $alter; END IF; END\$\$";
}

#
# Checks
#

sub _same ($what, $got, $expected)
{
	die "$what:\n   got $got\nwanted $expected\n" if $got ne $expected;
	return;
}

sub _rows ($database, $query)
{
	return $database->sql("SELECT string_agg(r::text, ' ' ORDER BY r) FROM ($query) r");
}

sub _live_rows_sql ($self, $table)
{
	my $all = join ', ', $self->_names;
	my ($id) = $self->_names;
	my %queries = (
		marked => "SELECT $all FROM marked WHERE change_type <> 'D'",
		versioned => "SELECT $all FROM versioned WHERE valid_to IS NULL",
		appended => <<~"SQL",
			SELECT $all FROM (SELECT DISTINCT ON ($id) * FROM appended ORDER BY $id, change_seq DESC) latest
			WHERE change_type <> 'D'
			SQL
		appended_bag => <<~"SQL");
			SELECT $all FROM (SELECT $all, sum(CASE change_type WHEN 'D' THEN -1 ELSE 1 END) FROM appended_bag GROUP BY $all) net,
				generate_series(1, abs(sum))
			SQL
	return $queries{$table} // "SELECT $all FROM $table WHERE $id = ANY ('{" . join(',', keys $self->{live}->%*) . "}')";
}

# Pairs of a row and a version, in order.
sub _expected_versions ($self, $table)
{
	my @pairs = $table =~ /^kept/ ? '(0,0)' : ();
	for my $id (sort { $a <=> $b } keys $self->{versions}->%*)
	{
		next if $table =~ /^kept/ && !$self->{live}{$id};
		my @versions = $self->{versions}{$id}->@*;
		push @pairs, map { "($id,$_)" } $table =~ /^(?:appended|versioned)/ ? @versions : $versions[-1];
	}
	return "@pairs";
}

sub _check ($self, $table)
{
	my ($source, $target) = ($self->{flow}->source, $self->{flow}->target);
	my ($id, $version) = $self->_names;

	# A reconcile repeats a version to give it a new column.
	my $distinct = $table =~ /^(?:appended|versioned)/ ? 'DISTINCT' : '';
	my $strays = join ' OR ', 'false', map { "div($_->{name}, $BAND) <> $_->{number}" } $self->_extras;
	my @got = split /\n/, $target->sql(join ';', map { "SELECT 'rows ' || coalesce(string_agg(r::text, ' ' ORDER BY r), '') FROM ($_) r" }
		  $self->_live_rows_sql($table), "SELECT $distinct $id, $version FROM $table", "SELECT * FROM $table WHERE $strays");
	_same("the live rows of $table", $got[0], 'rows ' . _rows($source, "TABLE $table"));
	_same("the versions in $table", $got[1], 'rows ' . $self->_expected_versions($table));
	_same("rows of $table with another column's value", $got[2], 'rows ');
	return;
}

1;
