import { attempt, notify } from "./notices.js";

// What takes the leader long twice running is asked for less often, so that an
// open page costs it little even with a million keys.
const restPerWork = 10;
const maxRest = 10_000;

// Shows what read gives every period, while the tab is visible, until signal aborts.
export function poll(signal, period, read, show) {
  const source = Symbol();
  let timer;
  let lastTook = 0;
  async function step() {
    const began = performance.now();
    let rest = period;
    if (!document.hidden) {
      await attempt(source, async () => {
        const answer = await read();
        const took = performance.now() - began;
        rest = Math.min(Math.max(period, restPerWork * Math.min(took, lastTook)), maxRest);
        lastTook = took;
        if (!signal.aborted) show(answer);
      });
    }
    if (signal.aborted) notify(source, null);
    else timer = setTimeout(step, rest);
  }
  signal.addEventListener("abort", () => {
    clearTimeout(timer);
    notify(source, null);
  });
  step();
}
