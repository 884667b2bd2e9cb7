// The full case list of an exported page. Its state is the URL fragment: `case`, the search `q`, and the filters.
// Cards are HTML that the templates escaped. Every other text, the fragment's included, is inserted as text.

const PAGE_SIZE = 50;
const EXPANDED_CASE_COUNT = 5;
const MAX_PRINTED_CASES = 1000;
const MAX_SELECT_OPTIONS = 200;
const PRIMARY_FACETS = ["capability", "check"];
const FACET_TITLES = new Map([
  ["check", "failed check"],
  ["slice", "discovered slice"],
  ["scorer", "scored by"],
  ["changed_score", "changed score"],
  ["behavior:expected", "should"],
  ["behavior:detected", "detected behavior"],
]);

const formatCount = (count) => count.toLocaleString("en-US");
const getFacetTitle = (name) => FACET_TITLES.get(name) ?? name.replace(/^(expected|predicted)_label:(.*)/s, "$1 label ($2)");
const truncateText = (text) => (text.length > 80 ? text.slice(0, 79) + "…" : text);

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

class CaseList {
  constructor(root, data) {
    this.root = root;
    this.data = data;
    this.parts = Object.fromEntries([...root.querySelectorAll("[data-part]")].map((part) => [part.dataset.part, part]));
    this.renderCount = 0;
    this.rows = [];
    const { search, more, download } = this.parts;
    search.addEventListener("input", () => this.setValue("q", search.value || null, "replaceState"));
    more.addEventListener("click", () => this.appendPage());
    download.addEventListener("click", () => this.downloadCsv());
    this.selects = data.facets.slice(1).flatMap((facet) => (facet.labels.length ? [this.addSelect(facet)] : []));
    this.parts.otherFilters.parentElement.hidden = !this.parts.otherFilters.children.length;
    document.addEventListener("click", (event) => this.handleClick(event));
    addEventListener("hashchange", () => this.render(true));
    addEventListener("beforeprint", () => this.renderPrintedCases());
    addEventListener("afterprint", () => this.parts.printed.replaceChildren());
  }

  addSelect(facet) {
    const select = createElement("select", { name: facet.name });
    select.addEventListener("change", () => this.setValue(facet.name, facet.labels[select.value] ?? null));
    const parent = PRIMARY_FACETS.includes(facet.name) ? this.parts.filters : this.parts.otherFilters;
    parent.append(
      createElement("label", {}, createElement("span", { className: "label" }, getFacetTitle(facet.name)), select),
    );
    return [facet, select];
  }

  // Replaces the values of `name` in the fragment, or removes them if `value` is null.
  setValue(name, value, historyMethod = "pushState") {
    const pairs = parseFragment(location.hash).filter(([key]) => key !== name && key !== "case");
    history[historyMethod](null, "", formatFragment(value === null ? pairs : [...pairs, [name, value]]));
    this.render(false);
  }

