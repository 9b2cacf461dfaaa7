-- extract_entities() on text as it is typed.  All of it is made up, and the entities are model-labelled.
BEGIN;
SET search_path = public, replication;
SELECT no_plan();

CREATE FUNCTION found(content text, date_order text DEFAULT NULL, decimal_mark text DEFAULT NULL)
RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(string_agg(concat_ws(' ', kind, coalesce(normalized, '?'), currency), '; ' ORDER BY start), '')
    FROM extract_entities(content, date_order, decimal_mark) $$;

SELECT is(found(content), expected, quote_literal(content)) FROM (VALUES
    ('Write to <Jane.Doe+x@Mail.Example.co.uk>.', 'email jane.doe+x@mail.example.co.uk'),
    ('mailto:o''doe@example.com,jürgen@müster.example', 'email o''doe@example.com; email jürgen@müster.example'),
    ('邮箱是a1@example.com谢谢', 'email a1@example.com'),
    ('a@example.com- http://a.example,http://b.example', 'email a@example.com; url http://a.example; url http://b.example'),
    ('@handle, a@b, 3@4.50', ''),
    ('(see HTTPS://Example.com/A_(b)?c=1&d=a@example.com).', 'url https://example.com/A_(b)?c=1&d=a@example.com'),
    ('www.example.org, ftp://u:P@example.net/x', 'url www.example.org; url ftp://u:P@example.net/x'),
    ('详见https://example.com/a。谢谢', 'url https://example.com/a'),
    ('IBAN DE89 3704 0044 0532 0130 00 BIC', 'iban DE89370400440532013000'),
    ('gb82west12345698765432/FR14 2004 1010 0505 0001 3M02 606', 'iban GB82WEST12345698765432; iban FR1420041010050500013M02606'),
    ('DE88 3704 0044 0532 0130 00', ''),

    ('2024-03-05T10:00:00Z, 2024/3/6 and 2024. 3. 7.', 'date 2024-03-05; date 2024-03-06; date 2024-03-07'),
    ('13/02/2024, 02/13/2024, 01/02/2024, 5/5/24', 'date 2024-02-13; date 2024-02-13; date ?; date 2024-05-05'),
    ('vom 01.02.2024-05.02.2024, 1. 3. 99', 'date 2024-02-01; date 2024-02-05'),
    ('March 5th, 2024; 5th of Mar. 2024; 05-MAR-24; 05MAR2024; 2024-Mar-05', rtrim(repeat('date 2024-03-05; ', 5), '; ')),
    ('5. März 2024, 1er août 2024, 5 de diciembre de 2024', 'date 2024-03-05; date 2024-08-01; date 2024-12-05'),
    ('5 марта 2024 г., 5 października 2024, 05.03.2024г.', 'date 2024-03-05; date 2024-10-05; date 2024-03-05'),
    ('于2024年3月5日, ２０２４年３月６日, 2024년 3월 7일, ٢٠٢٤/٠٣/٠٨', 'date 2024-03-05; date 2024-03-06; date 2024-03-07; date 2024-03-08'),
    ('2024-03-05/2024-03-09, 5–7 March 2024', 'date 2024-03-05; date 2024-03-09; date 2024-03-07'),
    ('2024. március 5., 5 Μαρτίου 2024, 25 / 03 / 2024, 1 Jan 24', 'date 2024-03-05; date 2024-03-05; date 2024-03-25; date 2024-01-01'),
    ('29.02.2023, 2024-13-01, version 1.2.10, 10.10.10.10, 5 may 10 people', ''),

    ('$1,234.56 or 1.234,56 € or CHF 1''234.50', 'amount 1234.56 $; amount 1234.56 EUR; amount 1234.50 CHF'),
    (U&'1\202F234,56\00A0€, 12,- EUR, 99 zł, 20 kr.', 'amount 1234.56 EUR; amount 12 EUR; amount 99 PLN; amount 20 kr'),
    ('₹1,23,456.78, Rs. 500/-, R$ 1.500, £5', 'amount 123456.78 INR; amount 500 Rs; amount 1500 BRL; amount 5 GBP'),
    ('-$5, $-6, −7 €, $10-$20', 'amount -5 $; amount -6 $; amount -7 EUR; amount 10 $; amount 20 $'),
    ('$1.5 million, 2,5 Mio. €, €3k, ₹2 lakh, 3万円', 'amount 1500000 $; amount 2500000 EUR; amount 3000 EUR; amount 200000 INR; amount 30000 JPY'),
    ('$1,234; 1.234 €; €1,234; KWD 1.234; $1,23,4', 'amount 1234 $; amount 1234 EUR; amount ? EUR; amount ? KWD; amount ? $'),
    ('3 $20 bills, USD100, $7 CAD', 'amount 20 $; amount 100 USD; amount 7 CAD'),
    ('12€50, Fr. 20.50, $.99', 'amount 12.50 EUR; amount 20.50 CHF; amount 0.99 $'),
    ('1万5000円', 'amount ? JPY'),
    ('try 5 times in Europe 2 days', ''),

    ('+1 (202) 555-0143, (202) 555-0144, 202.555.0145', 'phone +12025550143; phone 2025550144; phone 2025550145'),
    ('+44 (0)20 7946 0958 or 020 7946 0959', 'phone +442079460958; phone 02079460959'),
    ('Tel.: 030/23125 000, Fax 0049 30 23125-001', 'phone 03023125000; phone +493023125001'),
    ('01 99 00 12 34 ou 01.99.00.12.35', 'phone 0199001234; phone 0199001235'),
    ('(+34) 600 000 000; 8 (495) 000-00-00; (11) 90000-0000', 'phone +34600000000; phone 84950000000; phone 11900000000'),
    ('電話：０３－００００－００００', 'phone 0300000000'),
    ('+1 202 555 0143 10 times; call 555-0143', 'phone +12025550143; phone 5550143'),
    ('020 7946 0959 12:30, 202-555-0143x12', 'phone 02079460959; phone 2025550143'),
    (E'020 7946 0958\n020 7946 0959', 'phone 02079460958; phone 02079460959'),
    ('card 4111 1111 1111 1111, order 0123456789, 02134-1234, 192.168.100.200, 1234567, 0.123456789', ''),
    ('', ''), (NULL, '')) cases (content, expected);

