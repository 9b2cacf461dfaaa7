# What replication_http may request, with which credentials, and for how long.
use v5.36;
use MIME::Base64 qw(encode_base64);
use PostgreSQL::Test::Utils ();
use Replication::Test;
use Replication::Test::Web;
use Test::More;

my $folder = PostgreSQL::Test::Utils::tempdir();

sub certificate ($name, $address)
{
	PostgreSQL::Test::Utils::system_or_bail(
		qw(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2),
		-subj => "/CN=$name",
		-addext => "subjectAltName=$address",
		-out => "$folder/$name.crt",
		-keyout => "$folder/$name.key");
	return ("$folder/$name.crt", "$folder/$name.key");
}

my $web = Replication::Test::Web->new('mock.js', certificate('right', 'IP:127.0.0.1'));
my $server = do
{
	local $ENV{http_proxy} = $web->other_url;
	local @ENV{qw(no_proxy NO_PROXY)} = ('', '');
	Replication::Test::Server->launch('target', "shared_preload_libraries = 'replication'");
};
my $db = $server->new_database('rules');
my $ROW = '{"value": [{"id": 1}]}';
my $SECRET = 'sésame:0 pen';

# Makes the table t anew, on a server with these options and a mapping with $credentials.
sub define ($credentials = '', %options)
{
	$db->sql('DROP SERVER IF EXISTS s CASCADE;'
		  . $web->server_sql('s', url => '/s', %options)
		  . 'CREATE FOREIGN TABLE t (id int) SERVER s;'
		  . ($credentials && "CREATE USER MAPPING FOR CURRENT_USER SERVER s OPTIONS ($credentials)"));
	$web->script('/s/t', $ROW)->requests;
	return;
}

sub authorizations () { return [ map { $_->{headers}{authorization} } $web->requests ] }
sub hosts () { return [ map { "http://127.0.0.1:$_->{port}" } $web->requests ] }
sub moved ($location) { return { status => 302, headers => { Location => $location } } }

sub test_loading ()
{
	$db->sql('CREATE EXTENSION replication CASCADE');
	my $loaded = q{SELECT pg_read_file('/proc/self/maps') ~ 'replication_http\.so|libcurl'};
	is($server->new_database('bare')->sql("CREATE EXTENSION replication CASCADE; $loaded"),
		'f', 'the extension declares the wrapper without loading its module');
	return is($db->sql($web->server_sql('first', url => '/') . $loaded), 't', 'the first server loads it');
}

