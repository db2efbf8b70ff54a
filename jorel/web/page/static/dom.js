// Building elements. A string only ever becomes a text node, so nothing in a message can become markup.

function filled(node, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return node;
}

export const html = (tag, properties = {}, ...children) => filled(document.createElement(tag), properties, children);
export const svg = (tag, properties = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

/** Makes `parent` hold `children`, keeping the nodes that it can, so that a refresh loses no focus, click or selection. */
export function update(parent, children) {
  const wanted = children.flat(Infinity).filter(Boolean);
  const held = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = held[index];
    if (!old) parent.append(node);
    // A node whose key changed stands for something else, and a click that began on it must not act on the new one.
    else if (old.nodeName !== node.nodeName || old.dataset?.key !== node.dataset?.key) old.replaceWith(node);
    else if (node.nodeType !== Node.TEXT_NODE) updateElement(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  for (const extra of held.slice(wanted.length)) extra.remove();
}

function updateElement(old, node) {
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const handler of ["onclick", "onchange", "oninput", "onsubmit"]) old[handler] = node[handler];
  update(old, [...node.childNodes]);
}
