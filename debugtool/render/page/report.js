"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const search = document.getElementById("search");
const sections = all(".section");
const cells = all("#ranks a");
let openedBySearch = [];

function reveal(element) {
  for (let box = element.closest("details"); box; box = box.parentElement.closest("details")) {
    if (!box.open) openedBySearch.push(box);
    box.open = true;
  }
}

// A number, with or without "rank" before it, finds that rank's group. Anything else is looked for in the text.
function sectionsMatching(query) {
  const rank = /^(?:rank )?(\d+)$/.exec(query)?.[1];
  const cell = cells.find((candidate) => candidate.dataset.rank === rank);
  if (cell) return sections.filter((section) => `#${section.id}` === cell.hash);
  return sections.filter((section) => {
    const lines = all(":scope > summary, .call, h4, p, .quote > div", section);
    const hits = lines.filter((line) => line.textContent.toLowerCase().includes(query));
    for (const hit of hits) {
      hit.classList.add("hit");
      reveal(hit);
    }
    return hits.length > 0;
  });
}

search.addEventListener("input", () => {
  const query = search.value.trim().toLowerCase();
  for (const hit of all(".hit")) hit.classList.remove("hit");
  for (const box of openedBySearch) box.open = false;
  openedBySearch = [];
  const matching = new Set(query ? sectionsMatching(query) : sections);
  const targets = new Set([...matching].map((section) => `#${section.id}`));
  for (const section of sections) section.hidden = !matching.has(section);
  for (const figure of all(".figure")) figure.hidden = Boolean(query);
  for (const cell of cells) cell.classList.toggle("faded", Boolean(query) && !targets.has(cell.hash));
  if (query) matching.forEach(reveal);
  document.getElementById("found").value = query ? `${matching.size} of ${sections.length} sections` : "";
});

document.getElementById("unfold").addEventListener("change", (event) => {
  for (const fold of all("details.fold")) fold.open = event.target.checked;
});

document.addEventListener("click", (event) => {
  const target = document.getElementById(event.target.closest("a[href]")?.hash.slice(1));
  if (target) {
    target.hidden = false;
    target.open = true;
  }
});