sub test_options ()
{
	define();
	my $url = $web->url;
	my @cases = (
		[ 'CREATE SERVER x FOREIGN DATA WRAPPER replication_http', qr/"url" is required/ ],
		[ q{ALTER SERVER s OPTIONS (SET url 'ftp://127.0.0.1/')}, qr/http or https URL/ ],
		[ q{ALTER SERVER s OPTIONS (SET url 'http://me:pw@127.0.0.1/')}, qr/without a user or password/ ],
		[ q{ALTER SERVER s OPTIONS (protocol 'soap')}, qr/odata or feed/ ],
		[ q{ALTER SERVER s OPTIONS (max_reply_size '1GB')}, qr/1kB to 256MB/ ],
		[ q{ALTER SERVER s OPTIONS (timeout '0')}, qr/100ms or more/ ],
		[ q{ALTER SERVER s OPTIONS (password 'x')}, qr/invalid option "password".*url, protocol/s ],
		[ "ALTER FOREIGN TABLE t OPTIONS (path '$url')", qr/relative to the server's url/ ],
		[ q{ALTER FOREIGN TABLE t ALTER id OPTIONS (key 'perhaps')}, qr/true or false/ ],
		map { [ "CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS ($_->[0])", $_->[1] ] } (
			[ "token_url '$url'", qr/invalid option "token_url"/ ],
			[ q{user 'me'}, qr/one whole set/ ],
			[ q{user 'me', password 'x', bearer_token 'y'}, qr/one whole set/ ],
			[ q{bearer_token E'x\r\nHost: y'}, qr/without blanks/ ]));
	like($db->error($_->[0]), $_->[1], "refused: $_->[0]") for @cases;
	return;
}

sub test_rights ()
{
	define(q{bearer_token 'owner'});
	$db->sql('CREATE ROLE reader LOGIN; CREATE VIEW v AS TABLE t; GRANT SELECT ON t, v TO reader');
	my $reader = $db->as('reader');
	like($reader->error($web->server_sql('mine', url => '/')), qr/permission denied for foreign-data wrapper/,
		'only roles that were granted the wrapper make servers');
	$reader->sql('TABLE t; TABLE v');
	is_deeply(authorizations(), [ undef, 'Bearer owner' ], "a role has its own mapping, and in a view the view owner's");
	$db->sql('GRANT USAGE ON FOREIGN DATA WRAPPER replication_http TO reader');
	return like($reader->error($web->server_sql('mine', url => '/', ca_file => "$folder/right.crt")),
		qr/permission denied to set option "ca_file"/, 'naming a file takes the right to read files');
}

sub test_passwords ()
{
	define("user 'me', password '$SECRET'", url => '/s?key=0123456789');
	$db->sql('TABLE t');
	my $encoded = encode_base64("me:$SECRET", '');
	is_deeply(authorizations(), ["Basic $encoded"], 'basic credentials are sent');
	for my $echo ($SECRET, $encoded, '0123456789')
	{
		$web->script('/s/t', { status => 401, body => qq({"error": "$echo is wrong"}) });
		like($db->error('TABLE t'), qr/28000.*status 401\nDETAIL:  The request was for \/s\/t\.\nHINT/s,
			'a refusal that repeats a secret is not shown');
	}
	return unlike($server->log_text, qr/\Q$encoded\E|0123456789|:0 pen/, 'nor logged');
}

sub test_oauth ()
{
	my $client = "client_id 'a b', client_secret '$SECRET', scope 'read all'";
	my $secret = 's%C3%A9same%3A0%20pen';
	my $form = 'grant_type=client_credentials&scope=read%20all';
	define($client, token_url => $web->other_url('/token'));
	$web->script('/token', map { qq({"access_token": "$_", "token_type": "Bearer"}) } qw(first second));
	$web->script('/s/t', '{"value": [{"id": 0}], "@odata.nextLink": "t"}', { status => 401 }, $ROW);
	is($db->sql('SELECT count(*) FROM t'), 2, 'a scan outlasts its access token');
	my $basic = 'Basic ' . encode_base64("a%20b:$secret", '');
	is_deeply(authorizations(), [ $basic, 'Bearer first', 'Bearer first', $basic, 'Bearer second' ],
		'the secret goes to the issuer only, and the token is renewed when refused');

	$web->script('/token', { status => 401 }, '{"access_token": "third"}');
	$db->sql('TABLE t');
	is_deeply([ map { $_->{body} } $web->requests ], [ $form, "$form&client_id=a%20b&client_secret=$secret", '' ],
		'an issuer that refuses the header gets the secret in the form');
	for my $reply (moved($web->url('/s/t')), '{"access_token": "a\r\nb"}')
	{
		$web->script('/token', $reply);
		like($db->error('TABLE t'), qr/could not get an access token/, 'a redirect or a bad token is an error');
		is(scalar $web->requests, 1, 'and ends there');
	}
	define($client);
	return like($db->error('TABLE t'), qr/has no token_url/, 'the server must name the issuer');
}

sub test_tls ()
{
	my ($wrong, $wrong_key) = certificate('wrong', 'DNS:wrong.invalid');
	my $misnamed = Replication::Test::Web->new('mock.js', $wrong, $wrong_key);
	define(q{bearer_token 'x'}, url => $web->tls_url('/s'));
	like($db->error('TABLE t'), qr/could not verify the certificate/, 'an unknown authority is refused');
	is(scalar $web->requests, 0, 'before anything is sent');
	define('', url => $misnamed->tls_url('/s'), ca_file => $wrong);
	like($db->error('TABLE t'), qr/could not verify the certificate/, 'so is a certificate for another name');
	define('', url => $web->tls_url('/s'), ca_file => "$folder/right.crt");
	is($db->sql('TABLE t'), 1, 'ca_file names the authority');
	$web->script('/s/t', moved($web->url('/s/t')));
	return like($db->error('TABLE t'), qr/redirects to another origin/, 'a redirect cannot drop TLS');
}

sub test_origin ()
{
	define(q{bearer_token 'x'});
	$web->script('/s/t', '{"value": [], "@odata.nextLink": "' . $web->other_url('/behind') . '"}');
	$web->script('/behind', moved('/here'))->script('/here', $ROW);
	is($db->sql('TABLE t'), 1, 'a link to another host, and a redirect within the origin, are followed');
	is_deeply(hosts(), [ ($web->url) x 3 ], 'on our origin, and not through the proxy of the environment');
	$web->script('/s/t', moved($web->other_url('/here')));
	like($db->error('TABLE t'), qr/redirects to another origin/, 'a redirect elsewhere is an error');
	is_deeply(hosts(), [ $web->url ], 'and is not followed');
	$web->script('/s/t', moved('/s/t'));
	return like($db->error('TABLE t'), qr/redirects more than 5 times/, 'redirects end');
}

sub test_entities ()
{
	define();
	my $elsewhere = $web->other_url('/entity');
	my $feed = '<feed><entry><properties><id>1&x;</id></properties></entry></feed>';
	PostgreSQL::Test::Utils::append_to_file("$folder/entity", '2');
	$web->script('/entity', '<!ENTITY x "2">');
	for my $declaration (
		qq{[<!ENTITY x SYSTEM "$elsewhere">]},
		qq{[<!ENTITY x SYSTEM "file://$folder/entity">]},
		qq{[<!ENTITY % p SYSTEM "$elsewhere"> %p;]},
		qq{SYSTEM "$elsewhere"},
		'[<!ENTITY y "22"><!ENTITY x "&y;&y;">]')
	{
		$web->script('/s/t', "<!DOCTYPE feed $declaration>$feed");
		like($db->error('TABLE t'), qr/cannot be read as XML.*(?:entit|%p; not found)/i, "not expanded: $declaration");
	}
	return is_deeply(hosts(), [ ($web->url) x 5 ], 'and nothing is fetched');
}

sub test_size ()
{
	define('', max_reply_size => '4kB');
	my $fitting = $ROW . ' ' x (4096 - length $ROW);
	$web->script('/s/t', $fitting, "$fitting ", { body => $fitting . ' ' x 100_000, gzip => 1 });
	is($db->sql('TABLE t'), 1, 'a reply of max_reply_size is read');
	like($db->error('TABLE t'), qr/larger than 4 kB/, 'one byte more is refused');
	return like($db->error('TABLE t'), qr/larger than 4 kB/, 'also if it was compressed');
}

# Unchecked, each of these would take hundreds of megabytes, or minutes.
sub test_memory ()
{
	my $peak = q{SELECT substring(pg_read_file('/proc/self/status') FROM 'VmHWM:\s*(\d+)')};
	my $names = sub ($count, $form) { join '', map { sprintf $form, $_ } 1 .. $count };
	my $nested = join ', ', map { "ADD c$_ int OPTIONS (property 'n/x')" } 1 .. 8;
	define('', max_reply_size => '4MB');
	$db->sql("ALTER FOREIGN TABLE t $nested");
	for my $case (
		[ elements => '<feed>' . '<a/>x' x 800_000 . '</feed>', qr/more than 131072 XML elements/ ],
		[ comments => '<feed>' . '<?a?>x' x 600_000 . '</feed>', qr/\A0/ ],
		[ attributes => '<feed' . $names->(300_000, ' a%d=""') . '/>', qr/more than 1000 attributes/ ],
		[ namespaces => '<feed' . $names->(200_000, ' xmlns:a%d="u"') . '/>', qr/more than 1000 attributes/ ],
		[ declarations => '<!DOCTYPE feed [<!ELEMENT a (' . 'b|' x 2_000_000 . 'b)>]><feed/>', qr/DTD has more than/ ],
		[ 'escaped names' => '{"value": [{"id": 1, "n": {' . '"\n":0,' x 90_000 . '"x": 1}}]}', qr/\A1/ ])
	{
		my ($what, $body, $outcome) = @$case;
		$web->script('/s/t', $body);
		my ($before, $result, $after) = split /\n/, $db->sql(<<~"SQL");
			CREATE FUNCTION pg_temp.outcome() RETURNS text LANGUAGE plpgsql AS
				'BEGIN RETURN (SELECT count(t) FROM t); EXCEPTION WHEN OTHERS THEN
					DECLARE detail text; BEGIN GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL; RETURN SQLERRM || detail; END; END';
			$peak; SELECT pg_temp.outcome(); $peak
			SQL
		like($result, $outcome, "a reply full of $what");
		cmp_ok($after - $before, '<', 80_000, 'takes bounded memory');
	}

	my $type = '<EntityType Name="T"><Property Name="' . 'p' x 1_000_000 . '" Type="Edm.Int32"/></EntityType>';
	my $sets = $names->(200, '<EntitySet Name="s%d" EntityType="N.T"/>');
	$web->script('/s/$metadata',
		qq{<Edmx><DataServices><Schema Namespace="N">$type<EntityContainer>$sets</EntityContainer></Schema></DataServices></Edmx>});
	return like($db->error('IMPORT FOREIGN SCHEMA odata FROM SERVER s INTO public'), qr/more than 128 MB/, 'a long type that many sets share is refused');
}

sub busy ($status, $after) { return { status => $status, headers => { 'Retry-After' => $after } } }

sub test_retries ()
{
	define('', retries => 3);
	$web->script('/s/t', busy(429, 2), { status => 503 }, { body => $ROW, cut => 1 }, $ROW);
	is($db->sql('TABLE t'), 1, '429, 503 and a reply that was cut off are tried again');
	my @times = map { $_->{time} } $web->requests;
	cmp_ok($times[1] - $times[0], '>=', 1990, 'Retry-After is honoured');

	define('', retries => 1);
	for my $case (
		[ { status => 500 }, qr/08006.*status 500/, 2, 'retries end, in an error of the passing kind' ],
		[ { status => 404 }, qr/HV000.*status 404/, 1, '404 is not retried' ],
		[ busy(429, 'Fri, 01 Jan 2100 00:00:00 GMT'), qr/08006.*429/, 1, 'nor is a wait past the timeout begun' ])
	{
		my ($reply, $error, $requests, $name) = @$case;
		$web->script('/s/t', $reply);
		like($db->error('TABLE t'), $error, $name);
		is(scalar $web->requests, $requests, "after $requests requests");
	}
	return;
}

sub test_time ()
{
	define('', timeout => '300ms');
	$web->script('/s/t', { hang => 1 });
	like($db->error('TABLE t'), qr/08006.*Timeout was reached/s, 'a silent server times out');
	define('', timeout => '1h');
	for my $reply ({ hang => 1 }, busy(503, 3000))
	{
		$web->script('/s/t', $reply, $ROW);
		$web->requests;
		my $session = $db->session("\\set ON_ERROR_STOP off\nSELECT");
		$session->query_until(qr/sent/, "\\echo sent\nTABLE t;\n");
		wait_until('the request', sub { scalar $web->requests });
		$db->sql(q{SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query = 'TABLE t;'});
		is(scalar $session->query('\echo :SQLSTATE'), 57014, 'a wait can be cancelled');
		is(scalar $session->query('TABLE t'), 1, 'and the session goes on');
		$session->quit;
	}
	return;
}

test_loading();
test_options();
test_rights();
test_passwords();
test_oauth();
test_tls();
test_origin();
test_entities();
test_size();
test_memory();
test_retries();
test_time();
done_testing();
