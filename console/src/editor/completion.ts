// Completion of the names in the database, and of keywords and functions.

import { type Completion, type CompletionSource, ifNotIn } from "@codemirror/autocomplete";
import { keywordCompletionSource, schemaCompletionSource, type SQLNamespace } from "@codemirror/lang-sql";
import { quote } from "../api/sql";
import { dialect, FUNCTIONS } from "./language";

export interface Named {
  schema: string;
  name: string;
  columns: string[];
  /** The keywords among those names, which need quotes. */
  reserved: string[];
}

export const NAMES = `
  SELECT schema, name, columns, ARRAY(SELECT unnest(columns || name || schema) INTERSECT
    SELECT word FROM pg_get_keywords() WHERE catcode IN ('R', 'T')) AS reserved
  FROM (SELECT nspname::text AS schema, relname::text AS name, array_agg(attname::text ORDER BY attnum) AS columns
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
    WHERE relkind IN ('r', 'v', 'm') AND attnum > 0 AND NOT attisdropped AND has_table_privilege(c.oid, 'SELECT')
      AND nspname NOT IN ('pg_catalog', 'information_schema') GROUP BY 1, 2) r ORDER BY 1, 2`;

export function completions(relations: Named[]): CompletionSource[] {
  const reserved = new Set(relations.flatMap((relation) => relation.reserved));
  const entry = (label: string, type: string, detail?: string): Completion => {
    const isPlain = /^[a-z_][a-z_\d]*$/.test(label) && !reserved.has(label);
    return { label, type, detail, boost: 1, apply: isPlain ? undefined : quote(label) };
  };
  // The library reads a dot in a key as a step into a namespace.
  const key = (name: string) => name.replaceAll(".", "\\.");
  const schemas = new Map<string, [string, SQLNamespace][]>();
  for (const { schema, name, columns } of relations) {
    const children = columns.map((column) => entry(column, "property"));
    if (!schemas.has(schema)) schemas.set(schema, []);
    schemas.get(schema)!.push([key(name), { self: entry(name, "class"), children }]);
  }
  const schema = Object.fromEntries(
    [...schemas].map(([name, own]) => [
      key(name),
      { self: entry(name, "namespace"), children: Object.fromEntries(own) },
    ]),
  );

  // The library offers columns only after a dot. This offers those of each relation that the text mentions.
  const bare: CompletionSource = (context) => {
    const word = context.matchBefore(/[\w.]*/)!;
    if (word.text.includes(".") || (!word.text && !context.explicit)) return null;
    const text = context.state.doc.toString().toLowerCase();
    const mentioned = relations.filter(({ name }) => text.includes(name.toLowerCase()));
    const options = [
      ...mentioned.flatMap(({ name, columns }) => columns.map((column) => entry(column, "property", name))),
      ...FUNCTIONS.map((label) => ({ label, type: "function" })),
    ];
    return { from: word.from, options, validFor: /^\w*$/ };
  };

  return [
    schemaCompletionSource({ dialect, schema, defaultSchema: "public" }),
    ifNotIn(["String", "QuotedIdentifier", "LineComment", "BlockComment", "Number"], bare),
    keywordCompletionSource(dialect, true),
  ];
}
