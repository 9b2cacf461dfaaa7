# DDL neither lets in what a flow leaves out, nor quietly breaks a projection or a filter.
use v5.36;
use Replication::Test;
use Test::More;

start_servers();

my @PERSON = (source_table => 'public.person');

sub people ($name, $capture)
{
	my $flow = new_flow($name, capture => $capture);
	$flow->source->sql(<<~'SQL');
		CREATE TABLE person (id int PRIMARY KEY, tenant int, pin text, email text);
		INSERT INTO person VALUES (1, 1, 'secret', 'secret'), (2, 2, 'secret', 'secret');
		SQL
	return $flow;
}

sub excluded_columns ($capture)
{
	my $flow = people('excluded', $capture)->add_table('public.person',
		exclude_columns => [qw(pin email)])->start->sync;
	my $unchanged = [ 'SELECT id, tenant FROM person', 'TABLE person' ];
	for my $ddl (
		'DROP pin',
		q{ADD pin text DEFAULT 'secret'},
		'RENAME pin TO "Pin, old"',
		'RENAME "Pin, old" TO code',
		'RENAME email TO mail; ALTER TABLE person ADD email text')
	{
		$flow->source->sql("ALTER TABLE person $ddl; UPDATE person SET tenant = tenant + 1");
		$flow->converges("nothing leaks after $ddl", $unchanged);
	}
	$flow->like($flow->events('schema change'), qr/"code"; that name is added to exclude_columns/, 'events says why');
	$flow->pause->source->sql('ALTER TABLE person RENAME code TO key');
	$flow->call('alter_table', @PERSON, filter => 'id > 0')->resume->converges('nor with new settings', $unchanged);
	$flow->refuses('alter_table', { @PERSON, exclude_columns => ['typo'] }, qr/typo/, 'new names are still checked');
	return $flow->finish;
}

sub unlisted_column ($capture)
{
	my $flow = people('unlisted', $capture)->add_table('public.person', projection => 'id, tenant * 2 AS tenant')->start->sync;
	$flow->source->sql('ALTER TABLE person RENAME email TO mail');
	$flow->sync->call('alter_table', @PERSON, reset => ['projection']);
	$flow->converges('a product is no star, so a column that was merely not listed comes in');
	return $flow->finish;
}

sub traded_names ($capture)
{
	my $flow = people('traded', $capture);
	$flow->source->sql(q{UPDATE person SET email = 'public'});
	$flow->add_table('public.person', exclude_columns => ['pin'])->start->sync->source->sql(<<~'SQL');
		BEGIN;
		ALTER TABLE person RENAME pin TO spare;
		ALTER TABLE person RENAME email TO pin;
		ALTER TABLE person RENAME spare TO email;
		UPDATE person SET tenant = 0;
		COMMIT;
		SQL
	$flow->converges('an excluded column does not leak under the name of a copied one',
		[ q{SELECT id, tenant, 'public' FROM person}, 'TABLE person' ]);
	return $flow->finish;
}

sub projections ($capture)
{
	my $flow = people('masked', $capture);
	$flow->add_table('public.person', projection => '*, md5(email) AS email', filter => 'tenant = 1')->start->sync;
	$flow->source->sql('BEGIN; ALTER TABLE person RENAME email TO former; ALTER TABLE person ADD email text; COMMIT');
	$flow->converges('a masked column that makes way does not leak',
		[ 'SELECT id, tenant, pin, md5(email) FROM person WHERE tenant = 1', 'TABLE person' ]);

	$flow->source->sql(q{ALTER TABLE person RENAME email TO mail; UPDATE person SET mail = 'secret'});
	$flow->fails_with(qr/"email".*person|person.*"email"/, 'a broken projection stops the flow');
	$flow->call('alter_table', @PERSON, projection => 'id, md5(mail) AS email')->resume;
	$flow->converges('until it is mended',
		[ 'SELECT id, md5(mail) FROM person WHERE id = 1', 'SELECT id, email FROM person' ]);

	$flow->source->sql('ALTER TABLE person DROP tenant');
	$flow->fails_with(qr/"tenant"/, 'so does a broken filter');
	$flow->call('alter_table', @PERSON, reset => ['filter'])->resume;
	$flow->converges('until it is reset', [ ('SELECT id FROM person') x 2 ]);
	return $flow->finish;
}

sub schema_filter ($capture)
{
	my $flow = people('tenant', $capture);
	$flow->source->sql('CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (1), (2)');
	$flow->add_schema('public', filter => 'tenant = 1')->start->sync;
	$flow->source->sql('ALTER TABLE note ADD tenant int; UPDATE note SET tenant = 1 WHERE id = 1');
	$flow->converges('a table gains the filter with its column', [ 'SELECT 1, 1', 'TABLE note' ]);

	$flow->source->sql('ALTER TABLE person RENAME tenant TO client; UPDATE person SET pin = NULL');
	$flow->fails_with(qr/person no longer has a column/, 'but does not lose it');
	$flow->call('alter_table', @PERSON, filter => 'client = 1')->resume;
	$flow->converges('the remedy works', [ 'SELECT * FROM person WHERE id = 1', 'TABLE person' ]);

	$flow->source->sql('CREATE SCHEMA attic; ALTER TABLE note SET SCHEMA attic');
	$flow->sync->pause->resume->converges('nor by leaving the schema', [ 'SELECT 1, 1', 'TABLE note' ]);
	return $flow->finish;
}

sub excluded_tables ($capture)
{
	my $flow = people('private', $capture);
	my $targets = q{SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_tables WHERE schemaname = 'public'};
	$flow->source->sql('CREATE TABLE vault AS TABLE person; CREATE TABLE staging AS TABLE person');
	$flow->add_schema('public', exclude_tables => [qw(vault staging)]);
	$flow->source->sql('ALTER TABLE vault RENAME TO vault_1; CREATE TABLE vault AS TABLE person');
	$flow->start->sync->source->sql('ALTER TABLE vault RENAME TO vault_2; ALTER TABLE vault_1 RENAME TO "Vault 3"');
	$flow->is($flow->sync->target->sql($targets), 'person', 'excluded tables stay out under new names');

	$flow->source->sql(
		'BEGIN; DROP TABLE person; ALTER TABLE staging RENAME TO person; DELETE FROM person WHERE id = 1; COMMIT');
	$flow->converges('but not under the name of a table of the flow', [ ('TABLE person') x 2 ]);
	$flow->pause->call('remove_table', @PERSON)->source->sql('ALTER TABLE person RENAME TO human');
	$flow->is($flow->resume->sync->target->sql($targets), 'person person_dropped', 'a removed table stays out too');
	return $flow->finish;
}

for my $capture (captures())
{
	$_->($capture) for \&excluded_columns, \&unlisted_column, \&traded_names, \&projections, \&schema_filter, \&excluded_tables;
}
done_testing();
