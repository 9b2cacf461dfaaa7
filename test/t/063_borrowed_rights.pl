# Nobody's code runs with more rights than they have, because of a flow.
use v5.36;
use Replication::Test;
use Test::More;

my ($source_server, $target_server) = start_servers();
$target_server->database('postgres')->sql('CREATE ROLE app LOGIN; CREATE ROLE clerk LOGIN');

# A function of "app" that fails when it runs as any other role.  Being immutable, it is also run
# by whoever plans an expression that calls it with a constant.
my $TRIPWIRE = <<~'SQL';
	CREATE FUNCTION public.tripwire(value anyelement) RETURNS anyelement IMMUTABLE LANGUAGE plpgsql AS $$
	BEGIN
		IF current_user <> 'app' THEN RAISE insufficient_privilege USING MESSAGE = 'ran as ' || current_user; END IF;
		RETURN value;
	END $$;
	SQL

# A superuser's flow, whose target "app" has prepared with $sql.
sub flow_beside_app ($name, $capture, $sql, %options)
{
	my $flow = new_flow($name, capture => $capture, %options);
	$flow->source->sql(q{CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')});
	$flow->target->sql('GRANT CREATE ON SCHEMA public TO app');
	$flow->target->as('app')->sql($TRIPWIRE . $sql);
	return $flow;
}

sub change ($flow)
{
	$flow->source->sql(q{INSERT INTO t SELECT max(id) + 1, 'a' FROM t; UPDATE t SET v = 'b' WHERE id = 1});
	return $flow;
}

sub runs_as_app ($flow, $what)
{
	my $seen_by_app = $flow->with(target => $flow->target->as('app'));
	$flow->add_table('public.t')->start->sync;
	$flow->is($seen_by_app->differences, '', "$what run as the table's owner, in the load");
	change($flow)->sync;
	$flow->is($seen_by_app->differences, '', 'in the stream');
	$seen_by_app->target->sql('DELETE FROM t WHERE id = 1');
	$flow->is($flow->target->sql('SELECT missing FROM ' . $flow->call_text($_)), 1, "and in $_") for qw(verify repair);
	return $flow;
}

sub table_code ($capture)
{
	my $flow = flow_beside_app('hooks', $capture, <<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, v text CHECK (tripwire(v) = v AND tripwire(true)),
			by_default name DEFAULT tripwire(current_user), by_trigger name,
			computed int GENERATED ALWAYS AS (tripwire(id)) STORED);
		CREATE INDEX ON t (tripwire(id), (id + tripwire(1))) WHERE tripwire(true);
		CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN NEW.by_trigger := public.tripwire(current_user); RETURN NEW; END $$;
		CREATE TRIGGER stamp BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION stamp();
		CREATE TRIGGER check_after AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION stamp();
		ALTER TABLE t ENABLE ALWAYS TRIGGER stamp, ENABLE ALWAYS TRIGGER check_after;
		SQL
	my $app = $flow->target->as('app');
	runs_as_app($flow, 'defaults, checks, indexes and triggers');
	$flow->is($app->sql('SELECT DISTINCT by_default, by_trigger FROM t'), 'app|app', 'they did run');

	$app->sql(<<~'SQL');
		CREATE CONSTRAINT TRIGGER late AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stamp();
		ALTER TABLE t ENABLE ALWAYS TRIGGER late;
		SQL
	change($flow)->fails_with(qr/trigger "late" of table "t" is deferred/, 'no trigger is put off until the role has changed back');
	$app->sql(<<~'SQL');
		DROP TRIGGER late ON t;
		CREATE OR REPLACE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RESET ROLE; RETURN NEW; END $$;
		SQL
	$flow->resume->fails_with(qr/cannot set parameter "role"/, 'nor can a trigger change it back');
	return $flow->finish;
}

sub type_code ($capture)
{
	my $domain = flow_beside_app('domains', $capture, <<~'SQL');
		CREATE DOMAIN checked AS text CHECK (public.tripwire(VALUE) = VALUE AND public.tripwire(true));
		CREATE TABLE t (id int PRIMARY KEY, v checked);
		SQL
	runs_as_app($domain, 'the constraints of a domain')->finish;

	my $cast = flow_beside_app('casts', $capture, <<~'SQL');
		CREATE TYPE letter AS ENUM ('a', 'b');
		CREATE FUNCTION to_letter(text) RETURNS letter IMMUTABLE LANGUAGE sql
			AS $$ SELECT CASE public.tripwire($1) WHEN 'a' THEN 'a'::public.letter ELSE 'b' END $$;
		CREATE CAST (text AS letter) WITH FUNCTION to_letter AS ASSIGNMENT;
		CREATE FUNCTION as_json(letter) RETURNS json LANGUAGE sql AS $$ SELECT public.tripwire('0'::json) $$;
		CREATE CAST (letter AS json) WITH FUNCTION as_json;
		CREATE TABLE t (id int PRIMARY KEY, v letter);
		SQL
	runs_as_app($cast, 'casts');
	$cast->like($cast->target->sql('SELECT ' . $cast->call_text('preview', source_table => 't')),
		qr/"v":0/, 'and in preview');
	return $cast->finish;
}

sub given_away ($capture)
{
	my $flow = flow_beside_app('gift', $capture, '')->add_table('public.t')->start->sync;
	$flow->target->sql('ALTER TABLE t OWNER TO app');
	$flow->target->as('app')->sql('ALTER TABLE t ADD CHECK (tripwire(id) = id)');
	$flow->source->sql('ALTER TABLE t ALTER id TYPE bigint');
	change($flow)->converges('DDL is followed as the role that a created table was given to');
	return $flow->finish;
}

sub search_path ($capture)
{
	my $flow = flow_beside_app('paths', $capture, '');
	$flow->target->sql(<<~"SQL");
		CREATE SCHEMA tools;
		CREATE FUNCTION tools.shout(anyelement) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT upper(\$1)';
		ALTER DATABASE @{[ $flow->target->name ]} SET search_path = public, tools, pg_catalog;
		SQL
	$flow->add_table('public.t', projection => 'id, shout(v) AS v')->start->sync->pause;

	# Each fits better than what is meant, or comes before it.
	$flow->target->as('app')->sql(<<~'SQL');
		CREATE FUNCTION shout(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT public.tripwire($1)';
		CREATE FUNCTION clock_timestamp() RETURNS timestamptz LANGUAGE sql AS 'SELECT public.tripwire(now())';
		CREATE FUNCTION equals(int, int) RETURNS bool LANGUAGE sql AS 'SELECT public.tripwire(true)';
		CREATE OPERATOR = (LEFTARG = int, RIGHTARG = int, FUNCTION = equals);
		SQL
	change($flow)->resume->converges('functions that another role adds to the path are not called',
		[ 'SELECT id, upper(v) FROM t', 'TABLE t' ]);
	return $flow->finish;
}

sub projections ($capture)
{
	my $target = $target_server->new_database('modest');
	$target->sql(<<~'SQL');
		CREATE EXTENSION replication CASCADE;
		GRANT CREATE ON SCHEMA public TO clerk;
		CREATE TABLE salaries AS SELECT 1 AS amount;
		CREATE TABLE guarded AS SELECT 1 AS amount;
		ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
		GRANT SELECT ON guarded TO clerk;
		SQL
	my $flow = new_flow('modest', capture => $capture, target => $target);
	$flow->source->sql(q{CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')});
	$target->sql(<<~'SQL');
		SELECT replication.drop_flow('modest');
		GRANT USAGE ON FOREIGN SERVER modest TO clerk;
		CREATE USER MAPPING FOR clerk SERVER modest OPTIONS (user 'postgres', password_required 'false');
		SQL
	my $own = $flow->with(target => $target->as('clerk'))->call('create_flow', source => 'modest', capture => $capture);
	$own->refuses('add_table', { source_table => 't', target_table => 'salaries' },
		qr/must be owner/, 'a flow cannot write to the table of another role');

	# Even when a superuser makes the calls.
	for my $expression ('(SELECT amount FROM public.salaries)', '(SELECT amount FROM public.guarded)',
		q{pg_read_file('PG_VERSION')}, '(SELECT count(*) FROM replication.flows)')
	{
		my $add = $flow->call_text('add_table', source_table => 't', projection => "id, $expression AS v");
		$flow->like(
			$target->error("BEGIN; SELECT $add; SELECT " . $flow->call_text('preview', source_table => 't')),
			qr/42501/, "a projection cannot reach $expression");
	}

	$target->sql('GRANT SELECT ON salaries TO clerk');
	$own->add_table('t', projection => 'id, (SELECT amount FROM public.salaries) AS v')->start->sync;
	$target->sql('REVOKE SELECT ON salaries FROM clerk');
	change($own)->fails_with(qr/permission denied for table salaries/, 'nor what its owner may no longer read');
	return $own->finish;
}

# The source's owner chooses these expressions, and the same names exist on the target.
sub source_expressions ($capture)
{
	my $flow = flow_beside_app('wary', $capture, '');
	$flow->source->sql(<<~'SQL');
		CREATE FUNCTION tripwire(anyelement) RETURNS anyelement IMMUTABLE LANGUAGE sql AS 'SELECT $1';
		CREATE DOMAIN checked AS int DEFAULT public.tripwire(1) CHECK (public.tripwire(VALUE) > 0);
		ALTER TABLE t ADD d checked, ADD n int DEFAULT tripwire(2) CHECK (tripwire(n) > 0);
		CREATE INDEX ON t (tripwire(id));
		CREATE INDEX ON t (id) WHERE tripwire(true);
		SQL
	$flow->add_table('public.t')->start->sync;
	$flow->source->sql('ALTER TABLE t ADD late int DEFAULT tripwire(3), ALTER n TYPE bigint USING tripwire(n + 1)');
	change($flow)->converges('defaults, checks, index expressions and USING are not run here');
	$flow->source->sql('ALTER TABLE t ADD computed int GENERATED ALWAYS AS (tripwire(id)) STORED');
	$flow->fails_with(qr/cannot compute/, 'nor is a generation expression from outside pg_catalog');
	return $flow->finish;
}

for my $capture (captures())
{
	$_->($capture) for \&table_code, \&type_code, \&given_away, \&search_path, \&projections, \&source_expressions;
}

for my $preparation ('AUTHORIZATION app', '; GRANT CREATE ON SCHEMA replication TO app')
{
	my $database = $target_server->new_database('squatted');
	$database->sql("CREATE SCHEMA replication $preparation");
	like($database->error('CREATE EXTENSION replication CASCADE'),
		qr/other than superusers/, 'the extension refuses a schema that another role can change');
}
done_testing();
