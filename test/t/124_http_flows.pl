# Flows from OData services and feeds, and the examples of docs/http.md.
use v5.36;
use Replication::Test;
use Replication::Test::Page qw(run_page);
use Replication::Test::Web;
use Replication::Test::Wrapper qw(wrapper_flow agrees);
use Test::More;

my $server = Replication::Test::Server->launch('target', "shared_preload_libraries = 'replication'");
my $PLANT = q{O'B (1), 5%};
my $ROWS = q{SELECT string_agg(concat_ws(' ', "ID", "Name", "Price"), ', ' ORDER BY "ID") FROM odata."Products"};

sub product ($id, $name = undef, $price = undef) { return { Plant => $PLANT, ID => $id, Name => $name, Price => $price } }

sub new_service ()
{
	my $web = Replication::Test::Web->new;
	$web->order(put => [ product(1, 'Bolt', '0.10'), product(2, 'Nut', '0.05'), product(3, 'Gear', '12.00') ]);
	return $web;
}

sub rss (%titles)
{
	my $date = '<pubDate>Tue, 05 Mar 2024 10:00:00 +0530</pubDate>';
	my $items = join '', map { "<item><guid>$_</guid><title>$titles{$_}</title>$date</item>" } sort keys %titles;
	return "<rss><channel>$items</channel></rss>";
}

# With a long schedule it polls only when a test waits for it, so requests can be counted.
sub flow_from ($name, $url, $options = '')
{
	return wrapper_flow(
		$server->new_database($name), $name,
		"FOREIGN DATA WRAPPER replication_http OPTIONS (url '$url' $options)",
		schedule => '1 day');
}

sub holds ($flow, $query, $rows, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $flow->is($flow->sync->target->sql($query), $rows, $name);
}

sub whole_reads ($web)
{
	return scalar grep { $_->{url} =~ m{/Products(?:\?|$)} && $_->{url} !~ /token/ } $web->requests;
}

sub test_deltas ($dialect)
{
	my $web = new_service();
	my $flow = flow_from($dialect, $web->url("/$dialect?sap-client=100"))->add_table('odata."Products"')->start;
	holds($flow, $ROWS, '1 Bolt 0.10, 2 Nut 0.05, 3 Gear 12.00', 'the load');

	$web->requests;
	$web->order(put => [ product(1, 'Bolt', '0.20'), product(4, 'Cog', '1.00') ]);
	$web->order(remove => [ product(2), product(3) ]);
	$web->order(put => [ product(3, 'Wheel', undef), { Plant => $PLANT, ID => 1, Name => 'Screw' } ]);
	holds($flow, $ROWS, '1 Screw 0.20, 3 Wheel, 4 Cog 1.00', 'inserts, updates, deletes and a key used again');
	$flow->is(whole_reads($web), 0, 'came through the delta link alone');
	agrees($flow, 3, 'verify agrees');

	$web->order(remove => [ product(4) ]);
	$web->order('expire');
	holds($flow, $ROWS, '1 Screw 0.20, 3 Wheel', 'an expired link heals');
	$flow->like($flow->events('gap'), qr/no longer knows the changes/, 'and is recorded');
	$web->requests;
	$web->order(remove => [ product(3) ]);
	holds($flow, $ROWS, '1 Screw 0.20', 'the new link works');
	$flow->is(whole_reads($web), 0, 'without another comparison');
	return $flow->drop;
}

sub test_shapes ()
{
	my $web = new_service();
	my $flow = flow_from('shapes', $web->url('/v4'));
	$flow->add_table('a."Products"', projection => '"Name", "Plant", "ID"', filter => '"Price" < 1');
	$flow->add_table('b."Products"', key => ['"Name"'])->start->sync;
	$web->order(put => [ product(1, 'Bolt', '2.00'), product(3, 'Gear', '0.50') ]);
	$web->order(remove => [ product(2) ]);
	my $names = q{SELECT string_agg("Name", ' ' ORDER BY "ID") FROM };
	holds($flow, $names . 'a."Products"', 'Gear', 'rows enter and leave a filter');
	holds($flow, $names . 'b."Products"', 'Bolt Gear', "a key that is not the entity's loses no deletion");
	return $flow->drop;
}

sub test_patience ()
{
	my $web = new_service();
	my $flow = flow_from('patient', $web->url('/v4'), q{, timeout '2s'})->add_table('odata."Products"')->start->sync;
	$web->script('/v4/Products', { status => 429, headers => { 'Retry-After' => 3 } })->requests;
	$flow->target->error($flow->sync_text('10ms'));

	my @times;
	$flow->wait_until('a second request', sub { push(@times, map { $_->{time} } grep { $_->{url} =~ /Products/ } $web->requests) > 1 });
	cmp_ok($times[1] - $times[0], '>=', 2990, 'a flow honours a Retry-After that is longer than the timeout');
	return $flow->drop;
}

sub test_faults ()
{
	my $web = new_service();
	my $flow = flow_from('faults', $web->url('/v401?key=not-for-the-catalog'), q{, retries '0'});
	$flow->add_table('odata."Products"')->start->sync;
	my $stored = $flow->target->sql(q{SELECT s::text FROM replication.table_states s});
	$flow->like($stored, qr/\A(?!.*not-for-the-catalog).*deltatoken/s, "the stored link lacks the url's parameters");

	my $first_page = '{"value": [], "@nextLink": "Products?$deltatoken=3&$skiptoken=2-6"}';
	$web->order(put => [ product(1, 'A', 1), product(2, 'B', 2), product(3, 'C', 3) ]);
	$web->script('/v401/Products', $first_page, { status => 503 });
	$flow->target->error($flow->sync_text('10ms'));
	$flow->wait_for_state('retrying');
	$web->script('/v401/Products');
	holds($flow, $ROWS, '1 A 1, 2 B 2, 3 C 3', 'a delta that breaks off is read again from its start');

	$web->order(put => [ { Plant => $PLANT, ID => 1, Name => 'D' } ]);
	$web->script(q{/v401/Products(Plant='O''B%20%281%29,%205%25',ID=1)}, { status => 404 });
	holds($flow, $ROWS, '1 D 1, 2 B 2, 3 C 3', 'an entity that cannot be fetched is not taken for deleted');
	$flow->like($flow->events('gap'), qr/does not have an entity/, 'the table is compared instead');

	$web->script('/v401/Products', { status => 403 });
	$flow->fails_with(qr/status 403/, 'a refusal stops the flow');
	return $flow->drop;
}

sub test_v2_json ()
{
	my $web = new_service();
	my $flow = flow_from('json', $web->url('/v2'));
	$flow->target->sql(<<~'SQL');
		IMPORT FOREIGN SCHEMA odata FROM SERVER json INTO public;
		ALTER FOREIGN TABLE "Products" OPTIONS (SET format 'json')
		SQL
	$flow->add_table('public."Products"', target_table => 'odata."Products"')->start;
	$flow->fails_with(qr/must be asked for as Atom/, 'tracking V2 in JSON, which would miss deletions, is refused');
	$flow->target->sql('ALTER FOREIGN TABLE "Products" OPTIONS (DROP track_changes)');
	$flow->resume->sync;
	$web->order(remove => [ product(2) ]);
	holds($flow, $ROWS, '1 Bolt 0.10, 3 Gear 12.00', 'without tracking, a comparison finds them');
	return $flow->drop;
}

sub test_tracking_ends ()
{
	my $web = new_service();
	my $flow = flow_from('untracked', $web->url('/v4'));
	$flow->target->sql('IMPORT FOREIGN SCHEMA odata FROM SERVER untracked INTO public');
	$flow->add_table('public."Products"', target_table => 'odata."Products"')->start->sync;
	$flow->target->sql('ALTER FOREIGN TABLE "Products" OPTIONS (DROP track_changes)');
	$web->order(remove => [ product(2) ]);
	holds($flow, $ROWS, '1 Bolt 0.10, 3 Gear 12.00', 'the first poll after tracking is turned off finds deletions');
	return $flow->drop;
}

# The poll has found its link valid, and waits for the table while the server's options change.
sub test_altered_amid_poll ()
{
	my $web = new_service();
	my $flow = flow_from('altered', $web->url('/v4'))->call('alter_flow', reset => ['schedule']);
	$flow->target->sql('IMPORT FOREIGN SCHEMA odata FROM SERVER altered INTO public');
	$flow->add_table('public."Products"', target_table => 'odata."Products"')->start->sync;
	my $session = $flow->target->session(<<~'SQL');
		BEGIN;
		ALTER FOREIGN TABLE "Products" OPTIONS (page_size '2');
		ALTER SERVER altered OPTIONS (retries '1')
		SQL
	$flow->target->wait_for(q{SELECT count(*) > 0 FROM pg_locks WHERE relation = '"Products"'::regclass AND NOT granted});
	$web->order(remove => [ product(2) ]);
	$session->query_safe('COMMIT');
	$session->quit;
	holds($flow, $ROWS, '1 Bolt 0.10, 3 Gear 12.00', 'a link that becomes void during a poll leads to a comparison');
	return $flow->drop;
}

sub test_feed ()
{
	my $web = Replication::Test::Web->new->script('/feed.xml', rss(a => 'A', b => 'B', c => 'C'));
	my $flow = flow_from('news', $web->url('/feed.xml'), q{, protocol 'feed'});
	$flow->add_table('kept.items')->add_table('mirrored.items', on_delete => 'follow')->start->sync;
	my $titles = q{SELECT string_agg(title, ' ' ORDER BY id) FROM };
	$web->script('/feed.xml', rss(b => 'B2', c => 'C', d => 'D'));
	holds($flow, $titles . 'kept.items', 'A B2 C D', 'items that age out stay');
	holds($flow, $titles . 'mirrored.items', 'B2 C D', 'unless deletes are followed');
	agrees($flow, '3 3', 'verify agrees');
	$flow->call('remove_table', source_table => 'mirrored.items');
	$web->script('/feed.xml', rss(e => 'E'));
	holds($flow, $titles . 'kept.items', 'A B2 C D E', 'a feed that is all new is no mass deletion');
	return $flow->drop;
}

sub test_page ()
{
	my $web = new_service()->script('/feed.xml', rss(a => 'Plant 2 opens'));
	return run_page(
		'docs/http.md',
		databases => { target => $server->new_database('page') },
		replace => {
			'https://s4.example.com/sap/opu/odata/sap/ZPRODUCTS_SRV' => $web->url('/v2'),
			'https://news.example.com' => $web->url
		});
}

test_deltas($_) for qw(v4 v401 v2 odp);
test_shapes();
test_faults();
test_patience();
test_v2_json();
test_tracking_ends();
test_altered_amid_poll();
test_feed();
test_page();
done_testing();
