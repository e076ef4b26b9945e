// Tells whether this thread has been too busy of late to keep up with a push query, whose changes then wait on the server.

const SPAN_MS = 3000;

/** The rest of the time goes to the browser's own work on what arrives. */
const FULL_SHARE = 0.7;

export class Effort {
  private since = performance.now();
  private busy = 0;
  private wasFull = false;

  spend<Value>(work: () => Value): Value {
    const started = performance.now();
    const value = work();
    this.busy += performance.now() - started;
    return value;
  }

  isFull(): boolean {
    const now = performance.now();
    if (now - this.since >= SPAN_MS) {
      this.wasFull = this.busy / (now - this.since) > FULL_SHARE;
      this.since = now;
      this.busy = 0;
    }
    return this.wasFull;
  }
}
