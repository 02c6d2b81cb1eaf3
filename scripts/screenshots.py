"""Plays the demo in tmux and draws what the terminal shows as PNG files."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

COLUMNS, ROWS = 116, 32
FONT_SIZE, CELL_WIDTH, CELL_HEIGHT, MARGIN = 20, 12, 24, 18
PATIENCE_SECONDS = 180
DARK = TerminalTheme(
    background=(24, 26, 32),
    foreground=(216, 220, 228),
    normal=[
        (24, 26, 32),
        (240, 113, 120),
        (152, 205, 121),
        (229, 192, 123),
        (97, 175, 239),
        (198, 146, 233),
        (86, 194, 206),
        (216, 220, 228),
    ],
)


def draw(capture: str, columns: int, theme: TerminalTheme = DARK) -> Image.Image:
    """Cell by cell, so that columns line up whatever the glyphs' own widths."""
    regular, bold = (ImageFont.truetype(f"DejaVuSansMono{face}.ttf", FONT_SIZE) for face in ("", "-Bold"))
    lines = Text.from_ansi(capture.removesuffix("\n")).split(allow_blank=True)
    size = (columns * CELL_WIDTH + 2 * MARGIN, len(lines) * CELL_HEIGHT + 2 * MARGIN)
    image = Image.new("RGB", size, theme.background_color)
    canvas, console = ImageDraw.Draw(image), Console()
    for row, line in enumerate(lines):
        x, y = MARGIN, MARGIN + row * CELL_HEIGHT
        for offset, character in enumerate(line.plain):
            style = line.get_style_at_offset(console, offset)
            ink = tuple(style.color.get_truecolor(theme) if style.color else theme.foreground_color)
            paper = tuple(theme.background_color)
            if style.dim:
                ink = tuple((11 * front + 9 * back) // 20 for front, back in zip(ink, paper))
            if style.reverse:
                ink, paper = paper, ink
            width = cell_len(character) * CELL_WIDTH
            canvas.rectangle((x, y, x + width, y + CELL_HEIGHT - 1), fill=paper)
            is_line = "─" <= character <= "╿"
            canvas.text((x, y), character, font=bold if style.bold and not is_line else regular, fill=ink)
            x += width
    return image


class Terminal:
    """A tmux server of its own, with the demo's scratch directory beside its socket."""

    def __init__(self, scratch: Path, out: Path) -> None:
        self.scratch, self.out = scratch, out

    def tmux(self, *arguments: str) -> str:
        command = ["tmux", "-u", "-f", "/dev/null", "-S", str(self.scratch / "tmux"), *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def press(self, *keys: str) -> None:
        self.tmux("send-keys", *keys)

    def wait_for(self, text: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while text not in (screen := self.tmux("capture-pane", "-p")):
            if time.monotonic() > deadline:
                raise TimeoutError(f"no {text!r} on:\n{screen}")
            time.sleep(0.05)

    def shoot(self, name: str, once_shown: str) -> None:
        self.wait_for(once_shown)
        draw(self.tmux("capture-pane", "-e", "-p", "-N"), COLUMNS).quantize(128).save(self.out / f"{name}.png")

    def approve(self) -> None:
        self.wait_for("a approve")
        self.press("a")
        self.wait_for("y apply")
        self.press("y")


@contextmanager
def demo(tfcompose: Path, out: Path, *arguments: str) -> Iterator[Terminal]:
    with tempfile.TemporaryDirectory() as scratch:
        terminal = Terminal(Path(scratch), out)
        command = ["env", "-u", "NO_COLOR", f"TMPDIR={scratch}", str(tfcompose), "demo", *arguments]
        terminal.tmux("start-server", ";", "set", "-g", "status", "off", ";", "set", "-g", "remain-on-exit", "on", ";",
                      "new-session", "-d", "-x", str(COLUMNS), "-y", str(ROWS), *command)  # fmt: skip
        try:
            yield terminal
            terminal.press("q")
            terminal.wait_for("Pane is dead")
        finally:
            terminal.tmux("kill-server")


def release_review_and_apply(terminal: Terminal) -> None:
    terminal.wait_for("Cannot approve")
    terminal.press("3", "u", "dns")
    terminal.shoot("lock", "> dns")
    terminal.press("Enter")
    terminal.wait_for("a approve")
    terminal.press("1", "g")
    terminal.shoot("overview", "Looked at")
    terminal.press("n", "n", "h")
    terminal.shoot("review", "Plan: database")
    terminal.press("v", "l")
    terminal.shoot("graph", "feeds  dns")
    terminal.press("Escape")
    terminal.wait_for("Plan: app")
    terminal.approve()
    terminal.shoot("apply", "node 2 is ready")
    terminal.wait_for("states written")


def fail(terminal: Terminal) -> None:
    terminal.wait_for("a approve")
    (nodes,) = terminal.scratch.glob("*/shop/cluster/batch.tf")
    (nodes.parent / "join.sh").write_text("echo 'vCPU quota exceeded in eu-west-1c'\nexit 1\n")
    nodes.write_text(nodes.read_text().replace("for node in 1 2 3; do sleep 1; echo node $node is ready; done", "sh join.sh"))
    terminal.press("p")
    terminal.wait_for("[PLAN]")
    terminal.approve()
    terminal.shoot("failure", "did not start")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tfcompose", type=Path)
    parser.add_argument("--s3-endpoint", required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(exist_ok=True)
    with demo(arguments.tfcompose, arguments.out, "--s3-endpoint", arguments.s3_endpoint) as terminal:
        release_review_and_apply(terminal)
    with demo(arguments.tfcompose, arguments.out) as terminal:
        fail(terminal)


if __name__ == "__main__":
    main()
