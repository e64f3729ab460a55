// Makes a part of the page like a fresh copy by changing only what differs, so focus, selection and scroll stay put.

export function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (!isSelected(old)) old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-keep")) {
    copyAttributes(old, fresh);
    morphChildren(old, fresh);
  }
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

// Children are paired by id, and those without one in their order among their kind.
function morphChildren(parent, fresh) {
  const kindOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const unpaired = Map.groupBy(parent.childNodes, kindOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const old = unpaired.get(kindOf(node))?.shift();
    if (old) morph(old, node);
    return old ?? node;
  });
  for (const nodes of unpaired.values()) nodes.forEach((node) => node.remove());
  arrange(parent, wanted);
}

// A node that is moved loses its focus and selection, so white space and then its neighbours move around it.
function arrange(parent, wanted) {
  const isInUse = (node) => node.contains(document.activeElement) || isSelected(node);
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node.parentNode === parent && node !== next) {
      const staysPut = isInUse(node);
      while (next !== node && (staysPut || next.nodeType === Node.TEXT_NODE)) {
        const passed = next;
        next = next.nextSibling;
        passed.remove();
      }
    }
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}
