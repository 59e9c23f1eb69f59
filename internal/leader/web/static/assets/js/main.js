// Shows the view that the address names. A view runs until its signal aborts.

import { $ } from "./dom.js";
import { showEditor } from "./editor.js";
import { watchFleet } from "./fleet.js";
import { showLive } from "./live.js";
import { notify } from "./notices.js";
import { link, route } from "./route.js";
import { startSession } from "./session.js";
import { startTheme } from "./theme.js";

const views = ["live", "rules", "fleet"];

let signedIn = false;
let running = new AbortController();

function show() {
  running.abort();
  running = new AbortController();
  notify("action", null);
  if (!signedIn) return;

  const { view: named, rule, key } = route();
  const view = views.includes(named) ? named : "live";
  for (const name of views) {
    $(name).hidden = name !== view;
    $(`tab-${name}`).ariaCurrent = name === view ? "page" : null;
    $(`tab-${name}`).href = link(name, { rule, key });
  }
  watchFleet(running.signal);
  if (view === "live") showLive(running.signal, rule, key);
  if (view === "rules") showEditor(running.signal, rule);
}

addEventListener("hashchange", show);
startTheme();
startSession((usable) => {
  signedIn = usable;
  show();
});
