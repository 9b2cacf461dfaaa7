# A place that replication_files writes to, and that pyarrow reads back.
#
#     my $store = Replication::Test::Lake->on_disk;     # or minio, or azurite
#     my $lake = $store->below('sales', format => 'csv');
#     my $flow = $lake->flow($source, $target)->add_schema('public')->start;
#     $lake->replays($flow, 'the load', 'orders');
package Replication::Test::Lake;

use v5.36;
use Carp;
use Digest::SHA qw(hmac_sha256_base64);
use HTTP::Tiny;
use IPC::Open2 qw(open2);
use IPC::Run ();
use JSON::PP;
use MIME::Base64 qw(decode_base64 encode_base64);
use PostgreSQL::Test::Cluster ();
use PostgreSQL::Test::Utils ();
use Replication::Test::Flow;
use Replication::Test::Replay qw(replay_differences);
use Replication::Test::Util qw(literal wait_until);

my $BUCKET = 'lake';
my $JSON = JSON::PP->new;
my @processes;

# The line for postgresql.conf.
sub duckdb_setting ($class)
{
	return 'replication.duckdb_library = ' . literal(_program('DUCKDB')) . "\n";
}

sub _program ($name)
{
	return $ENV{"REPLICATION_$name"} // croak "set REPLICATION_$name, or let scripts/test install it";
}

sub on_disk ($class)
{
	my $folder = PostgreSQL::Test::Utils::tempdir();
	return bless { reader => { kind => 'file', root => $folder }, options => { url => "file://$folder" } }, $class;
}

sub minio ($class)
{
	my ($user, $secret) = ('lake-user', 'secret/of+the=lake');
	my $address = '127.0.0.1:' . PostgreSQL::Test::Cluster::get_free_port();
	local @ENV{qw(MINIO_UPDATE MINIO_BROWSER MINIO_CALLHOME_ENABLE MINIO_ROOT_USER MINIO_ROOT_PASSWORD)} =
	  (('off') x 3, $user, $secret);
	return $class->_serve(
		[
			_program('MINIO'), qw(server --quiet --address),
			$address, '--certs-dir',
			PostgreSQL::Test::Utils::tempdir(), PostgreSQL::Test::Utils::tempdir() ],
		reader => { kind => 's3', address => $address, user => $user, secret => $secret },
		options => { url => "s3://$BUCKET", endpoint => "http://$address" },
		mapping => { access_key_id => $user, secret_access_key => $secret });
}

sub azurite ($class)
{
	my ($user, $secret) = ('lakeaccount', encode_base64('the key of the lake, which is secret', ''));
	my $port = PostgreSQL::Test::Cluster::get_free_port();
	local $ENV{AZURITE_ACCOUNTS} = "$user:$secret";
	my @switches = qw(--disableTelemetry --inMemoryPersistence --skipApiVersionCheck --silent);
	return $class->_serve(
		[ _program('AZURITE'), @switches, qw(--blobHost 127.0.0.1 --blobPort), $port ],
		reader => { kind => 'az', address => "127.0.0.1:$port", user => $user, secret => $secret },
		options => { url => "az://$BUCKET", endpoint => "http://127.0.0.1:$port/$user", account_name => $user },
		mapping => { account_key => $secret });
}

sub _serve ($class, $command, %fields)
{
	my $self = bless \%fields, $class;
	my $client = HTTP::Tiny->new(proxy => undef, http_proxy => undef, https_proxy => undef);
	push @processes, IPC::Run::start($command, '<', '/dev/null', '>&', PostgreSQL::Test::Utils::tempdir() . '/log');
	wait_until("$command->[0] to listen", sub { $client->get('http://' . $self->address . '/')->{status} < 500 });
	$self->{reader}{root} = $BUCKET;
	$self->files(create => 1);
	return $self;
}

END
{
	local $? = $?;
	$_->kill_kill(grace => 1) for @processes;
}

sub address ($self) { return $self->{reader}{address} }
sub folder ($self) { return $self->{reader}{root} }
sub option ($self, $name) { return $self->{options}{$name} }
sub mapping ($self) { return $self->{mapping} }

# A shared access signature for Azurite's account.
sub sas_token ($self)
{
	my @fields = (sp => 'rwdlc', ss => 'b', srt => 'co', se => '2099-01-01T00:00:00Z', sv => '2019-12-12');
	my %field = @fields;
	my $signed = join "\n", $self->{reader}{user}, @field{qw(sp ss srt)}, '', $field{se}, '', '', $field{sv}, '';
	my $signature = hmac_sha256_base64($signed, decode_base64($self->{reader}{secret})) . '=';
	return HTTP::Tiny->new->www_form_urlencode([ @fields, sig => $signature ]);
}

