# Random changes, DDL and pauses: a target that retains rows loses none, and has none twice.
#
# Each seed is a round of its own.  REPLICATION_SEED names the first, and REPLICATION_SOAK asks for
# further rounds until that many seconds have passed under each capture.
use v5.36;
use Replication::Test;
use Replication::Test::Random::Archive;
use Replication::Test::Random::Dice qw(seed_dice);
use Test::More;

my $BACKLOGS = 4;
my $ROUNDS = $ENV{REPLICATION_SEED} ? 1 : 3;

sub play_round ($capture, $seed)
{
	say "-- seed $seed under $capture";
	seed_dice($seed);
	my $flow = new_flow("seed_$seed", capture => $capture);
	my $fault = eval { Replication::Test::Random::Archive->new($flow)->play($BACKLOGS); 1 } ? '' : $@;
	$flow->is($fault, '', "agrees with the model through $BACKLOGS backlogs");
	return $flow->finish;
}

start_servers();
for my $capture (captures())
{
	my $seed = $ENV{REPLICATION_SEED} || 1;
	my $deadline = time + ($ENV{REPLICATION_SOAK} || 0);
	play_round($capture, $seed++) for 1 .. $ROUNDS;
	play_round($capture, $seed++) while time < $deadline;
}
done_testing();
