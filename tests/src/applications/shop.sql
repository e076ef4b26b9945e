-- An application's schema, in SQL that PostgreSQL takes too.
CREATE EXTENSION pgcrypto;
CREATE EXTENSION "uuid-ossp";
CREATE SCHEMA "Back office";
CREATE TYPE stage AS ENUM ('new', 'it''s paid', 'sent');
ALTER TYPE stage ADD VALUE 'packed' BEFORE 'sent';
CREATE DOMAIN price AS numeric(8, 2) NOT NULL DEFAULT 1 CHECK (VALUE > 0);
CREATE FUNCTION taxed(net numeric, rate numeric DEFAULT 0.25) RETURNS numeric LANGUAGE sql IMMUTABLE
    AS 'SELECT net * (1 + rate)';
CREATE TABLE buyers (
    id serial PRIMARY KEY,
    token uuid NOT NULL DEFAULT uuid_generate_v4(),
    email varchar(40) NOT NULL CHECK (email LIKE '%@%'),
    address inet,
    referrer int REFERENCES buyers ON DELETE SET NULL,
    is_gone boolean DEFAULT false
);
CREATE UNIQUE INDEX one_email ON buyers (lower(email)) WHERE NOT is_gone;
CREATE TABLE sales (
    id bigint GENERATED ALWAYS AS IDENTITY (START WITH 100) PRIMARY KEY,
    buyer int NOT NULL REFERENCES buyers ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
    stage stage NOT NULL DEFAULT 'new',
    net price,
    units int,
    dozens int GENERATED ALWAYS AS (units / 12) STORED,
    details jsonb,
    tags text[],
    made timestamptz DEFAULT now(),
    UNIQUE (buyer, units)
);
ALTER TABLE sales ADD CHECK (taxed(net) < 1000 OR stage = 'new');
CREATE INDEX ON sales USING gin (details);
CREATE INDEX ON sales (made DESC, id);
CREATE SEQUENCE "Back office".tickets INCREMENT 5;
CREATE FUNCTION sales_of(who int) RETURNS TABLE (id bigint) LANGUAGE sql STABLE
    AS $$ SELECT s.id FROM public.sales s WHERE s.buyer = who $$;
CREATE VIEW "Back office".open AS SELECT s.id, b.email, taxed(s.net) AS gross
    FROM sales s JOIN buyers b ON b.id = s.buyer WHERE s.stage < 'sent';
COMMENT ON TABLE sales IS 'what''s sold';
COMMENT ON COLUMN sales.net IS 'before tax';
COMMENT ON TYPE stage IS 'of a sale';
GRANT SELECT, UPDATE ON sales TO clerk;
ALTER DEFAULT PRIVILEGES IN SCHEMA "Back office" GRANT SELECT ON TABLES TO clerk;
INSERT INTO buyers (email, address, referrer) VALUES ('a@x.test', '10.1.2.3/8', 2), (E'b\t@x.test', '::1', NULL);
INSERT INTO sales (buyer, stage, net, units, details, tags)
    VALUES (1, 'packed', 8, 24, '{"a": [1, "\\"]}', '{x,"y z"}'), (2, 'sent', 4, 1, NULL, NULL);
SELECT nextval('"Back office".tickets');
CREATE MATERIALIZED VIEW by_stage AS SELECT stage, sum(net) AS net FROM sales GROUP BY stage;
CREATE UNIQUE INDEX ON by_stage (stage);
CREATE VIEW by_key AS SELECT b.id, b.email, count(*) FROM buyers b JOIN sales s ON s.buyer = b.id GROUP BY b.id;
CREATE VIEW over_totals AS SELECT * FROM by_stage WHERE net > 0;
CREATE FUNCTION buyer_count() RETURNS bigint LANGUAGE sql STABLE AS 'SELECT count(*) FROM buyers';
SET datestyle = 'ISO, DMY';
SET timezone = 'Asia/Tokyo';
CREATE VIEW facts AS SELECT buyer_count(), date '02/03/2020' AS day, 'buyers'::regclass::text AS name,
    timestamptz '2020-01-02 05:00' AS at;
CREATE MATERIALIZED VIEW dated AS SELECT id, date '25/03/2020' AS day FROM buyers;
RESET ALL;
ALTER TABLE sales REPLICA IDENTITY FULL, ALTER COLUMN units SET STATISTICS 500, ALTER COLUMN details SET STORAGE MAIN;
CREATE MATERIALIZED VIEW best AS SELECT max(net) AS net FROM over_totals;
