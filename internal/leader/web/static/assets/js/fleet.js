// The term, the replicas and the agents: the Fleet view, and the top bar's summary.

import { get } from "./api.js";
import { $, html, render } from "./dom.js";
import { count, plural } from "./format.js";
import { notify } from "./notices.js";
import { poll } from "./poll.js";
import { badge, matching, renderTable, tile } from "./widgets.js";

export function watchFleet(signal) {
  const read = () =>
    get("status").catch((error) => {
      render($("summary"), badge("bad", "No answer"));
      throw error;
    });
  poll(signal, 2000, read, (status) => {
    showSummary(status);
    if (!$("fleet").hidden) showFleet(status);
    $("agent-filter").oninput = () => showFleet(status);
  });
}

const connected = (status) => status.agents.filter((agent) => agent.connected).length;

function health(status) {
  if (status.unconfirmed) return badge("bad", "Unconfirmed");
  return status.recovering ? badge("warn", "Recovering") : badge("good", "Serving");
}

function showSummary(status) {
  const facts = [`Term ${status.term}`, plural(status.replicas.length, "replica"), plural(connected(status), "agent")];
  render($("summary"), facts.map((fact) => html("span", {}, fact)), health(status));
  notify("etcd", status.unconfirmed && "The leader cannot reach etcd. Decisions are flagged, rules that deny in an outage refuse, and rules cannot be edited.");
  notify("recovery", status.recovering && `A new leader is waiting for ${plural(status.missing_agents, "agent")}.`);
  notify("file", status.rules_file_error && `The last good rules stay in force: ${status.rules_file_error}`);
}

function showFleet(status) {
  render(
    $("fleet-tiles"),
    tile("Term", String(status.term)),
    tile("Agents", count(connected(status)), `connected, of ${count(status.agents.length)}`),
    tile("Interval", count(status.interval_ms), "ms"),
    tile("Rules", count(status.rules), `at revision ${status.revision}`),
    tile("Version", "", status.version),
  );
  const replicas = status.replicas.map((r) => [r.address, r.leader ? badge("good", "Leader") : badge("muted", "Standby"), r.url]);
  renderTable($("replicas"), ["Address for agents", "Role", "HTTP"], replicas, "etcd does not say which replicas there are.");
  const agents = matching(status.agents, $("agent-filter"), (agent) => agent.name).map((agent) => [
    agent.name,
    agent.connected ? badge("good", "Connected") : badge("warn", "Disconnected"),
    agent.id,
    count(agent.keys),
    count(agent.backlog),
  ]);
  renderTable($("agents"), ["Name", "State", "ID", "Shared keys", "Backlog"], agents, "No agents.");
}
