-- One JSON object for each table of the publications {names}. It runs on PostgreSQL 14 and later.
WITH publication AS (SELECT oid, xmin FROM pg_publication WHERE pubname IN ({names})),
listed AS (
    SELECT c.oid, c.relname, c.relnamespace, c.relkind, c.relfilenode, c.xmin, n.nspname, p.filters, p.names
    FROM (SELECT schemaname, tablename, array_agg(to_jsonb(t) ->> 'rowfilter' ORDER BY pubname) AS filters,
                 nullif(jsonb_agg(to_jsonb(t) -> 'attnames' ORDER BY pubname) -> 0, 'null') AS names
          FROM pg_publication_tables t WHERE pubname IN ({names}) GROUP BY 1, 2) p
    JOIN pg_namespace n ON n.nspname = p.schemaname
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = p.tablename
)
SELECT json_build_object(
    'oid', c.oid::int8, 'schema', c.nspname, 'name', c.relname, 'is_partitioned', c.relkind = 'p',
    'file', c.relfilenode::int8, 'changed_by', c.xmin::text::int8,
    'columns', coalesce(a.columns, '[]'), 'column_versions', coalesce(a.versions, ''),
    'filter', CASE WHEN array_position(c.filters, NULL) IS NULL THEN array_to_string(c.filters, ' OR ') END,
    'key', coalesce(k.primary_key, k.identity, '[]'),
    'identity', coalesce(CASE WHEN k.primary_key IS NOT NULL THEN k.identity END, '[]'),
    'marks', md5(concat_ws('/', a.labels,
        (SELECT string_agg(oid || ':' || xmin::text, ',' ORDER BY oid) FROM publication),
        (SELECT string_agg(oid::text, ',' ORDER BY oid) FROM pg_publication_rel
         WHERE prpubid IN (SELECT oid FROM publication) AND prrelid = ANY (f.family)),
        (SELECT string_agg(oid::text, ',' ORDER BY oid) FROM {schemas} s
         WHERE pnpubid IN (SELECT oid FROM publication)
           AND pnnspid IN (SELECT relnamespace FROM pg_class WHERE oid = ANY (f.family))),
        (SELECT string_agg(xmin::text, ',') FROM pg_depend
         WHERE classid = 'pg_class'::regclass AND objid = c.oid AND refclassid = 'pg_namespace'::regclass),
        (SELECT string_agg(xmin::text, ',' ORDER BY inhrelid) FROM pg_inherits WHERE inhrelid = ANY (f.family)),
        CASE WHEN c.relkind = 'p' THEN
            (SELECT string_agg(concat_ws(':', p.oid, p.relfilenode, i.xmin), ',' ORDER BY p.oid)
             FROM pg_class p JOIN pg_inherits i ON i.inhrelid = p.oid
             WHERE p.relispartition AND p.relkind IN ('r', 'p') AND c.oid IN (SELECT relid FROM pg_partition_ancestors(p.oid)))
        END)))
FROM listed c,
LATERAL (SELECT c.oid || array(SELECT relid::oid FROM pg_partition_ancestors(c.oid)) AS family) f,
LATERAL (
    SELECT json_agg(json_build_object('number', a.attnum, 'name', a.attname, 'type_oid', a.atttypid::int8,
                                      'modifier', a.atttypmod, 'base', b.oid::int8, 'base_modifier', b.modifier,
                                      'dimensions', a.attndims) ORDER BY a.attnum) AS columns,
           string_agg(a.xmin::text, ',' ORDER BY a.attnum) AS versions,
           -- A renamed label, or another field in a composite type, changes how stored values print.
           string_agg(CASE WHEN b.oid >= 16384 THEN (
               WITH RECURSIVE part (oid) AS (
                   SELECT b.oid
                   UNION SELECT unnest(array[t.typelem, t.typbasetype]
                                       || array(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0)
                                       || array(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)))
                   FROM part JOIN pg_type t USING (oid)
               )
               SELECT string_agg(concat(
                   (SELECT string_agg(enumlabel || xmin::text, ',' ORDER BY oid) FROM pg_enum WHERE enumtypid = t.oid),
                   (SELECT string_agg(attname || xmin::text, ',' ORDER BY attnum) FROM pg_attribute WHERE attrelid = t.typrelid)
               ), ';' ORDER BY t.oid) FROM part JOIN pg_type t USING (oid)
           ) END, ';' ORDER BY a.attnum) AS labels
    FROM pg_attribute a,
    LATERAL (
        WITH RECURSIVE base (oid, modifier) AS (
            SELECT a.atttypid, a.atttypmod
            UNION ALL SELECT t.typbasetype, t.typtypmod FROM base JOIN pg_type t ON t.oid = base.oid AND t.typtype = 'd'
        )
        SELECT base.* FROM base JOIN pg_type t ON t.oid = base.oid AND t.typtype <> 'd'
    ) b
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND (c.names IS NULL OR c.names ? a.attname)
      AND (a.attgenerated = '' OR current_setting('server_version_num')::int >= 180000)
) a,
LATERAL (
    SELECT (array_agg(names) FILTER (WHERE indisprimary))[1] AS primary_key,
           (array_agg(names) FILTER (WHERE indisreplident AND NOT indisprimary))[1] AS identity
    FROM pg_index i,
    LATERAL (SELECT json_agg(attname ORDER BY place) AS names
             FROM unnest(i.indkey::int2[]) WITH ORDINALITY u (number, place)
             JOIN pg_attribute ON attrelid = i.indrelid AND attnum = number WHERE place <= i.indnkeyatts) n
    WHERE i.indrelid = c.oid AND (i.indisprimary OR i.indisreplident)
) k
-- A partition's changes come under the name of its highest published ancestor.
WHERE NOT EXISTS (SELECT FROM listed l WHERE l.oid <> c.oid AND l.oid = ANY (f.family))
ORDER BY c.oid
