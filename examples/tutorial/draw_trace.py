"""Draws rank 0's middle step of each ACCEL_TRACE file, to one scale: draw_trace.py FILE... > timeline.svg"""

import html
import json
import sys
from pathlib import Path

COLOURS = {"pass": "#cfe3f7", "bucket": "#fbd5a5", "wait": "#f6b8b8", "update": "#c9e8c5"}
LEFT, WIDTH, PANEL = 130, 610, 104

# A name, a start and an end in milliseconds.
Span = tuple[str, float, float]


def middle_step(file: str) -> list[Span]:
    """The step of median length, so that one hiccup does not make the picture."""
    steps: dict[int, list[Span]] = {}
    for event in json.loads(Path(file).read_text()):
        if event["ph"] == "X" and event["pid"] == 1 and event["name"].split()[0] in COLOURS:
            span = event["name"], event["ts"] / 1000, (event["ts"] + event["dur"]) / 1000
            steps.setdefault(event["args"]["step"], []).append(span)
    whole = []
    for spans in steps.values():
        first = min(start for _, start, _ in spans)
        if any(name == "update" for name, _, _ in spans):  # A trace lacks the last step's.
            whole.append([(name, start - first, end - first) for name, start, end in spans])
    return sorted(whole, key=length)[len(whole) // 2]


def length(step: list[Span]) -> float:
    return max(end for _, _, end in step)


def main(files: list[str]) -> None:
    steps = [middle_step(file) for file in files]
    scale = WIDTH / max(map(length, steps))
    size = f'width="760" height="{PANEL * len(steps) + 10}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="Helvetica, Arial, sans-serif" font-size="14">')
    print(f'<rect {size} fill="white"/>')
    for index, (file, step) in enumerate(zip(files, steps, strict=True)):
        top = PANEL * index
        title = f"{html.escape(Path(file).name)}: a step of {length(step):.1f} ms"
        print(f'<text x="16" y="{top + 26}" font-weight="bold">{title}</text>')
        print(f'<text x="16" y="{top + 56}">compute</text><text x="16" y="{top + 88}">communication</text>')
        for name, start, end in step:
            kind = name.split()[0]
            x, y, width = LEFT + start * scale, top + (70 if kind == "bucket" else 38), (end - start) * scale
            print(f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="26" fill="{COLOURS[kind]}" stroke="#555"/>')
            label = next((text for text in (name, name.split()[-1]) if 7 * len(text) < width), "")
            print(f'<text x="{x + width / 2:.1f}" y="{y + 18}" text-anchor="middle">{label}</text>')
    print("</svg>")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
