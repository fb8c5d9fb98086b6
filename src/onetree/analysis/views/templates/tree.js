// Draws one waterfall. Its rows are kept in blocks, and only the blocks near the view have lines in the document,
// so that any size of trace scrolls. A line is never replaced while it is in view, which keeps the scroll position.
const ROWS_IN_A_BLOCK = 100;
const USUAL_ROW_HEIGHT = 23;

class Waterfall {
  constructor(section, { rows, traces }, onChoose) {
    this.rows = rows;
    this.traces = traces;
    this.onChoose = onChoose;
    this.box = section.querySelector(".rows");
    this.list = this.box.firstElementChild;
    this.matches = new Set();
    this.current = rows[0];
    this.blocks = new Map();

    const above = [];
    let block;
    rows.forEach((row, index) => {
      above[row.depth] = row;
      row.parent = above[row.depth - 1];
      row.hasChildren = rows[index + 1]?.depth > row.depth;
      row.startsTrace = index === 0 || rows[index - 1].trace !== row.trace;
      row.folded = Boolean(row.run);
      if (index % ROWS_IN_A_BLOCK === 0) {
        block = { rows: [], element: this.list.appendChild(element("div", "")) };
        this.blocks.set(block.element, block);
      }
      block.rows.push(row);
      row.block = block;
    });
    this.draw();

    const nearView = new IntersectionObserver((changes) => this.follow(changes), { root: this.box, rootMargin: "300%" });
    for (const each of this.blocks.keys()) nearView.observe(each);
    section.querySelector(".fold").addEventListener("click", () => this.foldAll(true));
    section.querySelector(".unfold").addEventListener("click", () => this.foldAll(false));
    this.box.addEventListener("keydown", (event) => this.press(event));
  }

  // Fills the blocks that come near the view, and empties those that leave it.
  follow(changes) {
    for (const { target, isIntersecting } of changes) {
      const block = this.blocks.get(target);
      if (isIntersecting) this.fill(block);
      else if (block !== this.current.block) this.empty(block);
    }
  }

  // Gives each visible row of the block a line, and leaves the lines that are already there in place.
  fill(block) {
    block.isFilled = true;
    block.element.style.height = "";
    let previous = null;
    for (const row of block.rows) {
      if (!row.isVisible) {
        row.line?.remove();
        row.line = null;
        continue;
      }
      if (!row.line) {
        row.line = this.line(row);
        block.element.insertBefore(row.line, previous ? previous.nextSibling : block.element.firstChild);
        if (row.startsTrace) row.line.before(this.heading(this.traces[row.trace ?? 0]));
      }
      this.update(row);
      previous = row.line;
    }
  }

  empty(block) {
    if (!block.isFilled) return;
    block.isFilled = false;
    block.element.style.height = `${block.element.getBoundingClientRect().height}px`;
    block.element.replaceChildren();
    for (const row of block.rows) row.line = null;
  }

  // Brings the document in line with what is folded, chosen and matched.
  draw() {
    for (const row of this.rows) row.isVisible = !row.parent || (row.parent.isVisible && !row.parent.folded);
    for (const block of this.blocks.values()) {
      const count = block.rows.filter((row) => row.isVisible).length;
      block.element.hidden = count === 0;
      if (block.isFilled || block === this.current.block) this.fill(block);
      else if (count !== block.count) block.element.style.height = `${count * USUAL_ROW_HEIGHT}px`;
      block.count = count;
    }
  }

  foldAll(folded) {
    for (const row of this.rows) row.folded = folded;
    while (folded && this.current.parent) this.current = this.current.parent;
    this.list.style.minHeight = "";
    this.draw();
  }

  toggle(row) {
    // If the list got shorter than the part that is in view, the browser would scroll it.
    this.list.style.minHeight = `${this.box.scrollTop + this.box.clientHeight}px`;
    row.folded = row.hasChildren && !row.folded;
    this.makeCurrent(row);
  }

  unfoldAbove(rows) {
    const seen = new Set();
    for (const row of rows) {
      for (let above = row.parent; above && !seen.has(above); above = above.parent) {
        seen.add(above);
        above.folded = false;
      }
    }
  }

  // The current row is the one that the keys act on.
  makeCurrent(row) {
    this.unfoldAbove([row]);
    this.current = row;
    this.draw();
  }

  focus() {
    this.current.line.focus({ preventScroll: true });
  }

  scrollToCurrent() {
    this.fillAroundCurrent();
    this.current.line.scrollIntoView({ block: "nearest" });
  }

  // Scrolls this box alone, so that its current row is level with that of the other waterfall, or else in the box.
  alignWith(other) {
    this.fillAroundCurrent();
    const box = this.box.getBoundingClientRect();
    const line = this.current.line.getBoundingClientRect();
    const level = other.current.line.getBoundingClientRect().top;
    this.box.scrollTop += line.top - Math.max(Math.min(level, box.bottom - line.height), box.top);
  }

  // The height of an empty block is a guess. If it were filled after a jump, it would push the row out of view.
  fillAroundCurrent() {
    const visible = this.rows.filter((row) => row.isVisible);
    const at = visible.indexOf(this.current);
    const near = visible.slice(Math.max(at - ROWS_IN_A_BLOCK, 0), at + ROWS_IN_A_BLOCK);
    for (const block of new Set(near.map((row) => row.block))) this.fill(block);
  }

  press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const row = this.current;
    const visible = this.rows.filter((each) => each.isVisible);
    const at = visible.indexOf(row);
    const isOpen = row.hasChildren && !row.folded;
    const move = (to) => {
      this.makeCurrent(visible[Math.min(Math.max(to, 0), visible.length - 1)]);
      this.focus();
      this.scrollToCurrent();
      if (!aside.hidden && !this.current.run) this.onChoose(this, this.current);
    };
    const actions = {
      ArrowDown: () => move(at + 1),
      ArrowUp: () => move(at - 1),
      PageDown: () => move(at + 20),
      PageUp: () => move(at - 20),
      Home: () => move(0),
      End: () => move(Infinity),
      ArrowRight: () => (row.folded ? this.toggle(row) : move(isOpen ? at + 1 : at)),
      ArrowLeft: () => (isOpen ? this.toggle(row) : move(visible.indexOf(row.parent ?? row))),
      " ": () => this.toggle(row),
      Enter: () => {
        this.activate(row);
        if (!row.run) aside.focus({ preventScroll: true });
      },
    };
    if (!actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  }

  activate(row) {
    if (row.run) this.toggle(row);
    else this.onChoose(this, row);
  }

  heading({ title, state, facts, ticks }) {
    const axis = element("div", "axis", element("div", "ticks", ...ticks.map((tick) => element("span", "", tick))));
    if (this.traces.length === 1) return axis;
    const name = element("h3", "", title, " ", element("span", `mark ${state}`, state));
    return element("div", "trace", name, element("p", "dim", facts), axis);
  }

  update(row) {
    const { line } = row;
    line.tabIndex = row === this.current ? 0 : -1;
    line.ariaSelected = row === this.chosen;
    line.classList.toggle("chosen", row === this.chosen);
    line.classList.toggle("match", this.matches.has(row));
    if (row.hasChildren) line.ariaExpanded = !row.folded;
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
    line.addEventListener("click", (event) => {
      const isSelectingText = !getSelection().isCollapsed && line.contains(getSelection().focusNode);
      if (row.hasChildren && event.target === toggle) this.toggle(row);
      else if (isSelectingText) this.makeCurrent(row);
      else this.activate(row);
      this.focus();
    });
    return line;
  }
}
