# Masked flows verify clean, and what they mask or exclude is nowhere on the target: not in a view,
# the log, or any file of its data directory.
use v5.36;
use File::Find qw(find);
use PostgreSQL::Test::Utils qw(slurp_file append_to_file);
use Replication::Test;
use Test::More;

my (undef, $target_server) = start_servers(target => "autovacuum = off\nlog_min_messages = debug1\nreplication.poll_interval = 100ms");

# Each hidden value has this in it, and no statement on the target does.
my $HIDDEN = 'hush' x 2;
my $PHRASE = 'open-sesame-' x 2;

sub files_with ($text, @folders)
{
	my @files;
	$target_server->database('postgres')->sql('CHECKPOINT');
	my $look = sub { push @files, $_ if -f && index(eval { slurp_file($_) } // '', $text) >= 0 };
	find({ wanted => $look, no_chdir => 1 }, $target_server->data_dir, $target_server->logfile, @folders);
	return "@files";
}

sub shown ($flow)
{
	return join "\n", $flow->result('export_flow'),
	  map { $flow->target->sql("TABLE replication.$_") } qw(flow_status table_status events rejects);
}

sub masking ($capture)
{
	my $flow = new_flow('masked', capture => $capture, on_error => 'quarantine');
	$flow->source->sql(<<~"SQL");
		CREATE TABLE people (login text PRIMARY KEY, email varchar(40), phone text, pay numeric(9, 2), born date,
			pin text DEFAULT '1', doc text DEFAULT '{}', note text DEFAULT '$HIDDEN', n int);
		CREATE TABLE visits (id int PRIMARY KEY, login text);
		INSERT INTO people (login, email, phone, pay, born, n)
		SELECT '$HIDDEN' || n, '$HIDDEN\@example.com', '$HIDDEN-01', n * 100, date '1990-01-01' + n, n
		FROM generate_series(1, 20) n;
		INSERT INTO visits SELECT n, '$HIDDEN' || n FROM generate_series(1, 20) n;
		UPDATE people SET pin = '$HIDDEN' WHERE n = 1;
		SQL
	$flow->target->sql(<<~'SQL');
		CREATE FUNCTION fussy(value text) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
			IF value LIKE '%!' THEN RAISE 'no: %', value USING DETAIL = value, HINT = value; END IF;
			RETURN 1;
		END $$;
		SQL
	$flow->add_table('public.people', exclude_columns => ['note'], projection => <<~'SQL');
		*, pseudonym(login) AS login, mask(email) AS email, replication.mask_pattern(phone) AS phone,
		mask_number(pay) AS pay, mask_date(born, 10, subject => login) AS born, mask_number(pin::int) AS pin,
		json_typeof(doc::json) AS doc, fussy(phone) AS checked, (SELECT length(email)) AS looked_up
		SQL
	$flow->add_table('public.visits', projection => 'id, pseudonym(login) AS login')->start->sync;
	$flow->target->sql('ALTER TABLE people ADD CHECK (n > 0)');
	$flow->source->sql(<<~"SQL");
		UPDATE people SET doc = '{"a": $HIDDEN}' WHERE n = 2;
		UPDATE people SET phone = '$HIDDEN!' WHERE n = 3;
		UPDATE people SET n = -4 WHERE n = 4;
		UPDATE people SET login = login || 'x' WHERE n = 5;
		DELETE FROM people WHERE n = 6;
		SQL
	$flow->is($flow->sync->status('string_agg(sqlstate, $$ $$ ORDER BY sqlstate)', 'rejects'),
		'22P02 22P02 23514 P0001', 'bad rows are set aside');
	$flow->is($flow->target->sql(<<~'SQL'), 3, 'under the pseudonyms of their keys');
		SELECT count(*) FROM replication.rejects JOIN visits ON key = '(login)=(pseudonym ' || login || ')'
		SQL
	$flow->like(shown($flow), qr/invalid input syntax for type integer/, 'with the kind of fault');
	unlike(shown($flow), qr/$HIDDEN/, 'and no value');

	$flow->call('pause_table', source_table => 'public.people')->sync;
	$flow->source->sql(q{UPDATE people SET email = email || 'x' WHERE n > 10});
	$flow->sync->target->wait_for('SELECT count(*) > 0 FROM replication.queued_changes');
	$flow->call('resume_table', source_table => 'public.people')->sync;
	$flow->source->sql(q{UPDATE people SET pin = '7', doc = '[]', phone = rtrim(phone, '!'), n = abs(n)});
	$flow->is($flow->sync->status('count(*)', 'rejects'), 0, 'good changes take their place');
	$flow->is($flow->target->sql('SELECT count(*) FROM people JOIN visits USING (login)'), 18, 'joins survive');
	$flow->is($flow->target->sql(q{SELECT sum(rows), sum(missing + extra + different) FROM replication.verify('masked')}),
		'39|0', 'verify is clean');

	$flow->call('alter_flow', on_error => 'stop');
	$flow->source->sql("UPDATE people SET doc = '[$HIDDEN' WHERE n = 7");
	$flow->fails_with(qr/column "doc".*pseudonym/s, 'a flow that stops names the column and the key');
	unlike(shown($flow), qr/$HIDDEN/, 'and no value');
	$flow->like($flow->target->error("SELECT replication.set_masking_secret('$PHRASE')"),
		qr/while flow "masked" is started/, 'the secret cannot change under a flow');

	$flow->source->sql(q{UPDATE people SET doc = '[]'});
	$flow->call('stop_flow')->wait_for_state('stopped');
	$flow->target->sql("SELECT replication.set_masking_secret('$PHRASE')");
	$flow->is($flow->start->sync->target->sql(<<~'SQL'), '19|1', 'after a stop it can, and the rows are masked anew');
		SELECT count(*), count(*) FILTER (WHERE login = replication.pseudonym(repeat('hush', 2) || n) AND n = 9) FROM people
		SQL
	return $flow->drop;
}

# The wrapper quotes the whole line in which any value is bad.
sub from_a_file ()
{
	my $target = $target_server->new_database('filed');
	my $file = PostgreSQL::Test::Utils::tempdir() . '/people.csv';
	append_to_file($file, "1,$HIDDEN,extra\n");
	$target->sql(<<~"SQL");
		CREATE EXTENSION replication CASCADE;
		CREATE EXTENSION file_fdw;
		CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
		CREATE FOREIGN TABLE people (id int, name text) SERVER files OPTIONS (filename '$file', format 'csv');
		SELECT replication.create_flow('filed', source => 'files', target_schema => 'copy');
		SELECT replication.add_table('filed', 'public.people', key => '{id}', exclude_columns => '{name}');
		SELECT replication.start_flow('filed');
		SQL
	$target->wait_for(q{SELECT last_error ~ 'extra data.*line 1' FROM replication.flow_status});
	$target->sql(q{SELECT replication.drop_flow('filed')});
	return;
}

# The projection only converts, so an error names the key and the value.
sub unmasked ()
{
	my $flow = new_flow('plain', on_error => 'quarantine');
	$flow->source->sql(<<~'SQL');
		CREATE TABLE orders (id int PRIMARY KEY, amount text, day text, pay text, left_out text);
		INSERT INTO orders VALUES (1, 'much', NULL, NULL), (2, NULL, '20259999', NULL), (3, NULL, NULL, 'lots');
		SQL
	$flow->add_table('public.orders', key => '{id}', projection => <<~'SQL')->start->sync;
		concat('US-', id * 10) AS id, coalesce(amount::numeric, 0) * 0.92 / 100 AS amount,
		to_date(day, 'YYYYMMDD') AS day, pay::numeric * 0 AS pay
		SQL
	$flow->like($flow->status(q{string_agg(key || ' ' || error, ' ' ORDER BY key)}, 'rejects'),
		qr/^\(id\)=\(1\) .*"much".*=\(2\) .*"20259999".*=\(3\) (?!.*lots)/, 'what is merely converted is not withheld');
	return $flow->drop;
}

# What a poll remembers: its position, and for a target that cannot be read, the rows that it has sent.
sub polled_outbound ()
{
	my $flow = new_flow('polled', capture => 'watermark', on_error => 'quarantine');
	my $folder = PostgreSQL::Test::Utils::tempdir();
	$flow->source->sql(<<~"SQL");
		CREATE TABLE t (id int PRIMARY KEY, stamp text, pin text);
		INSERT INTO t VALUES (1, '${HIDDEN}1', '1');
		SQL
	$flow->target->sql("CREATE SERVER lake FOREIGN DATA WRAPPER replication_files OPTIONS (url 'file://$folder', format 'csv')");
	$flow->call('alter_flow', target => 'lake');
	$flow->add_table('public.t', key => '{id}', watermark => 'stamp',
		projection => 'id, mask(stamp) AS stamp, mask_number(pin::int) AS pin');
	$flow->start->sync->source->sql("INSERT INTO t VALUES (2, '${HIDDEN}2', '2')");
	$flow->target->wait_for('SELECT count(*) FROM replication.sent_rows', 2);
	pass('a poll goes on from a position that is enciphered');

	$flow->source->sql("UPDATE t SET pin = '$HIDDEN' WHERE id = 1");
	$flow->refuses('preview', { source_table => 'public.t' }, qr/^(?!.*$HIDDEN).*invalid input/s, 'preview withholds a value');
	$flow->is($flow->sync->status('key', 'rejects'), '(id)=(1)', 'a key that is not hidden is named');
	is(files_with($HIDDEN, $folder), '', 'the position, the outbox and the files have no hidden value');
	return $flow->drop;
}

sub secrets ()
{
	my ($one, $other) = map { $target_server->new_database('keyed') } 1, 2;
	$_->sql('CREATE EXTENSION replication CASCADE') for $one, $other;
	my $query = q{SELECT replication.pseudonym('a')};
	isnt($one->sql($query), $other->sql($query), 'each database has a secret of its own');
	$one->sql('CREATE ROLE analyst LOGIN; GRANT USAGE ON TYPE replication.masking TO analyst');
	is($one->restored_copy->restored_copy->as('analyst')->sql($query), $one->sql($query), 'dumps keep it, and the grants');
	$_->sql("SELECT replication.set_masking_secret('$PHRASE')") for $one, $other;
	is($one->sql($query), $other->sql($query), 'databases can share one');

	$other->sql('CREATE ROLE definer LOGIN');
	like($other->as('definer')->error($query), qr/permission denied/, 'a role cannot test guesses');
	$other->sql('CREATE SCHEMA definer AUTHORIZATION definer');
	$other->as('definer')->sql(<<~'SQL');
		CREATE TABLE guesses (k text PRIMARY KEY);
		INSERT INTO guesses VALUES ('a');
		SELECT replication.create_flow('guess', source => NULL, capture => 'compare', on_error => 'quarantine');
		SELECT replication.add_table('guess', 'definer.guesses', target_table => 'definer.failed',
			projection => 'abs(k::int) AS k', key => '{k}');
		SELECT replication.start_flow('guess');
		SQL
	my $pseudonym = $one->sql($query);
	$other->wait_for('SELECT count(*) FROM replication.rejects', 1);
	like($other->sql('SELECT key FROM replication.rejects'), qr/pseudonym (?!$pseudonym)/, 'nor by the rejects of a flow of its own');
	return;
}

sub owners ()
{
	my $flow = new_flow('owners');
	my ($source, $target) = ($flow->source, $flow->target);
	$source->sql('CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE other (id int)');
	$target->sql(<<~'SQL');
		CREATE ROLE feeder LOGIN;
		GRANT USAGE ON FOREIGN SERVER owners TO feeder;
		CREATE USER MAPPING FOR feeder SERVER owners OPTIONS (user 'postgres', password_required 'false');
		SQL
	my $feeder = $target->as('feeder');
	my $add = sub ($value) {
		"SELECT replication.add_table('own', 'public.t', key => '{id}', projection => '$value AS id')";
	};
	$flow->add_table('public.t', projection => 'pseudonym(id) AS id')->start->sync;
	$target->sql('GRANT SELECT ON t TO feeder; CREATE SCHEMA own AUTHORIZATION feeder');
	$feeder->sql(<<~'SQL');
		SELECT replication.create_flow('own', source => 'owners', target_schema => 'own');
		SELECT replication.add_table('own', 'public.other', projection => 'mask(id) AS id');
		SQL
	my $denied = qr/permission denied to use the masking secret.*GRANT USAGE/s;
	like($feeder->error('SELECT FROM t WHERE id = replication.pseudonym(1)'), $denied,
		q{a flow of its own does not let a role test guesses at another's values});
	like($feeder->error($add->($_)), $denied, "nor does a projection with $_")
	  for 'pseudonym(1)::int + id', 'pseudonym(id)', 'mask_number(id)';

	$target->sql('GRANT USAGE ON TYPE replication.masking TO feeder');
	$feeder->sql($add->('mask_number(id, 0.05) AS n, mask_date(current_date + id, 9) AS d, pseudonym(id)') . q{; SELECT replication.start_flow('own')});
	$feeder->sql(q{CALL replication.wait_for_sync('own')});
	is($feeder->sql('SELECT count(*) FROM own.t JOIN t USING (id)'), 1, 'with the grant it masks, and joins survive');
	$feeder->sql(q{SELECT replication.drop_flow('own')});
	return $flow->drop;
}

sub copies ()
{
	my $flow = new_flow('copies');
	my $source = $flow->source;
	my $tables = q{SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_tables WHERE schemaname = 'public'};
	$source->sql(
		"CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE sibling (LIKE t); INSERT INTO t VALUES (1, '$HIDDEN')");
	$flow->add_schema('public')->add_table('t', projection => '*, mask(v) AS v')->start->sync;
	$source->sql(<<~'SQL');
		BEGIN; CREATE TABLE staged (LIKE t INCLUDING ALL); INSERT INTO staged TABLE t;
		ALTER TABLE t RENAME TO former; ALTER TABLE staged RENAME TO t; COMMIT;
		SQL
	is($flow->sync->target->sql($tables), 'sibling t', 'a masked table that is swapped out is not copied in the clear');
	$flow->call('stop_flow')->wait_for_state('stopped');
	$source->sql('CREATE TABLE backup AS TABLE t; CREATE TABLE unlike (v text)');
	is($flow->start->sync->target->sql($tables), 'sibling t unlike', 'nor a copy of it');
	$source->sql('CREATE TABLE wide (a int, b int, c int)');
	$flow->sync->call('alter_table', source_table => 'wide', projection => 'a, b')->sync;
	$source->sql('CREATE TABLE wide2 (LIKE wide)');
	is($flow->sync->target->sql($tables), 'sibling t unlike wide wide2', 'a shorter select list keeps no table out');
	return $flow->drop;
}

masking($_) for captures();
copies();
from_a_file();
unmasked();
polled_outbound();
secrets();
owners();
isnt(files_with('*' x 20), '', 'the search finds what is stored');
is(files_with($HIDDEN), '', 'no file has a hidden value');
is(files_with($PHRASE), '', 'nor the secret that was typed');
done_testing();
