// The embedded cases: decompression, filtering, search and CSV. This file does not touch the page.

async function decompressJson(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

// Returns the [name, value] pairs of a URL fragment. A literal `+`, `%` or `&` in a hand-typed id is kept.
function parseFragment(fragment) {
  const decode = (text) => {
    try {
      return decodeURIComponent(text);
    } catch {
      return text;
    }
  };
  return fragment
    .replace(/^#/, "")
    .split(/&(?=[^&=]+=)/)
    .map((part) => part.match(/^([^=]+)=(.*)$/s))
    .filter(Boolean)
    .map(([, name, value]) => [decode(name), decode(value)]);
}

function formatFragment(pairs) {
  return "#" + pairs.map((pair) => pair.map(encodeURIComponent).join("=")).join("&");
}

class CaseData {
  // `readChunk(index)` returns the base64 of a chunk: for each case, its card's HTML and then its CSV cells.
  constructor(index, readChunk) {
    Object.assign(this, index);
    this.readChunk = readChunk;
    this.facetByName = new Map(this.facets.map((facet) => [facet.name, facet]));
    this.records = new Array(this.ids.length);
    this.searchTexts = new Array(this.ids.length);
    this.chunkIndices = new Uint32Array(this.ids.length);
    this.chunkOffsets = [];
    this.chunkPromises = [];
    this.isLoaded = false;
    let offset = 0;
    this.chunkSizes.forEach((size, chunkIndex) => {
      this.chunkOffsets.push(offset);
      this.chunkIndices.fill(chunkIndex, offset, (offset += size));
    });
  }

  loadChunk(chunkIndex) {
    return (this.chunkPromises[chunkIndex] ??= decompressJson(this.readChunk(chunkIndex)).then((records) =>
      records.forEach((record, index) => {
        const row = this.chunkOffsets[chunkIndex] + index;
        this.records[row] = record;
        this.searchTexts[row] = record.slice(1).join("\n").toLowerCase();
      }),
    ));
  }

  loadRows(rows) {
    return Promise.all([...new Set(rows.map((row) => this.chunkIndices[row]))].map((index) => this.loadChunk(index)));
  }

  // Loads a few chunks at a time, so that the page stays responsive.
  loadAll() {
    const loadInBatches = async () => {
      const indices = [...this.chunkSizes.keys()];
      while (indices.length) await Promise.all(indices.splice(0, 4).map((index) => this.loadChunk(index)));
      this.isLoaded = true;
    };
    return (this.loadAllPromise ??= loadInBatches());
  }

  // Returns the rows that have one of the given values of each facet. An unknown facet or value matches no row.
  filterRows(rows, filters) {
    for (const [name, values] of groupByName(filters)) {
      const { labels, codes, rows: valueRows } = this.facetByName.get(name) ?? { labels: [], codes: [] };
      const isSelected = labels.map((label) => values.includes(label));
      const mask = new Uint8Array(this.ids.length);
      codes.forEach((code, index) => isSelected[code] && (mask[valueRows ? valueRows[index] : index] = 1));
      rows = rows.filter((row) => mask[row]);
    }
    return rows;
  }

  // Returns the rows that contain every word and "quoted phrase" of `query`. A query needs `loadAll` first.
  searchRows(query) {
    let rows = [...this.ids.keys()];
    for (const [, prefix = "", phrase, word] of query.matchAll(new RegExp(this.queryPattern, "g"))) {
      const cellIndex = this.columns.indexOf(prefix.slice(0, -1)) + 1;
      const term = ((cellIndex ? "" : prefix) + (phrase ?? word)).toLowerCase();
      const getText = (row) => (cellIndex ? this.records[row][cellIndex].toLowerCase() : this.searchTexts[row]);
      rows = rows.filter((row) => getText(row).includes(term));
    }
    return rows;
  }

  // Returns the number of `rows` with each label of `facet`.
  countValues(facet, rows) {
    const mask = new Uint8Array(this.ids.length);
    for (const row of rows) mask[row] = 1;
    const counts = facet.labels.map(() => 0);
    facet.codes.forEach((code, index) => (counts[code] += mask[facet.rows ? facet.rows[index] : index]));
    return counts;
  }

  getGroup(row) {
    return this.facets[0].labels[this.facets[0].codes[row]];
  }

  // The cells already have formulas escaped. The byte-order mark makes Excel read UTF-8.
  formatCsv(rows) {
    const formatLine = (cells) => cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n";
    return ["\ufeff", formatLine(this.header), ...rows.map((row) => formatLine(this.records[row].slice(1)))];
  }
}

function groupByName(pairs) {
  const valuesByName = new Map();
  for (const [name, value] of pairs) valuesByName.set(name, [...(valuesByName.get(name) ?? []), value]);
  return valuesByName;
}
