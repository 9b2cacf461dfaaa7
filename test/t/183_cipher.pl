# The cipher of temporary files is ChaCha20, going by RFC 8439's example and by OpenSSL.
use v5.36;
use IPC::Run ();
use Test::More;

my $KEY = unpack 'H*', pack 'C*', 0 .. 31;
my $STREAM = '0x4a000000';

sub piped ($input, @command)
{
	IPC::Run::run(\@command, \$input, \my $output) or BAIL_OUT("failed: @command");
	return unpack 'H*', $output;
}

my $text = q{Ladies and Gentlemen of the class of '99: If I could offer you only one tip for the future, sunscreen would be it.};
is( piped($text, 'chacha20', $STREAM, 64, 4096),
	'6e2e359a2568f98041ba0728dd0d6981e97e7aec1d4360c20a27afccfd9fae0bf91b65c5524733ab8f593dabcd62b357'
	  . '1639d624e65152ab8f530c359f0861d807ca0dbf500d6a6156a38e088a22b65e52bc514d16ccf806818ce91ab7793736'
	  . '5af90bbf74a35be6b40b8eedf2785e42874d',
	'the example of section 2.4.2');

# OpenSSL's IV is the counter and then the nonce.  The second counter is past 32 bits.
for my $block (0, 1 << 32 | 3)
{
	my $iv = unpack 'H*', pack 'Q<Q<', $block, 7 << 32 | 9;
	my $expected = piped($text x 50, qw(openssl enc -chacha20 -K), $KEY, '-iv', $iv);
	is(piped($text x 50, 'chacha20', 7 << 32 | 9, $block * 64, $_), $expected, "from block $block in pieces of $_")
	  for 1, 100, 4096;
}
done_testing();
