// Requests to the server's public routes, and what can go wrong with them. The page and its workers all use it.

/** Who asks, and of which database. */
export interface Caller {
  authorization: string | null;
  database: string;
}

/** An error as the server reports it. It is plain data, so it can leave a worker. */
export interface Problem {
  code?: string;
  message: string;
  detail?: string;
  hint?: string | null;
  /** In characters of the query, from 1. */
  position?: number;
}

export class Failure extends Error {
  constructor(readonly problem: Problem) {
    super(problem.message);
  }
}

export const LOST: Problem = { code: "08006", message: "the connection to the server was lost" };

/** Whether the server is out of reach, or is stopping or starting. */
export const isLost = (problem: Problem) => /^(08006|57P0[123])$/.test(problem.code ?? "");

export const problemOf = (error: unknown): Problem =>
  error instanceof Failure ? error.problem : { message: error instanceof Error ? error.message : String(error) };

/** For the `catch` of a step that can fail only by the network. */
export function lost(): never {
  throw new Failure(LOST);
}

export const sleep = (milliseconds: number) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export async function post(
  caller: Caller,
  route: string,
  body: string,
  headers: Record<string, string>,
  signal?: AbortSignal,
): Promise<Response> {
  const response = await fetch(`v1/${route}`, {
    method: "POST",
    headers: caller.authorization ? { ...headers, Authorization: caller.authorization } : headers,
    // Otherwise a 401 opens the browser's own login, which it then keeps and sends by itself.
    credentials: "omit",
    body,
    signal,
  }).catch(lost);
  if (response.ok) return response;
  const answer = (await response.json().catch(() => null)) as { error?: Problem } | null;
  if (answer?.error?.message) throw new Failure(answer.error);
  // Any other answer is a proxy's.
  throw new Failure(response.status >= 502 ? LOST : { message: `the request got HTTP status ${response.status}` });
}

export const noticesOf = (response: Response) => decodeURIComponent(response.headers.get("Freshet-Notice") ?? "");
