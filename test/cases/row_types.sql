-- Columns whose type is the row of a table or view, named before and after that table.
CREATE TABLE orders (id int PRIMARY KEY, note text, amount numeric(8, 2));
CREATE VIEW totals AS SELECT count(*) AS orders, sum(amount) AS amount FROM orders;
CREATE TABLE audit (id serial PRIMARY KEY, was orders, total totals);
CREATE TABLE trash (id serial PRIMARY KEY, gone orders[]);
INSERT INTO orders VALUES (1, 'a "b"', 1.5), (2, NULL, 2);
INSERT INTO audit (was, total) SELECT o, t FROM orders o, totals t;
INSERT INTO trash (gone) SELECT array_agg(o) FROM orders o;

-- step: changes
UPDATE audit SET was.note = 'changed' WHERE id = 1;
INSERT INTO trash (gone) SELECT array_agg(o) FROM orders o WHERE id = 2;
DELETE FROM orders WHERE id = 2;

-- step: the table gets a column
ALTER TABLE orders ADD paid boolean;
UPDATE orders SET paid = true;
INSERT INTO audit (was) SELECT o FROM orders o;
