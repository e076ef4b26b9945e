// Who is logged in. The password is only ever in memory, so a reload asks for it again.

import { computed, signal } from "@preact/signals";
import type { Caller } from "../api/http";
import { database } from "./address";

/** An object, so that logging in again with the same password also starts everything afresh. */
export const login = signal<Pick<Caller, "authorization">>({ authorization: null });

export const caller = computed<Caller>(() => ({ ...login.value, database: database.value }));

export const basic = (user: string, password: string) =>
  `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`;
