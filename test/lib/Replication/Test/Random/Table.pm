# A random source table, which writes the SQL that creates, fills and alters it.
#
# Each has the columns id (of any key type), p (a small number that it may be partitioned by) and n.
# Other columns come and go, unless they are pinned: something depends on their name and type.
package Replication::Test::Random::Table;

use v5.36;
use Replication::Test::Random::Dice qw(between chance one_of some_of weighted);
use Replication::Test::Random::Types qw(fill key_types type_info value_types);

my $IDS = 400;
my $PARTS = 4;
my $ASIDE = 1_000_000;

sub new ($class, $name)
{
	my $self = bless { name => $name, id_type => one_of('int', key_types()), columns => [], made => 0 }, $class;
	$self->{key} = weighted(primary => 6, none => 3, deferrable => 2, index => 1, full => 1);
	$self->{constraint} = "${name}_key";
	$self->{partitions} = chance(25) ? {} : undef;
	$self->{key_columns} = $self->{partitions} || chance(25) ? 'id, p' : 'id';
	$self->{has_unique} = !$self->{partitions} && $self->key_columns && chance(35);
	$self->_new_column for 1 .. between(0, 4);
	$self->_new_generated_column if chance(25);
	return $self;
}

sub name ($self) { return $self->{name} }
sub key_columns ($self) { return $self->{key} eq 'none' ? undef : $self->{key_columns} }

sub fixed_columns ($self)
{
	return (
		{ name => 'id', type => $self->{id_type} },
		map { { name => $_, type => 'int' } } qw(p n),
		$self->{has_unique} ? 'u' : ());
}

sub other_columns ($self) { return $self->{columns}->@* }

sub create ($self)
{
	my $name = $self->name;
	my @elements =
	  ("id $self->{id_type} NOT NULL", 'p int NOT NULL', 'n int', $self->{has_unique} ? 'u int UNIQUE' : ());
	push @elements, map { _definition($_) } $self->other_columns;
	return (
		"CREATE TABLE $name (@{[ join ', ', @elements ]})" . ($self->{partitions} ? ' PARTITION BY LIST (p)' : ''),
		$self->_add_key,
		$self->{partitions} ? (map { $self->_create_partition($_) } 0 .. $PARTS - 1) : (),
		$self->_insert(1, one_of(0, 30, 150, $IDS)));
}

sub _add_key ($self)
{
	my ($key, $constraint) = @$self{qw(key_columns constraint)};
	my %clauses = (
		none => [],
		primary => ["ADD CONSTRAINT $constraint PRIMARY KEY ($key)"],
		deferrable => ["ADD CONSTRAINT $constraint PRIMARY KEY ($key) DEFERRABLE"],
		full => [ "ADD CONSTRAINT $constraint PRIMARY KEY ($key)", 'REPLICA IDENTITY FULL' ],
		index => [ "ADD CONSTRAINT $constraint UNIQUE ($key)", "REPLICA IDENTITY USING INDEX $constraint" ]);
	return map { "ALTER TABLE $self->{name} $_" } $clauses{ $self->{key} }->@*;
}

#
# Writes.  These may break a constraint or meet a lock.
#

sub any_write ($self)
{
	my $kind = weighted(insert => 30, update => 30, delete => 12, move => 8, rekey => 8, reverse => 10, truncate => 2);
	return $self->can("_write_$kind")->($self);
}

sub _write_insert ($self)
{
	my $first = between(1, $IDS);
	return $self->_insert($first, $first + one_of(0, 3, 20, 150));
}

sub _write_update ($self)
{
	my $number = $self->_number . ' + ' . between(0, 99);
	my @assignments = map { "$_->{name} = " . _value($_, $number) } some_of($self->_stored_columns);
	push @assignments, 'n = ' . one_of('n', 'n + 1', 'NULL', $number) if !@assignments || chance(50);
	return "UPDATE $self->{name} SET @{[ join ', ', @assignments ]} WHERE " . $self->_some_rows;
}

