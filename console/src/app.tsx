// The frame around every page: navigation, the login, and the state of the connection.

import { LogOut, Moon, Server, SquareTerminal, Sun, Upload, Workflow } from "lucide-preact";
import { useEffect, useRef } from "preact/hooks";
import { isLost } from "./api/http";
import { LoadPage } from "./pages/load/page";
import { PipelinePage } from "./pages/pipeline/page";
import { QueryPage } from "./pages/query/page";
import { ServerPage } from "./pages/server/page";
import { StreamPage } from "./pages/stream/page";
import { address, database, DEFAULT_DATABASE, link } from "./shell/address";
import { login } from "./shell/login";
import { LoginForm } from "./shell/login-form";
import { needsLogin, outage, type Overview, overview } from "./shell/overview";
import { isDark, switchTheme } from "./shell/theme";
import { Empty } from "./ui/notes";

const PAGES = [
  { path: "pipeline", title: "Pipeline", Icon: Workflow, Page: PipelinePage },
  { path: "query", title: "Query", Icon: SquareTerminal, Page: QueryPage },
  { path: "load", title: "Load a file", Icon: Upload, Page: LoadPage },
  { path: "server", title: "Server", Icon: Server, Page: ServerPage },
];

function Content({ known }: { known: Overview }) {
  const [path = "pipeline", schema, name] = address.value.path;
  if (path === "stream" && schema && name) {
    return <StreamPage key={JSON.stringify([schema, name])} known={known} relation={{ schema, name }} />;
  }
  const Page = PAGES.find((page) => page.path === path)?.Page;
  return Page ? <Page known={known} /> : <Empty title="There is no such page" />;
}

function Banner() {
  const problem = outage.value;
  const health = overview.value?.server.health ?? "ok";
  if (!problem && health === "ok") return null;
  return (
    <div class="banner" role="alert">
      {!problem && `The server is not healthy. ${health}`}
      {problem && isLost(problem) && "The connection to the server is lost. Trying again…"}
      {problem && !isLost(problem) && `The server refuses the console: ${problem.message}. `}
      {problem && !isLost(problem) && database.value !== DEFAULT_DATABASE && (
        <a href={link([], { db: DEFAULT_DATABASE })}>Go to the database {DEFAULT_DATABASE}</a>
      )}
    </div>
  );
}

export function App() {
  const known = overview.value;
  const [path = "pipeline", , stream] = address.value.path;
  const title = stream ?? PAGES.find((page) => page.path === path)?.title;
  const main = useRef<HTMLElement>(null);

  useEffect(() => {
    document.title = title ? `${title} · Freshet` : "Freshet";
    // The link that led here may be gone, and the keyboard's place with it.
    if (document.activeElement === document.body) main.current?.focus();
  }, [title]);

  if (needsLogin(outage.value)) return <LoginForm />;
  return (
    <>
      <header class="top">
        <a class="brand" href={link([])}>
          <img src="icon.svg" alt="" width={24} height={24} /> Freshet
        </a>
        <nav aria-label="Pages">
          {PAGES.map((page) => (
            <a key={page.path} href={link([page.path])} aria-current={page.path === path ? "page" : undefined}>
              <page.Icon /> {page.title}
            </a>
          ))}
        </nav>
        <div class="account">
          {known && known.databases.length > 1 && (
            <select
              aria-label="Database"
              value={database.value}
              onChange={(event) => (location.hash = link(stream ? [] : [path], { db: event.currentTarget.value }))}
            >
              {known.databases.map((name) => (
                <option key={name} value={name}>
                  {name}
                </option>
              ))}
            </select>
          )}
          {known && (
            <span class={`who ${outage.value ? "failing" : "good"}`}>
              <i class="dot" /> {known.user}@{known.server.name}
            </span>
          )}
          <button class="plain" aria-label={isDark.value ? "Light theme" : "Dark theme"} onClick={switchTheme}>
            {isDark.value ? <Sun /> : <Moon />}
          </button>
          {login.value.authorization && (
            <button class="plain" aria-label="Log out" title="Log out" onClick={() => location.reload()}>
              <LogOut />
            </button>
          )}
        </div>
      </header>
      <Banner />
      <main ref={main} tabIndex={-1} class={outage.value ? "stale" : undefined}>
        {known && <Content known={known} />}
      </main>
    </>
  );
}
