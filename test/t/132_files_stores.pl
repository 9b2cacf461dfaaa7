# Object stores: MinIO for s3:// and, in the same dialect, for gs://; Azurite for az://.
# A relay before them makes faults, and holds the writer at each of its steps for a crash.
# Needs: azurite duckdb minio pyarrow
use v5.36;
use Replication::Test;
use Replication::Test::Lake;
use Replication::Test::Replay qw(sample_changes sample_names sample_tables);
use Replication::Test::Web;
use Test::More;

my ($source_server, $target_server) = start_servers(
	target => Replication::Test::Lake->duckdb_setting . "max_worker_processes = 16\nreplication.range_size = '1GB'");
my $target = $target_server->new_database('target');
my %stores = (s3 => Replication::Test::Lake->minio, az => Replication::Test::Lake->azurite);

my $keys = PostgreSQL::Test::Utils::tempdir();
PostgreSQL::Test::Utils::system_or_bail(
	qw(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=store),
	qw(-addext subjectAltName=IP:127.0.0.1 -out),
	"$keys/crt", '-keyout', "$keys/key");
my %relays =
  map { $_ => Replication::Test::Web->new('relay.js', $stores{$_}->address, "$keys/crt", "$keys/key") } keys %stores;

sub relayed ($kind, $name, %options)
{
	my $path = $stores{$kind}->option('endpoint') =~ s{^http://[^/]+}{}r;
	return $stores{$kind}->below($name, endpoint => $relays{$kind}->url($path), %options);
}

sub numbers ($name, $count)
{
	my $source = $source_server->new_database($name);
	$source->sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT generate_series(1, $count), 0");
	return $source;
}

sub refusal ($code, $message = 'Not now.')
{
	return qq{<?xml version="1.0"?><Error><Code>$code</Code><Message>$message</Message></Error>};
}

subtest 'many types, odd names, and each way to log in' => sub {
	my $source = $source_server->new_database('sample');
	$source->sql(sample_tables() . 'CREATE TABLE "../a b&c=é+%/?#" AS SELECT 1 AS id');
	my $prefix = q{a&b/c d+é=%'};
	my @lakes = (
		$stores{s3}->below('amazon', prefix => $prefix, group_by => 'hour'),
		$stores{s3}
		  ->below('google', scheme => 'gs', format => 'csv', endpoint => $relays{s3}->tls_url, ca_file => "$keys/crt"),
		$stores{az}->below('azure', prefix => $prefix, group_by => 'date'),
		$stores{az}->below('signed', format => 'jsonl', mapping => { sas_token => '?' . $stores{az}->sas_token }));
	my @flows = map { $_->flow($source, $target)->add_schema('public')->start } @lakes;
	$_->sync for @flows;
	$source->sql(join '', map { $_->{sql} } sample_changes());
	for my $i (keys @lakes)
	{
		$lakes[$i]->replays($flows[$i], 'the load and the changes', sample_names());
		my $marker = 'public/%2E%2E%2Fa b%26c%3Dé%2B%25%2F%3F%23/initial/_SUCCESS';
		ok((grep { $_->{path} eq $marker } $lakes[$i]->files), 'a name stays one step below the prefix');
	}
	$_->drop for @flows;

	for my $kind (sort keys %stores)
	{
		my $second = $stores{$kind}->below("second_$kind", prefix => $prefix)->flow($source, $target);
		$second->refuses('add_table', { source_table => 'public.orders' },
			qr/already/, 'files of another flow are noticed');
	}
};

for my $kind (sort keys %stores)
{
	subtest "crashes at each step, on $kind" => sub {
		my ($relay, $source) = ($relays{$kind}, numbers("crash_$kind", 90));
		my $lake = relayed($kind, "crash_$kind", file_size => '1kB', file_age => 0);
		my $flow = $lake->flow($source, $target)->add_table('public.t');

		# The store has done what was asked, and the writer never hears of it.
		my $hold = sub (%step) { $relay->order(fault => { method => 'PUT', forward => 1, hang => 1, %step }) };
		my $crash = sub ($how, $meanwhile = sub { }) {
			$flow->wait_until('the writer to be held', sub { $relay->order('struck') });
			my @workers = $flow->worker_pids;
			$meanwhile->();
			return $target_server->kill_and_restart($workers[0]) if $how eq 'kill';
			return $target->sql(
				"SELECT pg_terminate_backend(pid, 60000) FROM unnest(@{[ literal(\@workers) ]}::int[]) pid");
		};

		$hold->();
		$flow->start;
		$crash->('end', sub { $hold->(skip => 2) });
		$crash->('end', sub { $hold->(method => 'DELETE') });
		$crash->('end', sub { $hold->(skip => 4) });
		$crash->(
			'kill',
			sub {
				ok((grep { $_->{path} =~ /_SUCCESS/ } $lake->files), 'the last step of a load is its marker');
				$relay->order('fault');
			});
		$lake->replays($flow, 'a load that was cut has each row once', 't');

		# Each attempt gets one file further, and the next has other options.
		$hold->();
		$source->sql('UPDATE t SET v = 1');
		for my $options (
			q{ADD format 'csv', ADD group_by 'hour'},
			q{SET format 'jsonl', SET group_by 'date'},
			q{DROP format, DROP group_by, SET file_size '1MB'})
		{
			$crash->(
				'end', sub { $hold->(); $target->sql("ALTER SERVER @{[ $lake->server_name ]} OPTIONS ($options)") });
		}
		$crash->('kill', sub { $relay->order('fault') });
		$lake->replays($flow, 'each change is there once', 't');
		is(
			join(' ', sort map { $_->{path} =~ m{delta/.*\.(\w+)$} } $lake->files) =~ s/(\w+)(?: \1)+/$1/gr,
			'csv jsonl parquet',
			'though the options changed between the attempts');

		for my $value (2, 3)
		{
			$relay->requests;
			$source->sql("UPDATE t SET v = $value WHERE id = 1");
			$flow->sync;
		}
		is(join(' ', map { /^(\w+)/ } $relay->requests), 'PUT', 'without a crash, a file takes one request');
		$flow->drop;
	};
}

subtest 'a store in trouble' => sub {
	my ($relay, $source) = ($relays{s3}, numbers('trouble', 1));
	my $lake = relayed('s3', 'trouble', format => 'jsonl', file_age => 0);
	my $flow = $lake->flow($source, $target)->add_table('public.t')->start->sync;
	my $meet = sub (%fault) {
		$relay->order(fault => { method => 'PUT', %fault });
		$source->sql('UPDATE t SET v = v + 1');
	};

	for my $brief ({ status => 503, body => refusal('SlowDown') }, { forward => 1, cut => 1 })
	{
		$meet->(%$brief, times => 1);
		$flow->sync->is($relay->order('struck') . $flow->events('retrying'), 1, 'a brief fault is ridden out');
	}

	$target_server->configure('replication.target_timeout' => '1s');
	my @passing = (
		[ { status => 400, body => refusal('XMinioAdminBucketQuotaExceeded') }, qr/Quota.*Make room/ ],
		[ { status => 429 }, qr/status 429.*rate limits/ ],
		[ { garble => 1 }, qr/BadDigest/ ],
		[ { hang => 1 }, qr/Timeout was reached.*replication\.target_timeout/ ]);
	for my $case (@passing)
	{
		my ($fault, $pattern) = @$case;
		$meet->(%$fault);
		$flow->wait_until("a retry for $pattern",
			sub { $flow->status('state, last_error, remedy') =~ /^retrying.*$pattern/ });
		$relay->order('fault');
		$lake->replays($flow, "nothing is lost to $pattern", 't');
	}
	$target_server->configure('replication.target_timeout' => undef);

	my $secret = $lake->mapping->{secret_access_key};
	my @fatal = (
		[
			{ status => 403, body => refusal('AccessDenied', "Not with $secret.") },
			qr/status 403, AccessDenied: (?!.*Not with)/ ],
		[
			{ status => 301, body => refusal('PermanentRedirect', 'Use &quot;it&quot;.') },
			qr/PermanentRedirect: Use "it"/ ],
		[ { status => 200, body => '<html>Please log in' }, qr/could not write.*not as an object store does/ ]);
	for my $case (@fatal)
	{
		$meet->($case->[0]->%*);
		$flow->fails_with($case->[1], 'a refusal stops the flow');
		$relay->order('fault');
		$flow->resume;
	}
	$lake->replays($flow, 'and loses nothing', 't');

	$meet->(hang => 1);
	$flow->wait_until('a request to hang', sub { $relay->order('struck') })->pause;
	pass('a flow can be paused while the store is silent');
	$relay->order('fault');
	$flow->drop;
};

subtest 'mistakes in the set-up' => sub {
	my $source = numbers('mistakes', 1);
	my %wrong =
	  (secret_access_key => 'wrong-secret', account_key => 'd3Jvbmcta2V5', sas_token => 'sv=2019-12-12&sig=wrongsig');
	my $closed = 'http://127.0.0.1:' . PostgreSQL::Test::Cluster::get_free_port();
	my @cases = (
		[
			's3', { mapping => { $stores{s3}->mapping->%*, %wrong{secret_access_key} } },
			qr/28000.*SignatureDoesNotMatch/s ],
		[ 'az', { mapping => { %wrong{account_key} } }, qr/28000.*status 403/s ],
		[ 'az', { mapping => { %wrong{sas_token} } }, qr/28000.*status 403/s ],
		[ 's3', { mapping => undef }, qr/no credentials.*access_key_id/s ],
		[ 'az', { mapping => $stores{s3}->mapping }, qr/no credentials.*account_key/s ],
		[ 's3', { url => 's3://elsewhere/x' }, qr/NoSuchBucket.*Create the bucket/s ],
		[ 'az', { url => 'az://elsewhere/x' }, qr/ContainerNotFound.*Create the bucket/s ],
		[ 's3', { endpoint => $relays{s3}->tls_url }, qr/could not verify the certificate/ ],
		[ 's3', { endpoint => $closed }, qr/08006.*could not get a reply/s ]);
	for my $i (keys @cases)
	{
		my ($kind, $options, $pattern) = $cases[$i]->@*;
		my $error = eval {
			$stores{$kind}->below("mistake$i", %$options)->flow($source, $target)
			  ->call_error('add_table', source_table => 'public.t');
		} // $@;
		like($error, $pattern, "$kind: $pattern");
		unlike($error, qr/wrong-secret|d3Jvbmcta2V5|wrongsig/, 'and no secret is shown');
	}
};

subtest 'an empty page of a listing is not its end' => sub {
	my $source = numbers('pages', 1);
	my %elements = (s3 => [qw(ListBucketResult NextContinuationToken)], az => [qw(EnumerationResults NextMarker)]);
	for my $kind (sort keys %stores)
	{
		my ($relay, $listing, $marker) = ($relays{$kind}, $elements{$kind}->@*);
		my $flow = relayed($kind, "pages_$kind")->flow($source, $target);
		my $page = "<$listing><$marker>a&amp;b/=</$marker></$listing>";
		$relay->requests;
		$relay->order(fault => { method => 'GET', times => 1, status => 200, body => $page });
		unlike($flow->call_error('add_table', source_table => 'public.t'),
			qr/status 403/, "$kind accepts the signature");
		like(($relay->requests)[1], qr/(?:token|marker)=a%26b%2F%3D&/, 'of the request for the next page');
	}
};

done_testing();