sub _write_delete ($self) { return "DELETE FROM $self->{name} WHERE " . $self->_some_rows }
sub _write_move ($self) { return "UPDATE $self->{name} SET p = (p + 1) % $PARTS WHERE " . $self->_some_rows }

sub _write_rekey ($self)
{
	my $id = $self->_id($self->_number . ' + ' . one_of(1, 7, $IDS));
	my $is_free = $self->{key} =~ /none|deferrable/ ? 'true' : "$id NOT IN (SELECT id FROM $self->{name})";
	return "UPDATE $self->{name} SET id = $id WHERE $is_free AND " . $self->_some_rows;
}

# Rows hand unique values to each other.
sub _write_reverse ($self)
{
	my ($column, $type) = $self->{has_unique} && chance(60) ? qw(u int) : ('id', $self->{id_type});
	my $number = fill($type, number => $column);
	my $first = between(1, $IDS);
	my $last = $first + one_of(1, 5, 60);
	my $update = "UPDATE $self->{name} SET $column =";
	return (
		"$update " . fill($type, value => "$number + $ASIDE") . " WHERE $number BETWEEN $first AND $last",
		"$update "
		  . fill($type, value => "$ASIDE + $first + $last - $number")
		  . " WHERE $number - $ASIDE BETWEEN $first AND $last");
}

sub _write_truncate ($self)
{
	my $table = $self->{partitions} && chance(50) ? one_of(sort values $self->{partitions}->%*) : $self->name;
	return ("TRUNCATE $table", $self->_insert(1, one_of(0, 100)));
}

sub _insert ($self, $first, $last)
{
	my ($name, $id, $salt) = ($self->name, $self->_id('g'), between(0, 99));
	my %values = (id => $id, p => "g % $PARTS", n => "g + $salt");
	$values{u} = "(SELECT g WHERE NOT EXISTS (SELECT FROM $name WHERE u = g))" if $self->{has_unique};
	$values{ $_->{name} } = _value($_, "g + $salt") for $self->_stored_columns;
	my @names = sort keys %values;
	my $rest = $self->{key} eq 'none' ? ', generate_series(0, g % 2)' : " WHERE $id NOT IN (SELECT id FROM $name)";
	return "INSERT INTO $name (@{[ join ', ', @names ]}) SELECT @{[ join ', ', @values{@names} ]}"
	  . " FROM generate_series($first, $last) g$rest";
}

sub _some_rows ($self)
{
	my ($number, $first, $step) = ($self->_number, between(1, $IDS), between(2, 9));
	return one_of(
		"$number = $first",
		"$number BETWEEN $first AND $first + 30",
		"$number < 12",
		"n % $step = 1",
		"ctid IN (SELECT ctid FROM $self->{name} WHERE n > $first LIMIT 1)");
}

sub _id ($self, $number) { return fill($self->{id_type}, value => $number) }
sub _number ($self) { return fill($self->{id_type}, number => 'id') }

sub _stored_columns ($self)
{
	return grep { !$_->{generated} } $self->other_columns;
}

sub _value ($column, $number)
{
	return "CASE WHEN ($number) % 11 > 0 THEN " . fill($column->{type}, value => $number) . ' END';
}

#
# DDL.  Each kind returns statements that must succeed, or none if it does not suit the table.
#

sub any_alteration ($self)
{
	my @kinds = qw(add_column add_column drop_column rename_column retype_column rewrite change_key swap partition);
	return $self->can('_' . one_of(@kinds))->($self);
}

sub rename_to ($self, $name)
{
	my $statement = "ALTER TABLE $self->{name} RENAME TO $name";
	$self->{name} = $name;
	return $statement;
}

sub _add_column ($self)
{
	my $column = chance(15) ? $self->_new_generated_column : $self->_new_column;
	my $has_default = !$column->{generated} && type_info($column->{type})->{value} !~ /SELECT/ && chance(50);
	my $default = $has_default ? ' DEFAULT ' . fill($column->{type}, value => one_of(7, '(random() * 99)::int')) : '';
	return "ALTER TABLE $self->{name} ADD " . _definition($column) . $default;
}

