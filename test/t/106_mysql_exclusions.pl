# What a flow leaves out stays out under a new name, though MySQL shows a rename as a drop and a creation.
# Needs: mariadb mysql
use v5.36;
use Replication::Test::MySQL;
use Test::More;

for my $server (start_mysql_servers())
{
	my $flow = new_mysql_flow('exclusions', $server);
	my $source = $flow->source;
	my $copied = sub {
		return $flow->sync->target->sql(<<~'SQL');
			SELECT string_agg(table_name || '.' || column_name, ' ' ORDER BY table_name, ordinal_position)
			FROM information_schema.columns WHERE table_schema = 'public' AND column_name <> 'id'
			SQL
	};
	$source->sql(<<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, a int, pin int); INSERT INTO t VALUES (1, 1, 1234);
		CREATE TABLE m (id int PRIMARY KEY, mail text); INSERT INTO m VALUES (1, 'private');
		CREATE TABLE secrets (id int PRIMARY KEY, s int); INSERT INTO secrets VALUES (1, 1);
		SQL
	$flow->add_table($flow->table('t'), exclude_columns => '{pin}')
	  ->add_table($flow->table('m'), projection => q{*, 'hidden'::text AS mail})
	  ->add_database(exclude_tables => '{secrets}')->start->sync;

	$source->sql(<<~'SQL');
		ALTER TABLE t RENAME COLUMN pin TO code; ALTER TABLE m RENAME COLUMN mail TO address;
		RENAME TABLE secrets TO vault; INSERT INTO t VALUES (2, 2, 5678);
		SQL
	$flow->is($copied->(), 'm.mail t.a', 'renames while the flow runs');
	$flow->like($flow->events('schema change'), qr/$_/, "events tell of it: $_")
	  for 'may have been renamed to "code"', 'may have been renamed to "address"', 'vault: an excluded table';

	$flow->pause;
	$source->sql('ALTER TABLE t CHANGE code `Code 2` bigint FIRST; RENAME TABLE vault TO safe');
	$flow->resume;
	$flow->is($copied->(), 'm.mail t.a', 'second renames, while it is paused');

	$source->sql('ALTER TABLE t ADD b int; CREATE TABLE later (id int PRIMARY KEY, l int)');
	$flow->is($copied->(), 'later.l m.mail t.a t.b', 'what appears later is copied');

	$flow->call('alter_table', source_table => $flow->table('t'), exclude_columns => '{}')
	  ->add_table($flow->table('safe'))
	  ->converges('the remedies', map { [ $_, tr/`/"/r ] } 'SELECT id, `Code 2` FROM t', 'SELECT * FROM safe');

	my $before = $copied->();
	$source->sql('CREATE TABLE _m_gho LIKE m; INSERT INTO _m_gho SELECT * FROM m');
	$flow->is($copied->(), $before, 'the copy that an online schema change makes of a masked table');
	$flow->like($flow->events('schema change'), qr/_m_gho: the table looks like \S+\.m,/, 'with an event');
	$source->sql('RENAME TABLE m TO _m_del, _m_gho TO m');
	$flow->is($copied->(), $before, 'the table that it replaces');
	$source->sql('RENAME TABLE m TO members');
	$flow->is($copied->(), $before, 'a masked table that is renamed');
	$flow->pause->resume;
	$source->sql('CREATE TABLE members2 LIKE members; CREATE TABLE other (id int PRIMARY KEY, o int)');
	$flow->is($copied->(), $before =~ s/m\.mail/m.mail other.o/r, 'and its copy, but no other table');
	$flow->drop;
}
done_testing();
