# The oldest and the newest PostgreSQL as a flow's target.
# Needs: postgresql-14 postgresql-18
use v5.36;
use Replication::Test;
use Replication::Test::Remote;
use Replication::Test::Replay qw(sample_changes sample_tables);
use Test::More;

my ($source_server, $hub_server) = start_servers();

my $OWN = <<~'SQL';
	CREATE TABLE parents (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
	CREATE TABLE children (id int PRIMARY KEY, parent int REFERENCES parents, n int) PARTITION BY RANGE (id);
	CREATE TABLE all_children PARTITION OF children DEFAULT;
	CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.n = new.n + 1; RETURN new; END';
	CREATE TRIGGER bump BEFORE INSERT ON children FOR EACH ROW EXECUTE FUNCTION bump();
	SQL

for my $major (14, 18)
{
	my $server = Replication::Test::Server->launch("remote$major", '', Replication::Test::Server::installation($major));
	my $remote = $server->new_database('remote');
	my $flow = Replication::Test::Remote->new(
		"to$major",
		source => $source_server->new_database('source'),
		target => $hub_server->new_database('hub'),
		remote => $remote->as($server->new_owner($remote)));

	$flow->remote->sql($OWN);
	$flow->source->sql(sample_tables() . $OWN);
	$flow->add_schema('public')->start->sync;
	$flow->source->sql((sample_changes())[0]{sql} . 'INSERT INTO parents DEFAULT VALUES; INSERT INTO children VALUES (1, 1, 0)');
	$flow->converges('a load and changes');
	$flow->is($flow->verdict, '0|0|0', 'verify');
	$flow->finish;
}
done_testing();
