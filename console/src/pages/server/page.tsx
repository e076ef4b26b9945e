// The server: its memory, processor, disk, sessions and machines.

import { bytes, count, duration } from "../../format";
import { type Overview, samples } from "../../shell/overview";
import { Meter, Sparkline, Tile } from "../../ui/figures";
import { Badge } from "../../ui/notes";
import { Machines } from "./machines";
import { Sessions } from "./sessions";

const NEARLY_FULL = 0.9;

function Usage({ name, value, detail, share }: { name: string; value: string; detail: string; share: number }) {
  return (
    <Tile {...{ name, value, detail }}>
      <Meter label={`${name} in use`} share={share} tone={share > NEARLY_FULL ? "behind" : undefined} />
    </Tile>
  );
}

export function ServerPage({ known }: { known: Overview }) {
  const { server } = known;
  const { memory_bytes: memory, disk_size: disk, disk_free: free } = server;
  const cores = samples.value.slice(1).map((sample, at) => {
    const before = samples.value[at]!;
    return (sample.server.cpu_seconds - before.server.cpu_seconds) / (sample.seconds - before.seconds);
  });
  const age = (Date.parse(known.now) - Date.parse(server.started)) / 1000;
  return (
    <div class="page">
      <header class="bar">
        <h1>{server.name}</h1>
        <Badge
          condition={
            server.health === "ok" ? { tone: "good", label: "healthy" } : { tone: "failing", label: "not healthy" }
          }
        />
        <span class="muted">
          Freshet {server.version} · up for {duration(age)}
        </span>
      </header>
      <div class="tiles">
        {memory !== null && (
          <Usage
            name="Memory"
            value={bytes(memory)}
            detail={`with a limit of ${bytes(server.memory_limit)}`}
            share={memory / server.memory_limit}
          />
        )}
        <Tile name="Processor" value={cores.length > 0 ? `${count(100 * cores.at(-1)!)}%` : "…"} detail="of one core">
          <Sparkline values={cores} />
        </Tile>
        {disk !== null && free !== null && (
          <Usage name="Disk" value={`${bytes(free)} free`} detail={`of ${bytes(disk)}`} share={1 - free / disk} />
        )}
        <Usage
          name="Connections"
          value={count(server.connections)}
          detail={`of ${count(server.connections_limit)}`}
          share={server.connections / server.connections_limit}
        />
      </div>
      <Sessions />
      <Machines views={known.views} />
      <p class="muted">
        <a href="licenses.txt">Licences of the console's libraries</a>
      </p>
    </div>
  );
}
