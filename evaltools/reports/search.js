// Adds a search box to each long static list of cases. Without scripts, the lists simply show in full.
for (const list of document.querySelectorAll(".et .cases")) {
  const cases = [...list.querySelectorAll(".case")];
  if (cases.length < 6) continue;
  const texts = cases.map((item) => item.textContent.toLowerCase());
  const searchInput = Object.assign(document.createElement("input"), { type: "search", placeholder: "Search these cases" });
  const matchCount = Object.assign(document.createElement("span"), { className: "note" });
  searchInput.setAttribute("aria-label", searchInput.placeholder);
  searchInput.addEventListener("input", () => {
    const terms = searchInput.value.toLowerCase().split(/\s+/).filter(Boolean);
    cases.forEach((item, i) => (item.hidden = !terms.every((term) => texts[i].includes(term))));
    matchCount.textContent = terms.length ? `${cases.filter((item) => !item.hidden).length} of ${cases.length} listed` : "";
  });
  list.prepend(searchInput, matchCount);
}
