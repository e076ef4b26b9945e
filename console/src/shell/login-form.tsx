// The form that a server with passwords shows in place of every page.

import { batch } from "@preact/signals";
import { useState } from "preact/hooks";
import { type Problem, problemOf } from "../api/http";
import { select } from "../api/sql";
import { ProblemBox } from "../ui/notes";
import { database, setOptions } from "./address";
import { basic, login } from "./login";

export function LoginForm() {
  const [problem, setProblem] = useState<Problem | null>(null);

  async function logIn(form: HTMLFormElement) {
    const field = (name: string) => new FormData(form).get(name) as string;
    const who = { authorization: basic(field("user"), field("password")), database: field("database") };
    try {
      await select(who, "SELECT 1");
      batch(() => {
        setOptions({ db: who.database });
        login.value = { authorization: who.authorization };
      });
    } catch (error) {
      setProblem(problemOf(error));
    }
  }

  return (
    <main class="login">
      <form
        class="card"
        onSubmit={(event) => {
          event.preventDefault();
          void logIn(event.currentTarget);
        }}
      >
        <h1>
          <img src="icon.svg" alt="" width={32} height={32} /> Log in to Freshet
        </h1>
        <label>
          User <input name="user" autocomplete="username" autocapitalize="off" required autofocus />
        </label>
        <label>
          Password <input name="password" type="password" autocomplete="current-password" />
        </label>
        <label>
          Database <input name="database" defaultValue={database.value} autocapitalize="off" required />
        </label>
        {problem && <ProblemBox problem={problem} />}
        <button class="primary">Log in</button>
      </form>
    </main>
  );
}
