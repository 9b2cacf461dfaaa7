# Prints results as a Markdown table and as an SVG chart.
#
# A result has a title, a unit, the figures "ours", "theirs" and "floor", the peer, and a goal.
package Bench::Report;

use v5.36;
use Exporter 'import';
use List::Util qw(max uniq);

our @EXPORT_OK = qw(chart table);

my ($WIDTH, $LABEL_WIDTH, $BAR_WIDTH, $LINE) = (760, 170, 440, 20);

sub figure ($value, $unit)
{
	return '' unless defined $value;
	return sprintf '%.*f %s', $value < 10 ? 2 : $value < 100 ? 1 : 0, $value, $unit;
}

sub ratio ($result)
{
	return $result->{ours} && $result->{theirs} ? $result->{theirs} / $result->{ours} : undef;
}

sub table_row ($result)
{
	my $ratio = ratio($result);
	my @cells = (
		$result->{title},
		figure($result->@{qw(ours unit)}),
		$result->{peer},
		figure($result->@{qw(theirs unit)}),
		defined $ratio ? sprintf('%.2fx', $ratio) : '',
		sprintf('%gx%s',
			sprintf('%.2g', $result->{goal}),
			!defined $ratio ? '' : $ratio >= $result->{goal} ? ', met' : ', missed'),
		figure($result->@{qw(floor unit)}));
	return '| ' . join(' | ', @cells) . " |\n";
}

sub table (@results)
{
	return join '', "| Work | replication | Compared with | Its figure | Ratio | Goal | Floor |\n",
	  "| --- | ---: | --- | ---: | ---: | --- | ---: |\n", map { table_row($_) } @results;
}

# A title and its bars: label, value, unit and colour.
sub chart_section ($title, @results)
{
	my @own = grep { $_->{title} eq $title } @results;
	my @bars = (
		[ 'replication', $own[0]->@{qw(ours unit)}, '#336791' ],
		map { [ $_->@{qw(peer theirs unit)}, '#aab4be' ] } @own);
	return [ $title, grep { defined $_->[1] } @bars ];
}

sub draw_bar ($y, $longest, $label, $value, $unit, $colour)
{
	my $width = $BAR_WIDTH * $value / $longest;
	return
	  sprintf
	  qq{<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/>}
	  . qq{<text x="%.1f" y="%d">%s</text>\n},
	  $LABEL_WIDTH - 8, $y, $label, $LABEL_WIDTH, $y - 12, $width, $colour, $LABEL_WIDTH + $width + 6, $y,
	  figure($value, $unit);
}

# Each work has its own scale.
sub chart (@results)
{
	my ($y, $body) = (0, '');
	for my $section (map { chart_section($_, @results) } uniq map { $_->{title} } @results)
	{
		my ($title, @bars) = @$section;
		my $longest = max map { $_->[1] } @bars;
		$body .= sprintf qq{<text x="12" y="%d" font-weight="bold">%s</text>\n}, $y += 1.5 * $LINE, $title;
		$body .= draw_bar($y += $LINE, $longest, @$_) for @bars;
	}
	my $height = $y + 2 * $LINE;
	return <<~"SVG";
		<svg xmlns="http://www.w3.org/2000/svg" width="$WIDTH" height="$height" font-family="sans-serif" font-size="13" fill="#222">
		<rect width="100%" height="100%" fill="white"/>
		$body<text x="@{[ $WIDTH - 12 ]}" y="@{[ $height - 12 ]}" text-anchor="end" fill="#666">Shorter is better</text>
		</svg>
		SVG
}

1;