# A prefix of the store, with more options for its foreign server.  Three options are special:
# "mapping" replaces the credentials, "scheme" that of the url, and "prefix" is the name unless given.
sub below ($self, $name, %options)
{
	my %own = map { $_ => delete $options{$_} } grep { exists $options{$_} } qw(mapping scheme prefix);
	my $prefix = $own{prefix} // $name;
	my $url = $self->option('url') . "/$prefix";
	$url =~ s/^\w+/$own{scheme}/ if $own{scheme};
	return bless {
		%$self, %own,
		name => $name,
		reader => { $self->{reader}->%*, root => $self->folder . "/$prefix" },
		options => { $self->{options}->%*, url => $url, %options } },
	  ref $self;
}

sub _options_sql ($options)
{
	return 'OPTIONS (' . join(', ', map { "$_ " . literal($options->{$_}) } sort keys %$options) . ')';
}

sub server_name ($self) { return "$self->{name}_lake" }

sub server_sql ($self)
{
	my $name = $self->server_name;
	my $sql = "CREATE SERVER $name FOREIGN DATA WRAPPER replication_files " . _options_sql($self->{options}) . ';';
	return $sql unless $self->mapping;
	return "$sql CREATE USER MAPPING FOR CURRENT_USER SERVER $name " . _options_sql($self->mapping) . ';';
}

# A flow from the database $source to here, which is defined in $target.
sub flow ($self, $source, $target, %options)
{
	my $flow = Replication::Test::Flow->new($self->{name}, %options, source => $source, target => $target);
	$target->sql($self->server_sql . 'SELECT ' . $flow->call_text('alter_flow', target => $self->server_name));
	return $flow;
}

# One reader serves the whole test, and ends when its input does.
sub _ask_reader ($request)
{
	state($answers, $requests);
	if (!$requests)
	{
		# Amazon's library would otherwise ask the network which machine this is.
		local @ENV{qw(AWS_EC2_METADATA_DISABLED PYTHONUTF8)} = qw(true 1);
		open2($answers, $requests, _program('PYARROW'), 'test/files/read.py');
	}
	print {$requests} $JSON->encode($request), "\n";
	my @lines;
	while (defined(my $line = readline $answers))
	{
		chomp $line;
		return @lines if $line eq 'E';
		croak "could not read $request->{url}: $line" if $line =~ s/^E\t//;
		push @lines, $line;
	}
	croak 'the reader has ended';
}

# A list of hashes with each file's path, its records as JSON texts, and facts about Parquet.
sub files ($self, %settings)
{
	my @files;
	for my $line (_ask_reader({ $self->{options}->%*, $self->{reader}->%*, %settings }))
	{
		my ($kind, $text, $facts) = split /\t/, $line;
		if ($kind eq 'F') { push @files, { $JSON->decode($facts)->%*, path => $text, records => [] } }
		else { push $files[-1]{records}->@*, $text }
	}
	return @files;
}

# Syncs, then asserts that the files give these tables of the schema "public", and that nothing else lies there.
sub replays ($self, $flow, $name, @tables)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$flow->sync;
	return $flow->is($self->differences($flow->source, @tables), '', $name);
}

sub differences ($self, $source, @tables)
{
	my %records = map { $_ => [] } @tables;
	my %unmarked = map { $_ => 1 } @tables;
	my $faults = '';
	for my $file ($self->files)
	{
		my ($table, $rest) = $file->{path} =~ m{^public/([^/]+)/(.*)};
		my $operations = join '', map { /"__operation_type": ?"(\w)"/ } $file->{records}->@*;
		if ($rest eq 'initial/_SUCCESS') { delete $unmarked{$table} }
		elsif (!_is_in_place($rest, $operations)) { $faults .= "$file->{path} is out of place\n" }
		push $records{$table}->@*, $file->{records}->@* if $records{$table};
	}
	return
		$faults
	  . join('', map { "$_ has no _SUCCESS\n" } sort keys %unmarked)
	  . replay_differences($source, \%records);
}

sub _is_in_place ($path, $operations)
{
	return $operations =~ /\AL+\z/ if $path =~ m{^initial/part-[^/]+$};
	return $operations =~ /\A[IUDT]+\z/ && $path =~ m{^delta/(?:[^/]+/)*part-[^/]+$};
}

1;
