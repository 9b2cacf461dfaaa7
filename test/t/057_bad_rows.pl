# By default a row that cannot be applied stops the flow, which names it and goes on once it is mended.
use v5.36;
use List::Util qw(pairs);
use Replication::Test;
use Test::More;

my ($source_server, $target_server) = start_servers();

sub narrow_target ($capture)
{
	my $flow = new_flow('narrow', capture => $capture);
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY, n int, price numeric, code text, divisor int)');
	$flow->target->sql(<<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, n smallint CHECK (n > 0), price numeric(5, 1), code varchar(3) UNIQUE,
			share int, extra int NOT NULL)
		SQL
	my %shape = (projection => 'id, n, price, code, 10 / divisor AS share');
	$flow->refuses('add_table', { source_table => 'public.t', %shape }, qr/"extra".*NOT NULL/,
		'a column with no value');
	$flow->target->sql('ALTER TABLE t DROP extra');
	$flow->add_table('public.t', %shape)->start->sync->source->sql(q{INSERT INTO t (id, code) VALUES (0, 'one')});

	my @values = (
		'n = 40000' => qr/out of range/,
		'price = 1.25' => qr/price/,
		q{code = 'long'} => qr/code|too long/,
		'divisor = 0' => qr/division by zero/,
		'n = -1' => qr/check constraint/,
		q{code = 'one'} => qr/unique constraint/);
	my $id = 0;
	for my $bad (pairs @values)
	{
		my ($assignment, $cause) = @$bad;
		$id++;
		$flow->sync->source->sql("BEGIN; INSERT INTO t VALUES ($id); UPDATE t SET $assignment WHERE id = $id; COMMIT");
		$flow->fails_with(qr/^(?=.*public\.t)(?=.*\(id\)=\($id\)).*$cause/, "$assignment names table, key and cause");
		$flow->resume->fails_with($cause, 'resume_flow alone does not skip it') if $id == 1;
		$flow->source->sql("UPDATE t SET n = 1, price = 1.5, code = NULL, divisor = 1 WHERE id = $id");
		$flow->resume->converges('the row is mended on the source', [ "SELECT $shape{projection} FROM t", 'TABLE t' ]);
	}

	$flow->source->sql('UPDATE t SET n = -1');
	$flow->fails_with(qr/t_n_check/, 'a constraint that the source lacks');
	$flow->target->sql('ALTER TABLE t DROP CONSTRAINT t_n_check');
	$flow->resume->converges('is dropped from the target', [ ('SELECT id, n FROM t') x 2 ]);
	return $flow->finish;
}

sub null_key ($capture)
{
	my $flow = new_flow('null_key', capture => $capture);
	$flow->source->sql(q{CREATE TABLE t (code text, n int); INSERT INTO t VALUES ('a', 1), (NULL, 2)});
	$flow->add_table('public.t', key => ['code'])->start->fails_with(qr/"code" is null/, 'a null key stops the load');
	$flow->source->sql(q{UPDATE t SET code = 'b' WHERE n = 2});
	$flow->resume->converges('until it is mended');
	$flow->source->sql('UPDATE t SET code = NULL WHERE n = 1');
	$flow->fails_with(qr/"code" is null/, 'and the stream');
	$flow->source->sql('DELETE FROM t WHERE code IS NULL');
	$flow->resume->converges('until the row is gone');
	return $flow->finish;
}

sub keyless_row ($capture)
{
	my $flow = new_flow('keyless', capture => $capture);
	$flow->source->sql(q{CREATE TABLE t (tags int[], n int, code text); INSERT INTO t VALUES ('{1,2}', 0, 'a')});
	$flow->add_table('public.t', projection => '*, 1 / n AS share')->start;
	$flow->fails_with(qr/\(tags, n, code\)=\(\{1,2\}, 0, a\)/, 'a row without a key is named by its values');
	return $flow->finish;
}

sub respelled_key ($capture)
{
	my $flow = new_flow('respelled', capture => $capture, write_mode => 'soft_delete');
	my $pair = [ 'SELECT id, n, false FROM t', q{SELECT id, n, change_type = 'D' FROM t} ];
	$flow->source->sql('CREATE TABLE t (id numeric PRIMARY KEY, n int); INSERT INTO t VALUES (1.0, 0)');
	$flow->add_table('public.t')->start->sync;
	for my $changes (
		'UPDATE t SET id = 1.00',
		'UPDATE t SET id = 1.0, n = 1; UPDATE t SET id = 1.00, n = 2',
		'DELETE FROM t; INSERT INTO t VALUES (1, 3); UPDATE t SET id = 1.000')
	{
		$flow->pause->source->sql($changes);
		$flow->resume->converges("soft_delete keeps one live row: $changes", $pair);
	}
	$flow->target->sql('UPDATE t SET id = 1');
	$flow->call('repair')->converges('so does repair', $pair);
	return $flow->finish;
}

# $bad is an expression whose text has no place in the target's encoding.
sub encoding ($capture, $from, $to, $bad)
{
	my $flow = new_flow(
		lc $from,
		capture => $capture,
		source => $source_server->new_database('coded', "TEMPLATE template0 ENCODING $from"),
		target => $target_server->new_database('coded', "TEMPLATE template0 ENCODING $to"));
	$flow->source->sql(
		q{CREATE TABLE t (id int PRIMARY KEY, word text, cost money); INSERT INTO t VALUES (1, 'né', 1.5)});
	$flow->add_table('public.t')->start->sync->source->sql(q{INSERT INTO t VALUES (2, 'Öl', 2.5)});
	$flow->is($flow->sync->target->sql('SELECT word, length(word), cost::numeric FROM t ORDER BY id'),
		"né|2|1.50\nÖl|2|2.50", "text from $from to $to is converted exactly");
	$flow->is($flow->result('verify'), 'public.t|2|0|0|0', 'as verify agrees');
	$flow->source->sql("INSERT INTO t VALUES (3, $bad)");
	$flow->fails_with(qr/^(?=.*public\.t)(?=.*\(id\)=\(3\)).*encoding/, 'or the flow names the row');
	$flow->call('alter_flow', on_error => 'quarantine')->resume->sync;
	$flow->is($flow->status('key', 'rejects'), '(id)=(3)', 'which can go into quarantine');
	return $flow->finish;
}

for my $capture (captures())
{
	$_->($capture) for \&narrow_target, \&null_key, \&keyless_row, \&respelled_key;
	encoding($capture, qw(UTF8 LATIN1), 'chr(8364)');
	encoding($capture, qw(SQL_ASCII UTF8), q{E'\xff'});
}
done_testing();
