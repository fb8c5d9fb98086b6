// Draws one waterfall. Only a window of its rows is in the document, so that any size of trace stays quick.
const WINDOW = 600;

class Waterfall {
  constructor(section, { rows, traces }, onChoose) {
    Object.assign(this, { rows, traces, onChoose, box: section.querySelector(".rows") });
    this.matches = new Set();
    this.current = rows[0];
    this.first = 0;
    this.last = WINDOW;
    const above = [];
    rows.forEach((row, index) => {
      above[row.depth] = row;
      row.parent = above[row.depth - 1];
      row.hasChildren = rows[index + 1]?.depth > row.depth;
      row.folded = Boolean(row.run);
    });
    section.querySelector(".fold").onclick = () => this.foldAll(true);
    section.querySelector(".unfold").onclick = () => this.foldAll(false);
    this.box.onkeydown = (event) => this.press(event);
    this.draw();
  }

  foldAll(folded) {
    for (const row of this.rows) row.folded = folded;
    while (folded && this.current.parent) this.current = this.current.parent;
    this.reveal(this.current);
  }

  // Marks these rows, and unfolds what hides them.
  select(rows) {
    this.matches = new Set(rows);
    const opened = new Set();
    for (let row of rows) {
      while ((row = row.parent) && !opened.has(row)) opened.add(row);
    }
    for (const row of opened) row.folded = false;
    this.draw();
  }

  // Makes the row the current one, and brings it into view inside the box.
  reveal(row) {
    for (let above = row.parent; above; above = above.parent) above.folded = false;
    this.current = row;
    const hadFocus = this.box.contains(document.activeElement);
    this.draw();
    const { offsetTop, offsetHeight } = row.line;
    const margin = Math.min(72, this.box.clientHeight / 4);
    const lowest = offsetTop + offsetHeight + margin - this.box.clientHeight;
    this.box.scrollTop = Math.min(Math.max(this.box.scrollTop, lowest), offsetTop - margin);
    if (hadFocus) this.focus();
  }

  focus() {
    this.current.line.focus({ preventScroll: true });
    this.box.scrollIntoView({ block: "nearest" });
  }

  toggle(row) {
    row.folded = row.hasChildren && !row.folded;
    this.reveal(row);
  }

  press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey || !event.target.matches(".row")) return;
    const row = this.current;
    const at = this.visible.indexOf(row);
    const move = (to) => {
      this.reveal(this.visible[Math.min(Math.max(to, 0), this.visible.length - 1)]);
      if (!aside.hidden && !this.current.run) this.onChoose(this, this.current);
    };
    const actions = {
      ArrowDown: () => move(at + 1),
      ArrowUp: () => move(at - 1),
      PageDown: () => move(at + 20),
      PageUp: () => move(at - 20),
      Home: () => move(0),
      End: () => move(Infinity),
      ArrowRight: () => row.hasChildren && (row.folded ? this.toggle(row) : move(at + 1)),
      ArrowLeft: () =>
        row.hasChildren && !row.folded ? this.toggle(row) : move(this.visible.indexOf(row.parent ?? row)),
      " ": () => this.toggle(row),
      Enter: () => (row.run ? this.toggle(row) : (this.onChoose(this, row), aside.focus())),
    };
    if (!actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  }

  draw() {
    let hiddenBelow = Infinity;
    this.visible = this.rows.filter((row) => {
      if (row.depth > hiddenBelow) return false;
      hiddenBelow = row.folded ? row.depth : Infinity;
      return true;
    });
    const at = this.visible.indexOf(this.current);
    if (at < this.first || at >= this.last) {
      this.first = Math.max(at - WINDOW / 2, 0);
      this.last = this.first + WINDOW;
    }
    const lines = document.createDocumentFragment();
    let trace = -1;
    for (const row of this.visible.slice(this.first, this.last)) {
      if (trace !== (row.trace ?? 0)) lines.append(this.heading(this.traces[(trace = row.trace ?? 0)]));
      lines.append(this.updated(row));
    }
    if (this.first) lines.prepend(this.more(this.first, "earlier", () => (this.first = Math.max(this.first - WINDOW, 0))));
    if (this.last < this.visible.length) {
      lines.append(this.more(this.visible.length - this.last, "later", () => (this.last += WINDOW)));
    }
    const top = this.box.scrollTop;
    this.box.replaceChildren(lines);
    this.box.scrollTop = top;
  }

  more(count, where, widen) {
    const button = element("button", "link more", `Show more of ${count.toLocaleString("en")} ${where} rows`);
    button.tabIndex = -1; // The arrow keys go on past the window by themselves.
    button.onclick = () => (widen(), this.draw());
    return button;
  }

  heading({ title, state, facts, ticks }) {
    const axis = element("div", "axis", element("div", "ticks", ...ticks.map((tick) => element("span", "", tick))));
    if (this.traces.length === 1) return axis;
    const name = element("h3", "", title, " ", element("span", `mark ${state}`, state));
    return element("div", "trace", name, element("p", "dim", facts), axis);
  }

  updated(row) {
    const line = (row.line ??= this.line(row));
    line.tabIndex = row === this.current ? 0 : -1;
    line.ariaSelected = row === this.chosen;
    line.classList.toggle("chosen", row === this.chosen);
    line.classList.toggle("match", this.matches.has(row));
    if (row.hasChildren) line.ariaExpanded = !row.folded;
    return line;
  }

  line(row) {
    const { marks = [], hides = [] } = row;
    const mark = (className, text) => [" ", element("span", `mark ${className}`, text)];
    const toggle = element("span", "toggle");
    const words = element("div", "", element("span", "name", texts[row.name ?? 0]));
    if (row.run) words.append(...mark("count", `×${row.run.toLocaleString("en")}`));
    words.append(...marks.flatMap((word) => mark(word, word)));
    words.append(...hides.flatMap((text) => mark(`hidden ${text.includes("error") ? "error" : "cancelled"}`, text)));
    if (row.tokens) words.append(...mark("", `${row.tokens.toLocaleString("en")} tokens`));
    if (row.reason) words.append(element("div", "reason", texts[row.reason]));
    const label = element("div", "label", toggle, words);
    label.style.setProperty("--depth", row.depth);
    const bar = element("div", "bar");
    Object.assign(bar.style, { left: `${row.left ?? 0}%`, width: `${row.width ?? 0}%` });
    const time = element("span", "time", row.time);
    if (row.run) time.title = "The sum of their times";
    const line = element("div", `row c${row.colour ?? 0}`, label, element("div", "track", bar), time);
    line.classList.toggle("run", Boolean(row.run));
    line.classList.toggle("error", marks.includes("error"));
    line.classList.toggle("gone", Boolean(row.gone));
    Object.assign(line, { role: "treeitem", ariaLevel: row.depth + 1 });
    line.onclick = (event) => {
      if (row.run || (row.hasChildren && event.target === toggle)) this.toggle(row);
      else this.onChoose(this, row);
      this.focus();
    };
    return line;
  }
}
