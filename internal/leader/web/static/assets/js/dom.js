// Building and updating elements. Strings only ever become text nodes and
// attribute values, so a rule's name or a key cannot become markup.

export const $ = (id) => document.getElementById(id);

const present = (value) => value !== false && value != null;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (present(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(present));
  return node;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Gives parent these children, reusing the nodes it has, so that a refresh
// disturbs neither the focus nor a selection.
export function render(parent, ...children) {
  patchChildren(parent, html("div", {}, ...children));
}

function patchChildren(current, wanted) {
  const nodes = [...wanted.childNodes];
  nodes.forEach((node, i) => (current.childNodes[i] ? patch(current.childNodes[i], node) : current.append(node)));
  while (current.childNodes.length > nodes.length) current.lastChild.remove();
}

function patch(current, wanted) {
  if (current.isEqualNode(wanted)) return;
  if (current.nodeName !== wanted.nodeName || !(wanted instanceof Element)) {
    current.replaceWith(wanted);
    return;
  }
  for (const name of current.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) current.setAttribute(name, value);
  patchChildren(current, wanted);
}

export function onSubmit(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}
