"""Turns the output of `tmux capture-pane -e`, 80 columns wide, into an SVG picture."""

import html
import re
import sys

CELL, ROW, MARGIN, COLUMNS = 9, 20, 14, 80
PAPER, INK = "#161b22", "#e6edf3"
COLOURS = [PAPER, "#ff7b72", "#56d364", "#e3b341", "#79c0ff", "#d2a8ff", "#56d4dd", INK]


class Pen:
    """The attributes that SGR sequences have set so far."""

    def __init__(self) -> None:
        self.colour = INK
        self.modes: set[int] = set()

    def take(self, parameters: str) -> None:
        codes = (int(code or 0) for code in parameters.split(";"))
        for code in codes:
            if code in (0, 39):
                self.colour = INK
            if code == 0:
                self.modes.clear()
            elif code == 38:
                _, index = next(codes), next(codes)
                self.colour = COLOURS[index % 8]
            elif 30 <= code <= 37:
                self.colour = COLOURS[code - 30]
            else:
                self.modes.add(code)

    def draw(self, text: str, column: int, row: int) -> str:
        x, y, colour = MARGIN + column * CELL, MARGIN + row * ROW, self.colour
        shapes = ""
        if 7 in self.modes:
            shapes = f'<rect x="{x}" y="{y}" width="{len(text) * CELL}" height="{ROW}" fill="{colour}"/>'
            colour = PAPER
        if not text.strip():
            return shapes
        style = ' font-weight="bold"' * (1 in self.modes) + ' opacity=".6"' * (2 in self.modes)
        place = f'x="{x}" y="{y + 15}" textLength="{len(text) * CELL}"'
        return f'{shapes}<text {place} fill="{colour}"{style} xml:space="preserve">{html.escape(text)}</text>'


def main() -> None:
    lines, pen = sys.stdin.read().splitlines(), Pen()
    size = f'width="{COLUMNS * CELL + 2 * MARGIN}" height="{len(lines) * ROW + 2 * MARGIN}"'
    font = 'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="15"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} style="white-space:pre">')
    print(f'<title>cordon top</title><rect {size} rx="8" fill="{PAPER}"/>')
    for row, line in enumerate(lines):
        column = 0
        for index, piece in enumerate(re.split(r"\x1b\[([0-9;]*)m", line)):
            if index % 2:
                pen.take(piece)
            else:
                print(pen.draw(piece, column, row), end="")
                column += len(piece)
        print()
    print("</svg>")


if __name__ == "__main__":
    main()
