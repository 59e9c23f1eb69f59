// What is shown lives in the address, as in #live?rule=api&key=acme, so that it
// can be linked to.

export function route() {
  const [, view, query] = location.hash.match(/^#?([^?]*)(.*)$/s);
  const parameters = new URLSearchParams(query);
  return { view, rule: parameters.get("rule"), key: parameters.get("key") };
}

export function link(view, parameters) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== null));
  return query.size ? `#${view}?${query}` : `#${view}`;
}
