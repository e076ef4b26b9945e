// The ways in which a column's text can be read. Each gives what the server takes exactly, or nothing if the text does not fit.

import { isString, textOf } from "../api/json";
import type { Dialect } from "./source";

export interface Reading {
  /** It names the reading, to the user too. */
  label: string;
  type: string;
  read: (text: string) => string | undefined;
  /** Of two readings that may fit the same text and differ: what they differ about, and which side this takes. */
  custom?: { about: "decimals" | "dates"; side: "point" | "comma" | "day" | "month" };
}

const NUMERIC_DIGITS = 38;
const DOUBLE_DIGITS = 17;

/** A leading zero or plus is a part of a code or a telephone number, and a number would lose it. */
function integer(text: string) {
  if (!/^-?(0|[1-9]\d*)$/.test(text)) return undefined;
  return text.length < 19 || BigInt.asIntN(64, BigInt(text)) === BigInt(text) ? text : undefined;
}

function decimal(point: string, thousands: string) {
  const grouped = `[1-9]\\d{0,2}(?:[${thousands} '’\u00a0\u202f]\\d{3})+`;
  const form = new RegExp(`^([-−]?)(0|[1-9]\\d*|${grouped}|(?=[${point}]\\d))(?:[${point}](\\d+))?$`);
  return (text: string) => {
    const [, sign, whole, fraction = ""] = form.exec(text) ?? [];
    const digits = whole?.replace(/\D/g, "");
    if (digits === undefined || digits.length + fraction.length > NUMERIC_DIGITS) return undefined;
    // With no fraction, groups that spaces set apart are as likely a telephone number.
    if (!fraction && /\s/.test(text)) return undefined;
    return `${sign && "-"}${digits || "0"}${fraction && "."}${fraction}`;
  };
}

function double(text: string) {
  if (/^(NaN|-?Infinity)$/.test(text)) return text;
  // "12E3" is as likely a code, so a whole number's exponent needs its sign.
  const mantissa = /^-?((?:0|[1-9]\d*)(?:\.\d+)?)(?:e[-+]\d+|(?<=\.\d+)e\d+)?$/i.exec(text)?.[1];
  const digits = mantissa?.replace(".", "").replace(/^0+|0+$/g, "");
  const value = Number(text);
  const isInRange = Number.isFinite(value) && (value !== 0 || digits === "");
  const isExact = !/^-?\d+$/.test(text) || Number.isSafeInteger(value);
  return digits !== undefined && digits.length <= DOUBLE_DIGITS && isInRange && isExact ? text : undefined;
}

const DAYS = {
  year: "(?<year>\\d{4})[-/.](?<month>\\d\\d?)[-/.](?<day>\\d\\d?)",
  day: "(?<day>\\d\\d?)[-/.](?<month>\\d\\d?)[-/.](?<year>\\d{4})",
  month: "(?<month>\\d\\d?)[-/](?<day>\\d\\d?)[-/](?<year>\\d{4})",
};

/** A time has microseconds, so any digit after those must be zero. */
const TIME = "(?:T|,? )(?<time>(?:[01]?\\d|2[0-3]):[0-5]\\d(?::[0-5]\\d(?:\\.\\d{1,6}0*)?)?(?: ?[AP]M)?)";
const ZONE = " ?(?<zone>Z|UTC|[-+](?:0\\d|1[0-5])(?::?[0-5]\\d)?)";

const TIMES = { date: "", timestamp: `(?:${TIME})?`, timestamptz: TIME + ZONE };

function moment(order: keyof typeof DAYS, type: keyof typeof TIMES): Reading {
  const form = new RegExp(`^${DAYS[order]}${TIMES[type]}$`, "i");
  const read = (text: string) => {
    const { year, month = "", day = "", time, zone = "" } = form.exec(text)?.groups ?? {};
    const date = new Date(Date.UTC(Number(year), Number(month) - 1, Number(day)));
    if (date.getUTCMonth() + 1 !== Number(month) || date.getUTCFullYear() !== Number(year)) return undefined;
    return `${year}-${month.padStart(2, "0")}-${day.padStart(2, "0")}${time ? ` ${time} ${zone}`.trimEnd() : ""}`;
  };
  if (order === "year") return { label: type, type, read };
  return { label: `${type}, ${order} first`, type, read, custom: { about: "dates", side: order } };
}

const plain = (type: string, read: Reading["read"]): Reading => ({ label: type, type, read });

const BOOLEAN = plain("boolean", (text) => (/^(true|false)$/i.test(text) ? text.toLowerCase() : undefined));
const BIGINT = plain("bigint", integer);
const DOUBLE = plain("double precision", double);
const POINT = plain("numeric", decimal(".", ","));
const COMMA = { ...plain("numeric", decimal(",", ".")), label: "numeric, decimal comma" };

const MOMENTS = (["date", "timestamp", "timestamptz"] as const).flatMap((type) =>
  (["year", "day", "month"] as const).map((order) => moment(order, type)),
);

const CSV: Reading[] = [
  BOOLEAN,
  BIGINT,
  { ...POINT, custom: { about: "decimals", side: "point" } },
  { ...COMMA, custom: { about: "decimals", side: "comma" } },
  DOUBLE,
  ...MOMENTS,
];

/** The narrowest first, and last `text`, which fits anything. */
export const READINGS: Record<Dialect["format"], Reading[]> = {
  csv: [
    ...CSV.map((own) => ({ ...own, read: (text: string) => own.read(text.trim()) })),
    plain("text", (text) => text),
  ],
  // A JSON string keeps its quotes here, so it is never taken for a number.
  jsonl: [
    ...[BOOLEAN, BIGINT, POINT],
    // In JSON an exponent always means a number.
    plain(DOUBLE.type, (json) => (isString(json) ? undefined : double(json.replace(/e(?=\d)/i, "e+")))),
    ...MOMENTS.map((own) => ({
      ...own,
      read: (json: string) => (isString(json) ? own.read(textOf(json)) : undefined),
    })),
    plain("jsonb", (json) => (/^[[{]/.test(json) ? json : undefined)),
    plain("text", textOf),
  ],
};
