"use strict";

const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const table = heading.closest("table");
  const isNumeric = heading.classList.contains("number");
  const before = heading.getAttribute("aria-sort");
  const ascending = before ? before === "descending" : !isNumeric;
  const compare = isNumeric ? (a, b) => a - b : collator.compare;
  const keyed = Array.from(table.tBodies[0].rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, key: isNumeric ? Number(cell.dataset.value) : cell.textContent };
  });
  keyed.sort((a, b) => (ascending ? 1 : -1) * compare(a.key, b.key));
  table.tBodies[0].replaceChildren(...keyed.map(({ row }) => row));
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
}

for (const heading of document.querySelectorAll("#summary th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  button.addEventListener("click", () => sortBy(heading));
  heading.append(button);
}

// Most sections of a large report wait in a <noscript>, so that the page loads quickly.
function unpack(section) {
  const packed = section.querySelector(":scope > noscript");
  if (packed) packed.outerHTML = packed.textContent;
}

function reveal(hash) {
  const section = document.getElementById(hash.slice(1));
  if (!section?.matches(".cache")) return;
  unpack(section);
  section.open = true;
}

document.addEventListener("toggle", ({ target }) => unpack(target), { capture: true });
document.addEventListener("click", ({ target }) => reveal(target.closest("a")?.hash ?? ""));
reveal(location.hash);