SELECT is(found('01/02/2024 €1,234', 'DMY', ','), 'date 2024-02-01; amount 1.234 EUR', 'the caller settles what is ambiguous');
SELECT is(found('01/02/2024 €1,234', 'MDY', '.'), 'date 2024-01-02; amount 1234 EUR', 'either way');
SELECT results_eq($$SELECT value, start FROM extract_entities('Größe: 12,50 €.')$$, $$VALUES ('12,50 €', 8)$$,
    'the value is as written, and its start counts characters');
SELECT throws_ok($$SELECT extract_entities('', 'YDM')$$, '22023', NULL, 'an unknown order is refused');

-- Quadratic work on any of these would take minutes.
SET statement_timeout = '20s';
SELECT lives_ok(format('SELECT count(*) FROM extract_entities(repeat(%L, %s))', piece, 200000 / length(piece)),
                'a long run of ' || quote_literal(piece))
FROM unnest(ARRAY['a', 'a.', 'a@', 'a@a-', '1', '1 ', '1,', '(', '+1', '$', 'http://', 'www.(', 'DE89 ', '1 may ', ' ', '年']) piece;

SELECT setseed(0.25);
SELECT is_empty($$
    SELECT content FROM (
        SELECT string_agg(pieces[1 + floor(random() * cardinality(pieces))], '') AS content
        FROM generate_series(1, 200000) n, CAST(ARRAY[' ', ' ', ',', '.', '-', '/', '(', ')', '+', '0', '1', '12', '555', '2024',
            '€', '$', 'k', 'may', '@', 'ab', 'www.', '年', '万', 'tel', 'DE'] AS text[]) pieces
        GROUP BY n % 15000) texts, extract_entities(content)
    WHERE value <> substr(content, start, length(value)) OR value = '' OR (kind = 'amount' AND normalized::numeric = 'NaN')
       OR (kind = 'date' AND normalized::date < '1000-01-01')
    $$, 'in any jumble, an entity is a part of the text, and its normal form can be cast');

SELECT * FROM finish();
ROLLBACK;
