-- parse_name() on names as they are typed.  All are made up, and the parts are model-labelled.
BEGIN;
SET search_path = public, replication;
SELECT no_plan();

CREATE FUNCTION parts(name text, convention text DEFAULT NULL) RETURNS text LANGUAGE sql
    AS $$ SELECT format('%s|%s|%s|%s', title, given, family, suffix) FROM parse_name(name, convention) $$;

SELECT is(parts(name), expected, quote_literal(name)) FROM (VALUES
    ('Jane Doe', '|Jane|Doe|'),
    ('Dr. John Q. Public Jr.', 'Dr.|John Q.|Public|Jr.'),
    (E'  mr   john\tdoe \r\n', 'mr|john|doe|'),
    ('MRS JANE DOE', 'MRS|JANE|DOE|'),
    ('Doe, John', '|John|Doe|'),
    ('DOE,JOHN A', '|JOHN A|DOE|'),
    ('Doe, Jr., John', '|John|Doe|Jr.'),
    ('Doe Jr., Dr. John', 'Dr.|John|Doe|Jr.'),
    ('Doe, John, III', '|John|Doe|III'),
    ('Doe, J.R.', '|J.R.|Doe|'),
    ('Jane Doe, M.D., Ph.D.', '|Jane|Doe|M.D. Ph.D.'),
    ('Jane Doe MD', '|Jane|Doe|MD'),
    ('Jane Doe MD PhD', '|Jane|Doe|MD PhD'),
    ('Jane Li Ma', '|Jane Li|Ma|'),
    ('M.S. Sample', '|M.S.|Sample|'),
    ('JK Sample', '|JK|Sample|'),
    ('Sample J.K.', '|J.K.|Sample|'),
    ('Mr. and Mrs. John Doe', 'Mr. and Mrs.|John|Doe|'),
    ('Ms Doe', 'Ms||Doe|'),
    ('Jane', '|Jane||'),
    ('Lord, Jane', '|Jane|Lord|'),
    ('John "Jack" O’Sample-Doe (sales)', '|John|O’Sample-Doe|'),
    ('"Doe, Jane" <jane@example.com>', '|Jane|Doe|'),
    ('Herr Prof. Dr. med. Max von Mustermann', 'Herr Prof. Dr. med.|Max|von Mustermann|'),
    ('Dr.Erika Mustermann', 'Dr.|Erika|Mustermann|'),
    ('Mustermann, Max, Dr.', 'Dr.|Max|Mustermann|'),
    ('Dipl.-Ing. Hans-Jürgen Müster', 'Dipl.-Ing.|Hans-Jürgen|Müster|'),
    ('Jan van der Voorbeeld', '|Jan|van der Voorbeeld|'),
    ('Voorbeeld, Jan van der', '|Jan|van der Voorbeeld|'),
    ('dhr. de Voorbeeld', 'dhr.||de Voorbeeld|'),
    ('Van Sample', '|Van|Sample|'),
    ('Mme ÉXEMPLE Marie-Claire', 'Mme|Marie-Claire|ÉXEMPLE|'),
    ('Jean DE LA EXEMPLE', '|Jean|DE LA EXEMPLE|'),
    ('Phil Doe', '|Phil|Doe|'),
    ('Mr Nat Doe', 'Mr|Nat|Doe|'),
    ('Dr. rer. nat. Max Mustermann', 'Dr. rer. nat.|Max|Mustermann|'),
    ('DOE/JOHN MR', 'MR|JOHN|DOE|'),
    ('DOE JOHN MR', 'MR|JOHN|DOE|'),
    ('Jane Doe RN, BSN', '|Jane|Doe|RN BSN'),
    ('Sample Doe, J.R.', '|J.R.|Sample Doe|'),
    ('Nguyen Van A', '|Van A|Nguyen|'),
    ('M. EXEMPLE Jean', 'M.|Jean|EXEMPLE|'),
    ('M. John Sample', '|M. John|Sample|'),
    ('Sr. Fulano de Tal', 'Sr.|Fulano|de Tal|'),
    ('Fulano Ejemplo y Muestra', '|Fulano|Ejemplo y Muestra|'),
    ('María del Carmen Ejemplo', '|María del Carmen|Ejemplo|'),
    ('João da Amostra Exemplo Filho', '|João|da Amostra Exemplo|Filho'),
    ('Dott.ssa Maria Di Esempio', 'Dott.ssa|Maria|Di Esempio|'),
    ('Примеров Иван Иванович', '|Иван Иванович|Примеров|'),
    ('Иван Иванович Примерович', '|Иван Иванович|Примерович|'),
    ('Примеров И.И.', '|И.И.|Примеров|'),
    ('Fulan bin Fulan', '|Fulan|bin Fulan|'),
    ('Nguyễn Văn A', '|Văn A|Nguyễn|'),
    ('张三', '|三|张|'),
    ('欧阳某某先生', '|某某|欧阳|先生'),
    ('山田　太郎 様', '|太郎|山田|様'),
    ('山田太郎', '|太郎|山田|'),
    ('ジョン・ドウ', '|ジョン|ドウ|'),
    ('홍길동', '|길동|홍|'),
    ('', '|||'), (' , ', '|||'), ('Dr.', 'Dr.|||'), ('"', '|||'), (NULL, '|||')) cases (name, expected);

SELECT is(parts('Fulano José Ejemplo de la Muestra', 'two_family_names'), '|Fulano José|Ejemplo de la Muestra|',
    'a convention tells of two family names');
SELECT is(parts('Minta János', 'family_first'), '|János|Minta|', 'or that the family name comes first');
SELECT is(parts('DOE Smith', 'given_first'), '|DOE|Smith|', 'or overrules the signs');
SELECT throws_ok($$SELECT parse_name('a', 'b')$$, '22023', NULL, 'an unknown one is refused');
SELECT is(parse_name(repeat('a ', 1000000))::text, NULL, 'what is too long is no name');

SELECT setseed(0.25);
SELECT lives_ok($$
    SELECT count(parse_name(name)) FROM (
        SELECT string_agg(pieces[1 + floor(random() * cardinality(pieces))], '') AS name
        FROM generate_series(1, 100000) n, CAST(ARRAY[' ', ' ', ' ', ',', '.', '"', '(', ')', 'Dr', 'Jr', 'van', 'y', 'MA',
            'Doe', 'A', '山', '様', 'and', 'ович', '・'] AS text[]) pieces
        GROUP BY n % 12000 + n % 7) names
    $$, 'any jumble is taken');

SELECT * FROM finish();
ROLLBACK;