  handleClick(event) {
    const source = event.target.closest("[data-filter]");
    const isTextSelection = !event.target.closest("a") && !getSelection().isCollapsed;
    if (!source || isTextSelection || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.pushState(null, "", "#" + source.dataset.filter);
    this.render(true);
  }

  async render(shouldScroll) {
    const renderCount = ++this.renderCount;
    const { data, parts } = this;
    const pairs = parseFragment(location.hash);
    const getValue = (name) => pairs.find(([key]) => key === name)?.[1];
    const [caseId, query = ""] = [getValue("case"), getValue("q")];
    const filters = pairs.filter(([name]) => name !== "case" && name !== "q");
    if (parts.search.value !== query) parts.search.value = query;
    this.root.ariaBusy = "true";
    if (query && !data.isLoaded) {
      parts.status.textContent = "Searching…";
      await data.loadAll();
    }
    if (renderCount !== this.renderCount) return;
    const searchedRows = data.searchRows(query);
    const rows = data.filterRows(searchedRows, filters);
    const linkedRow = data.ids.indexOf(caseId);
    await data.loadRows([...rows.slice(0, PAGE_SIZE), Math.max(linkedRow, 0)]);
    if (renderCount !== this.renderCount) return;
    Object.assign(this, { rows, isFiltered: Boolean(query || filters.length) });
    this.renderControls(filters, searchedRows, rows);
    this.renderLinkedCase(caseId, linkedRow);
    parts.cards.replaceChildren(
      ...rows.slice(0, PAGE_SIZE).map((row, index) => this.createCard(row, index < EXPANDED_CASE_COUNT)),
    );
    this.updateMoreButton();
    this.root.ariaBusy = "false";
    if (shouldScroll && pairs.length) this.root.scrollIntoView();
  }

  renderControls(filters, searchedRows, rows) {
    const { data, parts } = this;
    const getValues = (facet) => filters.filter(([name]) => name === facet.name).map(([, value]) => value);
    // A facet's counts ignore its own filter, so that its other values remain.
    const countValues = (facet) => {
      const otherFilters = filters.filter(([name]) => name !== facet.name);
      return data.countValues(facet, getValues(facet).length ? data.filterRows(searchedRows, otherFilters) : rows);
    };
    const createButton = (text, isPressed, name, value) =>
      createElement(
        "button",
        { type: "button", ariaPressed: isPressed, onclick: () => this.setValue(name, value) },
        text,
      );

    const groupFacet = data.facets[0];
    const [groupCounts, selectedGroups] = [countValues(groupFacet), getValues(groupFacet)];
    const groupButtons = data.groups
      .filter((group) => groupFacet.labels.includes(group))
      .map((group) => {
        const text = `${group} (${formatCount(groupCounts[groupFacet.labels.indexOf(group)])})`;
        return createButton(text, String(selectedGroups.includes(group)), groupFacet.name, group);
      });
    const focusedIndex = [...parts.groups.children].indexOf(document.activeElement);
    parts.groups.replaceChildren(
      createButton("all", String(!selectedGroups.length), groupFacet.name, null),
      ...groupButtons,
    );
    parts.groups.children[focusedIndex]?.focus();

    for (const [facet, select] of this.selects) {
      const [counts, selectedCode] = [countValues(facet), facet.labels.indexOf(getValues(facet)[0])];
      const codes = [...counts.keys()].filter((code) => counts[code]).slice(0, MAX_SELECT_OPTIONS);
      const options = [...new Set(selectedCode < 0 ? codes : [...codes, selectedCode])].map(
        (code) => new Option(`${truncateText(facet.labels[code])} (${formatCount(counts[code])})`, code),
      );
      select.replaceChildren(new Option("any", -1), ...options);
      select.value = selectedCode;
    }
    parts.chips.replaceChildren(
      ...[...groupByName(filters)].map(([name, values]) =>
        createButton(
          `${truncateText(getFacetTitle(name))}: ${truncateText(values.join(" or "))} ✕`,
          "true",
          name,
          null,
        ),
      ),
    );
    parts.status.textContent = `${formatCount(rows.length)} of ${formatCount(data.ids.length)} cases in this page`;
    parts.download.disabled = !rows.length;
  }

  renderLinkedCase(caseId, row) {
    const { linked } = this.parts;
    if (caseId === undefined) return linked.replaceChildren();
    const missingNote = `This page has no case with the id "${truncateText(caseId)}".`;
    linked.replaceChildren(
      row < 0 ? createElement("p", { className: "banner unsure" }, missingNote) : this.createCard(row, true),
    );
  }

  createCard(row, isOpen) {
    const card = createElement("template", { innerHTML: this.data.records[row][0] }).content.firstElementChild;
    const fragment = formatFragment([["case", this.data.ids[row]]]);
    const link = createElement("a", { href: fragment, className: "permalink" }, "Link to this case");
    link.dataset.filter = fragment.slice(1);
    card.append(link);
    card.open = isOpen;
    return card;
  }

  updateMoreButton() {
    const remainingCount = this.rows.length - this.parts.cards.children.length;
    this.parts.more.hidden = !remainingCount;
    this.parts.more.textContent = `Show more (${formatCount(remainingCount)} left)`;
  }

  async appendPage() {
    const [renderCount, { cards }] = [this.renderCount, this.parts];
    const offset = cards.children.length;
    const rows = this.rows.slice(offset, offset + 2 * PAGE_SIZE);
    await this.data.loadRows(rows);
    if (renderCount !== this.renderCount || offset !== cards.children.length) return;
    cards.append(...rows.map((row) => this.createCard(row, false)));
    this.updateMoreButton();
  }

  async downloadCsv() {
    const { rows, data } = this;
    await data.loadRows(rows);
    const href = URL.createObjectURL(new Blob(data.formatCsv(rows), { type: "text/csv" }));
    createElement("a", { href, download: "cases.csv" }).click();
  }

  // Printing cannot wait for decompression, so until that is complete the static lists are printed instead.
  renderPrintedCases() {
    const { data, parts } = this;
    const rows = this.isFiltered
      ? this.rows
      : this.rows.filter((row) => !data.passingGroups.includes(data.getGroup(row)));
    const printedRows = rows.slice(0, MAX_PRINTED_CASES);
    const canPrint = this.root.ariaBusy === "false" && printedRows.every((row) => data.records[row]);
    document.body.classList.toggle("print-static-cases", !canPrint);
    if (!canPrint) return;
    const scope = this.isFiltered
      ? `match the filters${parts.search.value && ` and the search "${parts.search.value}"`}`
      : "changed or did not pass";
    const remedy =
      rows.length > printedRows.length ? " Filter the list to print the others, or export them as CSV." : "";
    const note = `Printed: ${formatCount(printedRows.length)} of the ${formatCount(rows.length)} cases that ${scope}.${remedy}`;
    parts.printed.replaceChildren(
      createElement("p", {}, note),
      ...printedRows.map((row) => this.createCard(row, true)),
    );
  }
}

// Makes a link of each element that has a filter, so that it also works with a keyboard and in a new tab.
function linkFilterSources() {
  for (const source of document.querySelectorAll("[data-filter]:not(svg *)")) {
    const href = "#" + source.dataset.filter;
    const container = source.cells?.[0] ?? source;
    if (source.matches("a")) Object.assign(source, { href, hidden: false });
    else container.append(createElement("a", { href, title: "Show these cases" }, ...container.childNodes));
  }
}

async function initializeCaseList(root) {
  const templates = root.parentElement.querySelectorAll("template");
  const readTemplate = (index) => templates[index].content.textContent;
  const data = new CaseData(await decompressJson(readTemplate(0)), (chunkIndex) => readTemplate(chunkIndex + 1));
  linkFilterSources();
  const caseList = new CaseList(root, data);
  document.querySelector(".static-cases")?.before(root);
  document.body.classList.add("has-case-list");
  root.hidden = false;
  await caseList.render(true);
  await data.loadAll();
  root.dataset.loaded = "";
}

document.querySelectorAll(".case-list").forEach(initializeCaseList);
