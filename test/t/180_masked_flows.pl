# Masked flows verify clean, and what they mask or exclude is nowhere on the target: not in a view,
# the log, or any file of its data directory.
use v5.36;
use File::Find qw(find);
use PostgreSQL::Test::Utils qw(slurp_file append_to_file);
use Replication::Test;
use Test::More;

my (undef, $target_server) = start_servers(target => "autovacuum = off\nlog_min_messages = debug1");

# Each hidden value has this in it, and no statement on the target does.
my $HIDDEN = 'hush' x 2;
my $PHRASE = 'open-sesame-' x 2;

sub files_with ($text)
{
	my @files;
	$target_server->database('postgres')->sql('CHECKPOINT');
	my $look = sub { push @files, $_ if -f && index(eval { slurp_file($_) } // '', $text) >= 0 };
	find({ wanted => $look, no_chdir => 1 }, $target_server->data_dir, $target_server->logfile);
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

	$other->sql('CREATE ROLE definer LOGIN; CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw');
	like($other->as('definer')->error($query), qr/permission denied/, 'a role cannot test guesses');
	$other->sql('GRANT USAGE ON FOREIGN SERVER s TO definer');
	is($other->as('definer')->sql($query), $one->sql($query), 'unless it may define flows');
	return;
}

masking($_) for captures();
from_a_file();
secrets();
isnt(files_with('*' x 20), '', 'the search finds what is stored');
is(files_with($HIDDEN), '', 'no file has a hidden value');
is(files_with($PHRASE), '', 'nor the secret that was typed');
done_testing();
