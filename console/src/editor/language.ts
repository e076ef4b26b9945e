// Freshet's SQL for the editor: its words, and the colours of its parts.

import { PostgreSQL, SQLDialect } from "@codemirror/lang-sql";
import { tagHighlighter, tags } from "@lezer/highlight";

// PostgreSQL's full list has words such as "name" and "value", which are far more often columns.
const KEYWORDS = `
  ack add advance all allowed alter analyze and any append as asc asof begin between by cascade case cast changes check
  checkpoint column comment commit conflict connection constraint create cross current_date current_timestamp current_user
  database default delay delete desc disable distinct do drop else emit enable end except exists explain fetch filter for
  foreign from full function grant group having hop idle if ilike in index inner insert intersect interval into is join key
  lateness lateral left like limit materialized merge not nothing nulls of offset on only or order outer over partition pause
  primary publication rebuild recursive references rename replace restart resume returning revoke right role rollback schema
  select session set show sink snapshot source stream streams subscribe subscription system_time table then timeout to
  truncate tumble union unique update using values view watermark when where window with zone`;

const TYPES = `
  bigint bigserial boolean bytea char character cidr date decimal double float8 inet int integer json jsonb numeric precision
  real serial smallint text time timestamp timestamptz uuid varchar varying`;

export const FUNCTIONS = `
  abs array_agg avg coalesce count date_bin date_trunc extract first generate_series greatest ingest_time json_agg lag last
  lead least length lower max min now nullif percentile_cont pg_state proc_time random rank round row_number stream_offset
  string_agg sum to_char to_timestamp try_cast unnest upper window_begin window_end`
  .trim()
  .split(/\s+/);

const words = (list: string) => list.trim().replace(/\s+/g, " ");

export const dialect = SQLDialect.define({ ...PostgreSQL.spec, keywords: words(KEYWORDS), types: words(TYPES) });

/** Each is a class, and a colour of the theme. */
export const TOKENS = {
  keyword: [tags.keyword],
  type: [tags.typeName],
  string: [tags.string],
  constant: [tags.number, tags.bool, tags.null],
  comment: [tags.comment],
  name: [tags.special(tags.string)],
};

export const highlighter = tagHighlighter(Object.entries(TOKENS).map(([name, tag]) => ({ tag, class: `sql-${name}` })));
