# Writes XLSX files.
package Replication::Test::Workbook;

use v5.36;
use Carp;
use Exporter 'import';
use IO::Compress::Zip ();

our @EXPORT_OK = qw(workbook workbook_from_1904);

my $SCHEMAS = 'http://schemas.openxmlformats.org';
my $MAIN = qq{xmlns="$SCHEMAS/spreadsheetml/2006/main"};
my $RELATIONSHIPS = "$SCHEMAS/officeDocument/2006/relationships";
my $TYPE = 'application/vnd.openxmlformats-officedocument.spreadsheetml';

# A reference to a number is a date, in days since 1899-12-30.
sub _cell ($place, $value)
{
	return qq{<c r="$place" s="1"><v>$$value</v></c>} if ref $value;
	return qq{<c r="$place"><v>$value</v></c>} if $value =~ /\A-?\d+(?:\.\d+)?\z/;
	return qq{<c r="$place" t="inlineStr"><is><t>$value</t></is></c>};
}

sub _row ($number, @values)
{
	return qq{<row r="$number">} . join('', map { _cell(('A' .. 'Z')[$_] . $number, $values[$_]) } keys @values) . '</row>';
}

sub _relationship ($kind, $target)
{
	return qq{<Relationships xmlns="$SCHEMAS/package/2006/relationships">}
	  . qq{<Relationship Id="rId1" Type="$RELATIONSHIPS/$kind" Target="$target"/></Relationships>};
}

sub _parts ($from_1904, $sheet, @rows)
{
	return (
		'[Content_Types].xml' => qq{<Types xmlns="$SCHEMAS/package/2006/content-types">}
		  . qq{<Override PartName="/xl/workbook.xml" ContentType="$TYPE.sheet.main+xml"/>}
		  . qq{<Override PartName="/xl/worksheets/sheet1.xml" ContentType="$TYPE.worksheet+xml"/></Types>},
		'_rels/.rels' => _relationship(officeDocument => 'xl/workbook.xml'),
		'xl/_rels/workbook.xml.rels' => _relationship(worksheet => 'worksheets/sheet1.xml'),
		'xl/workbook.xml' => qq{<workbook $MAIN xmlns:r="$RELATIONSHIPS">}
		  . qq{<workbookPr date1904="$from_1904"/><sheets><sheet name="$sheet" sheetId="1" r:id="rId1"/></sheets></workbook>},
		'xl/styles.xml' => qq{<styleSheet $MAIN><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>},
		'xl/worksheets/sheet1.xml' => "<worksheet $MAIN><sheetData>"
		  . join('', map { _row($_ + 1, $rows[$_]->@*) } keys @rows)
		  . '</sheetData></worksheet>');
}

sub _zip (%parts)
{
	my ($zip, $bytes);
	for my $name (sort keys %parts)
	{
		$zip ? $zip->newStream(Name => $name) : ($zip = IO::Compress::Zip->new(\$bytes, Name => $name, Stream => 0));
		$zip->print($parts{$name});
	}
	$zip->close or croak 'could not write a workbook';
	return $bytes;
}

# The bytes of a workbook with one sheet.  Each row is an array.
sub workbook ($sheet, @rows) { return _zip(_parts('false', $sheet, @rows)) }

# The same, but its dates count from 1904-01-01.
sub workbook_from_1904 ($sheet, @rows) { return _zip(_parts(1, $sheet, @rows)) }

1;
