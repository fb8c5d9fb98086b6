"""What a question looks like in the terminal: progress, the streamed answer, the tree and the link."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.progress_bar import ProgressBar
from rich.segment import Segment
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from onetree.agents.surrogates import mended
from onetree.agents.turn import Progress
from onetree.analysis.text import one_line, printable
from onetree.analysis.tree import Tree
from onetree.analysis.views.terminal import tree_table, waterfall

_SHORT_TREE = 45  # A tree of more spans than this is folded.
OFFLINE_NOTICE = "The offline model is not an LLM: it quotes documentation. For an LLM, set ONETREE_MODEL."


class _Streaming:
    """The end of the answer so far, and a line for each agent at work. It never outgrows the window."""

    def __init__(self) -> None:
        self._chunks: list[str] = []
        self._agents: dict[str, Progress] = {}
        self._spinner = Spinner("dots", style="cyan")

    def text(self, chunk: str) -> None:
        self._chunks.append(chunk)

    def progress(self, update: Progress) -> None:
        self._agents[update.agent] = update

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = max(console.height - 4, 1)
        lines = console.render_lines(
            _Markdown("".join(self._chunks)[-20_000:]), options.update(height=None), pad=False
        )
        for line in lines[-room:]:
            yield from (*line, Segment.line())
        working = [each for each in list(self._agents.values()) if each.state == "working"]
        # The first is the parent, which is shown only until a child or the answer has something to say,
        # and while it waits for its model.
        waiting = [each for each in working if each.waits_for_model]
        shown = working[1:] or (waiting if self._chunks else working)
        status = "   ".join(f"{each.agent}: {each.note or 'working'}" for each in shown) or "answering"
        self._spinner.update(text=Text(one_line(status), "dim", no_wrap=True, overflow="ellipsis"))
        yield self._spinner


class Screen:
    def __init__(self) -> None:
        self.out = Console(highlight=False, markup=False, emoji=False)
        if not self.out.is_terminal:  # A file or a pipe has room for whole names.
            self.out.width = max(self.out.width, 120)
        self._err = Console(highlight=False, markup=False, emoji=False, stderr=True)

    @contextmanager
    def streaming(self) -> Iterator[_Streaming]:
        """Follow a turn. It is wiped at the end, when `answer` prints the whole text."""
        view = _Streaming()
        if not self.out.is_interactive:
            yield view
            return
        with Live(view, console=self.out, transient=True, refresh_per_second=10):
            yield view

    @contextmanager
    def progress_bar(self, done: int, total: int, doing: str) -> Iterator[None]:
        """It is drawn on standard error, so that it shows while the answers go to a file."""
        if not self._err.is_interactive:
            yield
            return
        row = Table.grid(padding=(0, 1))
        status = Text(one_line(f"{done:,}/{total:,} {doing}"), "dim")
        status.truncate(max(self._err.width - 25, 10), overflow="ellipsis")
        row.add_row(Spinner("dots", style="cyan"), ProgressBar(total, done, width=20), status)
        with Live(row, console=self._err, transient=True, refresh_per_second=10, redirect_stdout=False):
            yield

    def question(self, text: str) -> None:
        self.out.print(Text(f"> {one_line(text)}", "bold"), soft_wrap=True)

    def answer(self, text: str) -> None:
        if self.out.is_terminal:
            self.out.print(_Markdown(text), "")
        else:
            self.out.print(printable(text), "", sep="\n", soft_wrap=True)

    def tree(self, tree: Tree) -> None:
        if len(tree.spans) > _SHORT_TREE:
            self.out.print(*waterfall(tree, self.out.width), sep="\n", soft_wrap=True)
        elif tree.spans:
            self.out.print(tree_table(tree))

    def note(self, text: str) -> None:
        self.out.print(Text(printable(text), "dim"), soft_wrap=True)

    def link(self, label: str, url: str) -> None:
        self.out.print(Text.assemble((f"{label} ", "dim"), (one_line(url), "underline")), soft_wrap=True)

    def warn(self, text: str) -> None:
        self._err.print(Text(one_line(text), "yellow"), soft_wrap=True)


class _Markdown(Markdown):
    """Parsing decodes escapes such as `%1B` and `&#x202E;`, so what is written is checked once more."""

    def __init__(self, text: str) -> None:
        # Without hyperlinks, a link's address is shown and cannot hide behind its text.
        super().__init__(printable(mended(text)), hyperlinks=False, code_theme="ansi_dark")

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for rendered in super().__rich_console__(console, options):
            segments = [rendered] if isinstance(rendered, Segment) else console.render(rendered, options)
            for segment in segments:
                yield Segment(_without_controls(segment.text), segment.style)


def _without_controls(text: str) -> str:
    """They are left out and not spelled out, because the lines have their widths by now."""
    if printable(text) == text:
        return text
    return "".join(character for character in text if printable(character) == character)