sub _drop_column ($self)
{
	my $column = $self->_free_column or return;
	$self->{columns} = [ grep { $_ != $column } $self->other_columns ];
	$self->{spare_name} = $column->{name};
	return "ALTER TABLE $self->{name} DROP $column->{name}";
}

sub _rename_column ($self)
{
	my $column = $self->_free_column or return;
	my $former = $column->{name};
	$column->{name} = $self->_column_name;
	$self->{spare_name} = $former;
	return "ALTER TABLE $self->{name} RENAME $former TO $column->{name}";
}

sub _retype_column ($self)
{
	my $column = $self->_free_column;
	return if !$column || $column->{generated};
	$column->{type} = one_of(grep { type_info($_)->{value} !~ /SELECT/ } value_types());
	return
		"ALTER TABLE $self->{name} ALTER $column->{name} DROP DEFAULT,"
	  . " ALTER $column->{name} TYPE $column->{type} USING "
	  . fill($column->{type}, value => 'n');
}

sub _rewrite ($self)
{
	return if $self->{partitions} || $self->{key} eq 'none';
	return "CLUSTER $self->{name} USING $self->{constraint}";
}

sub _change_key ($self)
{
	return if !$self->key_columns || $self->{key_is_pinned} || $self->{key_columns} eq 'p, id';
	$self->{key_columns} = $self->{key_columns} eq 'id' ? 'id, p' : 'p, id';
	return ("ALTER TABLE $self->{name} DROP CONSTRAINT $self->{constraint}", $self->_add_key);
}

# As a migration tool replaces a table.
sub _swap ($self)
{
	return if $self->{partitions} || $self->{key_is_pinned};
	$self->{was_swapped} = 1;
	my ($name, $columns) = ($self->name, join ', ', map { $_->{name} } $self->fixed_columns, $self->_stored_columns);
	return (
		"CREATE TABLE shadow (LIKE $name INCLUDING GENERATED)",
		"INSERT INTO shadow ($columns) SELECT $columns FROM $name WHERE n % 5 <> 0",
		"DROP TABLE $name",
		"ALTER TABLE shadow RENAME TO $name",
		$self->_add_key);
}

# Replaces a partition with an empty one, or takes it out and brings it back changed.
sub _partition ($self)
{
	return unless $self->{partitions};
	my $part = between(0, $PARTS - 1);
	my $leaf = $self->{partitions}{$part};
	return ("DROP TABLE $leaf", $self->_create_partition($part)) if chance(50);
	return (
		"ALTER TABLE $self->{name} DETACH PARTITION $leaf",
		"DELETE FROM $leaf WHERE n % 4 = 0",
		"ALTER TABLE $self->{name} ATTACH PARTITION $leaf FOR VALUES IN ($part)");
}

sub _create_partition ($self, $part)
{
	my $leaf = $self->{partitions}{$part} = "$self->{name}_part" . ++$self->{made};
	return "CREATE TABLE $leaf PARTITION OF $self->{name} FOR VALUES IN ($part)";
}

sub _free_column ($self)
{
	return one_of(grep { !$_->{is_pinned} && !$_->{is_input} } $self->other_columns);
}

sub _column_name ($self)
{
	return $self->{spare_name} && chance(60) ? delete $self->{spare_name} : 'c' . ++$self->{made};
}

sub _new_column ($self)
{
	push $self->{columns}->@*, { name => $self->_column_name, type => one_of(value_types()) };
	return $self->{columns}[-1];
}

sub _new_generated_column ($self)
{
	my $input = one_of(grep { $_->{type} eq 'text' } $self->_stored_columns);
	$input->{is_input} = 1 if $input;
	push $self->{columns}->@*,
	  { name => $self->_column_name, type => 'int', generated => $input ? "n + length($input->{name})" : 'n * 2' };
	return $self->{columns}[-1];
}

sub _definition ($column)
{
	return "$column->{name} $column->{type}"
	  . ($column->{generated} ? " GENERATED ALWAYS AS ($column->{generated}) STORED" : '');
}

1;
