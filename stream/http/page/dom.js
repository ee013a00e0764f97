// DOM and formatting helpers. Text is inserted only through `textContent`, so no ID can become markup.

export const getElement = (id) => document.getElementById(id);

/** Create an element. `content` is its text, or an array of child elements. */
export const createHtml = (tag, attributes, content) => populateElement(document.createElement(tag), attributes, content);

export const createSvg = (tag, attributes, content) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

function populateElement(element, attributes = {}, content = []) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (Array.isArray(content)) element.append(...content.filter(Boolean));
  else element.textContent = content;
  return element;
}

/** Set the text of element `id`, and hide the element if `text` is empty. */
export function setText(id, text) {
  const element = getElement(id);
  element.hidden = !text;
  // Screen readers would announce unchanged text again.
  if (element.textContent !== text) element.textContent = text;
}

/** Replace the children of element `id`, unless they are equal, which preserves a text selection. */
export function setChildren(id, children) {
  const parent = getElement(id);
  const newChildren = children.filter(Boolean);
  const isUnchanged = newChildren.length === parent.children.length && newChildren.every((child, i) => child.isEqualNode(parent.children[i]));
  if (!isUnchanged) parent.replaceChildren(...newChildren);
}

/** Create a table. Each cell of `rows` is a `content` argument of `createHtml`. */
export function createTable(headings, rows) {
  const createRow = ([name, ...cells]) =>
    createHtml("tr", {}, [createHtml("th", { scope: "row" }, name), ...cells.map((cell) => createHtml("td", {}, cell))]);
  return createHtml("table", {}, [
    createHtml("thead", {}, [createHtml("tr", {}, headings.map((text) => createHtml("th", { scope: "col" }, text)))]),
    createHtml("tbody", {}, rows.map(createRow)),
  ]);
}

export const formatInteger = (number) => Math.round(number).toLocaleString("en");
export const formatCount = (number, noun) => `${formatInteger(number)} ${noun}${number === 1 ? "" : "s"}`;
export const formatName = (name) => name.replaceAll("_", " ");
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
