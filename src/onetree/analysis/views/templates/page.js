// Draws the waterfalls. Whatever comes from a trace is set as text, never as HTML.
const PAGE = 1500;
const aside = document.querySelector("aside");

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

class Waterfall {
  constructor(section, rows) {
    this.rows = rows;
    this.box = section.querySelector(".rows");
    this.limit = PAGE;
    rows.forEach((row, index) => {
      row.hasChildren = rows[index + 1]?.depth > row.depth;
      row.folded = Boolean(row.run);
    });
    section.querySelector(".fold").onclick = () => this.foldAll(true);
    section.querySelector(".unfold").onclick = () => this.foldAll(false);
    this.draw();
  }

  foldAll(folded) {
    for (const row of this.rows) row.folded = folded;
    this.draw();
  }

  visible() {
    let hiddenBelow = Infinity;
    return this.rows.filter((row) => {
      if (row.depth > hiddenBelow) return false;
      hiddenBelow = row.folded ? row.depth : Infinity;
      return true;
    });
  }

  draw() {
    const visible = this.visible();
    const lines = document.createDocumentFragment();
    for (const row of visible.slice(0, this.limit)) lines.append((row.line ??= this.line(row)));
    if (visible.length > this.limit) {
      const more = element("button", "more", `Show more of ${(visible.length - this.limit).toLocaleString()} rows`);
      more.onclick = () => {
        this.limit += PAGE;
        this.draw();
      };
      lines.append(more);
    }
    this.box.replaceChildren(lines);
    for (const row of visible.slice(0, this.limit)) {
      if (row.hasChildren) row.line.querySelector(".toggle").ariaExpanded = !row.folded;
    }
  }

  line(row) {
    const { marks = [], notes = [] } = row;
    const toggle = element(row.hasChildren ? "button" : "span", "toggle");
    const label = element("div", "label", toggle, element("button", "name", row.name));
    label.style.paddingLeft = `min(${row.depth * 12}px, 55%)`;
    if (row.run) label.append(element("span", "mark count", `×${row.run.toLocaleString()}`));
    for (const mark of marks) label.append(element("span", `mark ${mark}`, mark));
    if (row.tokens) label.append(element("span", "mark", `${row.tokens.toLocaleString()} tokens`));
    const bar = element("div", "bar");
    Object.assign(bar.style, { left: `${row.left ?? 0}%`, width: `${row.width ?? 0}%` });
    const line = element("div", `row c${row.colour}`, label, element("div", "track", bar), element("span", "time", row.time));
    line.classList.toggle("run", Boolean(row.run));
    line.classList.toggle("error", marks.includes("error"));
    line.classList.toggle("gone", notes.some((note) => note.startsWith("removed")));
    line.title = [row.name, ...notes].join("\n");
    if (row.hasChildren) toggle.ariaLabel = "Fold or unfold";
    line.onclick = (event) => {
      if (!row.run && !(row.hasChildren && event.target === toggle)) return choose(row);
      const top = this.box.scrollTop;
      row.folded = !row.folded;
      this.draw();
      this.box.scrollTop = top;
      toggle.focus({ preventScroll: true });
    };
    return line;
  }
}

// Marks the span, and what it was or became on the other side, and shows its details.
function choose(row) {
  for (const { rows, box } of waterfalls) {
    for (const other of rows) {
      const isTwin = Boolean(row?.twin) && other.twin === row.twin;
      other.line?.classList.toggle("chosen", other === row || isTwin);
      if (isTwin && other !== row && other.line?.isConnected) {
        box.scrollTop = other.line.offsetTop - box.offsetTop - 96;
      }
    }
  }
  aside.hidden = !row;
  if (!row) return;
  aside.querySelector("h2").textContent = row.name;
  const parts = (row.notes ?? []).map((note) => element("p", "", note));
  if (!row.details) parts.push(element("p", "", "This trace is too large for the page to hold every span's details."));
  for (const [title, pairs] of row.details ?? []) {
    if (title) parts.push(element("h3", "", title));
    parts.push(element("dl", "", ...pairs.flatMap(([key, value]) => [element("dt", "", key), element("dd", "", value)])));
  }
  aside.querySelector(".facts").replaceChildren(...parts);
  aside.scrollTop = 0;
  row.line.scrollIntoView({ block: "nearest" });
}

const sides = JSON.parse(document.getElementById("rows").textContent);
const waterfalls = [...document.querySelectorAll(".side")].map((section, index) => new Waterfall(section, sides[index]));
aside.querySelector("button").onclick = () => choose(null);
addEventListener("keydown", (event) => event.key === "Escape" && choose(null));
