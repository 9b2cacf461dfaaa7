# RSS and Atom as they are found in the wild.
use v5.36;
use Encode qw(decode encode);
use Replication::Test;
use Replication::Test::Web;
use Test::More;

my $server = Replication::Test::Server->launch('target', "shared_preload_libraries = 'replication'\ntimezone = 'UTC'");
my $db = $server->new_database('feeds');
my $web = Replication::Test::Web->new;
my $setup =
	'CREATE EXTENSION replication CASCADE;'
  . $web->server_sql('news', url => '/news/feed.xml', protocol => 'feed')
  . 'IMPORT FOREIGN SCHEMA feed FROM SERVER news INTO public';
$db->sql($setup);

sub publish ($reply) { return $web->script('/news/feed.xml', $reply) }
sub rss (@items) { return '<rss version="2.0"><channel>' . join('', map { "<item>$_</item>" } @items) . '</channel></rss>' }

sub test_formats ()
{
	publish(<<~'XML');

		<?xml version="1.0"?>
		<!DOCTYPE rss PUBLIC "-//Netscape Communications//DTD RSS 0.91//EN" "rss-0.91.dtd" [<!ENTITY nbsp "&#160;">]>
		<rss xmlns:c="http://purl.org/rss/1.0/modules/content/" xmlns:m="http://search.yahoo.com/mrss/"
		     xmlns:atom="http://www.w3.org/2005/Atom"><channel><title>Channel</title>
		<item><m:title>Not this</m:title><title>
		    Caf&eacute; &amp; caf&eacute; &#8211; open
		  </title><atom:link rel="self" href="/self"/><guid>https://example.com/1</guid><dc:creator>Ada</dc:creator>
		  <pubdate>Tue, 05 Mar 2024 10:00:00 +0530</pubdate><description>&lt;p&gt;Short&lt;/p&gt;</description>
		  <c:encoded><![CDATA[<p>Long & ]]]]><![CDATA[></p>]]></c:encoded><category>a, b</category><category>"c"</category>
		  <enclosure url="https://example.com/1.mp3?a&amp;b"/><m:group><m:thumbnail url="th&uuml;mb.jpg"/></m:group></item>
		<item><guid isPermaLink="false">http-2</guid><title/><description>Not <b>escaped</b></description></item>
		</channel></rss>
		XML
	is($db->sql('TABLE items'), <<~'ROWS' =~ s/\n\z//r, 'RSS 2.0 with CDATA, namespaces and HTML entities');
		https://example.com/1|Café & café – open|https://example.com/1|Ada|2024-03-05 04:30:00+00|05:30:00|||<p>Short</p>|<p>Long & ]]></p>|{"a, b","\"c\""}|https://example.com/1.mp3?a&b
		http-2||||||||Not <b>escaped</b>||{}|
		ROWS
	$db->sql(q{CREATE FOREIGN TABLE own (image text OPTIONS (property 'media:group/media:thumbnail/@url'), published text) SERVER news});
	is($db->sql('TABLE own'), "thümb.jpg|Tue, 05 Mar 2024 10:00:00 +0530\n|", 'any element or attribute can be a column');

	publish(<<~'XML');
		<a:feed xmlns:a="http://www.w3.org/2005/Atom" xml:base="https://example.com/blog/"><a:author><a:name>Bo</a:name></a:author>
		<a:entry><a:id>urn:1</a:id><a:title type="html">A &amp;amp; B</a:title><a:link rel="edit" href="edit"/><a:link href="one"/>
		  <a:link rel="enclosure" href="../one.pdf"/><a:published>2024-03-05T10:00:00.5-08:00</a:published>
		  <a:updated>2024-03-06T00:00:00Z</a:updated><a:category term="t" label="T"/>
		  <a:content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml"><p>Grüße &lt;3</p></div></a:content></a:entry></a:feed>
		XML
	is( $db->sql('TABLE items'),
		'urn:1|A &amp; B|https://example.com/blog/one|Bo|2024-03-05 18:00:00.5+00|-08:00:00|2024-03-06 00:00:00+00|00:00:00||'
		  . '<p>Grüße &lt;3</p>|{t}|https://example.com/one.pdf',
		'Atom with a prefix, xml:base and XHTML');

	publish(<<~'XML');
		<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="http://purl.org/rss/1.0/"
		  xmlns:d="http://purl.org/dc/elements/1.1/"><channel rdf:about="c"><items/></channel>
		<item rdf:about="about"><title>Old</title><link>old</link><d:date>2002-10-02</d:date><d:subject>s</d:subject></item></rdf:RDF>
		XML
	return is(
		$db->sql('SELECT id, title, link, published, published_offset, categories FROM items'),
		'about|Old|' . $web->url('/news/old') . '|2002-10-02 00:00:00+00||{s}', 'RSS 1.0');
}

