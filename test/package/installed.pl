# The files that scripts/package wrote are complete, and the README's first use runs from them.
# Arguments: their folder, and a private PostgreSQL installation to unpack the Debian package into.
use v5.36;
use JSON::PP qw(decode_json);
use PostgreSQL::Test::Utils qw(run_command slurp_file system_or_bail);
use Replication::Test;
use Replication::Test::Page qw(run_page);
use Test::More;

my ($folder, $root) = @ARGV;
my ($archive, $package) = map { glob "$folder/*.$_" } qw(zip deb);

sub output (@command) { return (run_command(\@command))[0] }

# The package is built from the archive, which shows that nothing is missing there.
my $meta = decode_json(output('unzip', '-p', $archive, '*/META.json'));
my ($version) = slurp_file('replication.control') =~ /default_version = '(.*)'/;
like($meta->{version}, qr/\A\Q$version\E\.\d+\z/, "the archive has the extension's version");
unlike(output('unzip', '-Z1', $archive), qr/\.s?o$/m, 'and nothing that was compiled');

is(output('dpkg-deb', '--field', $package, 'Depends') =~ s/ \(.*?\)|-\d+\b//gr,
	'postgresql, libc6, libpq5', 'the package depends on the server and libpq alone');
like(output('dpkg-deb', '--field', $package, 'Recommends'), qr/libcurl.*libmariadb/, "and recommends the connectors' libraries");

system_or_bail('dpkg-deb', '--extract', $package, $root);
my $modules = output('pg_config', '--pkglibdir');
is(
	join(' ', sort map { /replication_(\w+)\.so/ } glob "$modules/*"),
	join(' ', sort map { m{(\w+)/module\.mk} } split /\n/, output(qw(find src -name module.mk))),
	'it has every connector');

my ($source_server, $target_server) = start_servers();
my ($source, $target) = map { $_->new_database('erp') } $source_server, $target_server;
$source->sql(<<~'SQL');
	CREATE ROLE erp_owner LOGIN SUPERUSER;
	CREATE TABLE customers (id int PRIMARY KEY);
	CREATE TABLE orders (id int PRIMARY KEY, customer_id int, amount numeric, status text);
	INSERT INTO customers SELECT generate_series(1, 1000);
	INSERT INTO orders SELECT n, 1, n, CASE n % 10 WHEN 0 THEN 'draft' ELSE 'paid' END FROM generate_series(1, 10000) n;
	SQL
run_page(
	'README.md',
	databases => { target => $target },
	replace => { q{host 'erp1', dbname 'erp'} => sprintf q{host '127.0.0.1', port '%d', dbname '%s'}, $source_server->port, $source->name });

my $use_connector = q{CREATE SERVER web FOREIGN DATA WRAPPER replication_http OPTIONS (url 'http://127.0.0.1/')};
my $advice = qr/0A000.*^HINT:  Install libcurl/ms;
system_or_bail('sed', '-i', 's/libcurl\.so/libgone.so/', "$modules/replication_http.so");
like($target->error($use_connector), $advice, 'a connector whose library is absent says what to install');
unlink "$modules/replication_http.so";
like($target->error($use_connector), $advice, 'so does one that was not built');
done_testing();
