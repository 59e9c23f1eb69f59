// A rule being edited: the text, and the stored version that it started from.

import { call, exportRule, get, orNull, rulePath } from "./api.js";

// Returns the rule as stored. One that does not exist has no version.
export async function readRule(name) {
  // The version is read first: a change between the two reads then conflicts,
  // where the other order would overwrite it.
  const rule = await get(rulePath(name)).catch(orNull);
  if (!rule) return { text: `rules:\n  - name: ${JSON.stringify(name)}\n    limit: 100/s\n` };
  return { text: await exportRule(name), version: rule.version, fromFile: rule.source === "file" };
}

export class Draft {
  constructor(name, base) {
    Object.assign(this, { name, base, text: base.text });
  }

  get edited() {
    return this.text !== this.base.text;
  }

  // Each of these is refused with 412 if the rule is no longer the base.
  preview = () => this.#put({ dry_run: true });
  save = () => this.#put({});
  delete = () => call("DELETE", rulePath(this.name), { version: this.base.version });

  #put(query) {
    return call("PUT", rulePath(this.name), { query, yaml: this.text, version: this.base.version });
  }
}