sub test_dates ()
{
	my %dates = (
		'Tue, 05 Mar 2024 10:00:00 GMT' => '10:00:00|00:00:00',
		'Tuesday, 5 March 24 10:00 EST' => '15:00:00|-05:00:00',
		'Mon,  5 mar 2024 10:00:00 -0000' => '10:00:00|00:00:00',
		'Di, 05 Mar 2024 10:00:00 +0100 (CET)' => '09:00:00|01:00:00',
		'05-Mar-2024 10:00:00 GMT+2' => '08:00:00|02:00:00',
		'Tue Mar 5 10:00:00 PST 2024' => '18:00:00|-08:00:00',
		'March 5th, 2024 at 12:30 AM' => '00:30:00|',
		'Mar. 5, 2024 1:05pm -3:30' => '16:35:00|-03:30:00',
		'2024-03-05T10:00:00.123456+05:45' => '04:15:00.123456|05:45:00',
		'2024-03-05t10:00z' => '10:00:00|00:00:00',
		'2024/03/05 10:00:00' => '10:00:00|');
	my @spellings = sort keys %dates;
	publish(rss(map { "<pubDate>$_</pubDate>" } @spellings));
	my @rows = split /\n/, $db->sql(<<~'SQL');
		SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'ISO, DMY'; SET timezone_abbreviations = 'Australia';
		SELECT published AT TIME ZONE 'UTC', published_offset FROM items
		SQL
	is(shift @rows, "2024-03-05 $dates{$_}", $_) for @spellings;
	for my $date ('03/05/2024', '5 Mar 2024 10:00 IST', '31 Feb 2024', '5 Mär 2024', 'yesterday', '1709632800')
	{
		publish(rss("<pubDate>$date</pubDate>"));
		like($db->error('TABLE items'), qr/2200[78].*column "published" of foreign table "items"/s, "not guessed: $date");
	}
	return;
}

sub test_ids ()
{
	my @items = (
		'<title>linked</title><link>https://example.com/a</link>',
		'<title>bare</title>',
		'<title>other bare</title>',
		'<title>twin</title><guid>same</guid>',
		'<title>other twin</title><guid>same</guid>');
	my $query = 'SELECT title, id FROM items ORDER BY 1';
	publish(rss(@items, $items[0], $items[3]));
	is($db->sql('SELECT count(*), count(DISTINCT id) FROM items'), '5|5', 'items get distinct ids, and repeats count once');
	my $ids = $db->sql($query);
	like($ids, qr{^linked\|https://example.com/a$}m, 'without a guid, the link is the id');
	publish(rss(reverse @items));
	return is($db->sql($query), $ids, 'ids do not depend on the order');
}

sub test_encodings ()
{
	my $feed = decode('UTF-8', rss('<title>Größe €</title>'));
	my $declared = sub ($name) { return encode($name, qq{<?xml version="1.0" encoding="$name"?>$feed}) };
	my $labelled = sub ($name, $body) { return { body => $body, headers => { 'Content-Type' => "text/xml; charset=$name" } } };
	my %replies = (
		'UTF-8 with a byte order mark' => $labelled->('iso-8859-1', "\xEF\xBB\xBF" . encode('UTF-8', $feed)),
		'UTF-16' => $declared->('UTF-16'),
		'a declared encoding' => $labelled->('utf-8', $declared->('windows-1252')),
		'an encoding in the header only' => $labelled->('"ISO-8859-15"', encode('ISO-8859-15', $feed)));
	for my $name (sort keys %replies)
	{
		publish($replies{$name});
		is($db->sql('SELECT title FROM items'), 'Größe €', $name);
	}
	my $latin = $server->new_database('latin', q{ENCODING 'LATIN9' TEMPLATE template0});
	is($latin->sql("$setup; SELECT title, octet_length(title) FROM items"), 'Größe €|7', 'a database that is not UTF-8');
	return;
}

sub test_faults ()
{
	my %cases = (
		'a feed that is cut short' => [ substr(rss('<title>a</title>', '<title>b</title>'), 0, -20), qr/cannot be read as XML/ ],
		'bytes of another encoding' => [ rss("<title>\xF6l</title>"), qr/not proper UTF-8|Invalid bytes in character encoding/ ],
		'a bare ampersand' => [ rss('<title>a & b</title>'), qr/cannot be read as XML.*line 1/ ],
		'endless nesting' => [ rss('<a>' x 100_000), qr/cannot be read as XML/ ],
		'an empty reply' => [ '', qr/cannot be read as XML/ ],
		'a web page' => [ '<html><body/></html>', qr/neither RSS nor Atom/ ]);
	for my $name (sort keys %cases)
	{
		publish($cases{$name}[0]);
		like($db->error('TABLE items'), $cases{$name}[1], "$name is an error, not an empty table");
	}
	return;
}

# Each reply is small, and would take a thousand times its size.
sub test_multiplying ()
{
	my $long = 'http://example.com/' . 'x' x 40_000 . '/';
	publish(qq{<!DOCTYPE rss [<!ATTLIST item xmlns:a CDATA "$long">]>} . rss(('') x 1000));
	like($db->error('SELECT count(*) FROM items'), qr/attribute "xmlns:a" is given a default/, 'defaults are refused');
	publish('<!DOCTYPE rss [<!ATTLIST item kind (a|b) #IMPLIED>]>' . rss('<guid>1</guid>'));
	is($db->sql('SELECT id FROM items'), 1, 'a declaration without one does no harm');
	publish(qq{<feed xml:base="$long">} . '<entry><link href="a"/></entry>' x 1000 . '</feed>');
	return like($db->error('SELECT count(*) FROM items'), qr/ids of its items take more/, 'ids have a limit');
}

test_formats();
test_dates();
test_ids();
test_encodings();
test_faults();
test_multiplying();
done_testing();
