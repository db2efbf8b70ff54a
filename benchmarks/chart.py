"""Draws the races in a file of saved figures: python -m benchmarks.chart FIGURES.json > docs/images/races.svg"""

import json
import re
import sys
from pathlib import Path

_LEFT, _WIDTH, _BAR = 230, 380, 18
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2430 } .ours { fill: #4f5fe8 } .peer { fill: #a9afc0 }
.case, .title { font-weight: 600 } .title { font-size: 14px } .paper { fill: #fff }
"""

figures = {case: systems for case, systems in json.loads(Path(sys.argv[1]).read_text()).items() if len(systems) > 1}
rates = sorted(int(found[1]) for case in figures if (found := re.fullmatch(r"orders rate=(\d+)", case)))
orders = {f"{rate:,} a second": figures[f"orders rate={rate}"] for rate in rates}
sections = [
    ("Steady orders: CPU µs a message, service and database together. Less is better.", "CPU us/msg", orders),
    ("Steady orders: p99 lateness in ms. Less is better.", "p99 ms", orders),
    ("Backlogs: messages a second, stored and then released. More is better.", "msg/s", figures),
]

parts, y = [], 8
for title, figure, cases in sections:
    cases = {case: systems for case, systems in cases.items() if any(figure in each for each in systems.values())}
    if cases:
        parts.append(f'<text class="title" x="10" y="{y + 16}">{title}</text>')
        y += 30
    for case, systems in cases.items():
        most = max(each.get(figure, 0) for each in systems.values())
        parts.append(f'<text class="case" x="10" y="{y + 13}">{case}</text>')
        for system, each in systems.items():
            width, kind = _WIDTH * each.get(figure, 0) / most, "ours" if system == "jorel" else "peer"
            shown = f"{each[figure]:,.0f}" if each else "failed"
            parts.append(f'<text x="{_LEFT - 8}" y="{y + 13}" text-anchor="end">{system}</text>')
            parts.append(f'<rect class="{kind}" x="{_LEFT}" y="{y}" width="{width:.1f}" height="{_BAR - 2}" rx="2"/>')
            parts.append(f'<text x="{_LEFT + width + 6:.1f}" y="{y + 13}">{shown}</text>')
            y += _BAR
        y += 12
parts.append(f'<text x="10" y="{y + 10}">Each group of bars has its own scale.</text>')
y += 22
print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 {y}" width="680"><style>{_STYLE}</style>')
print(f'<rect class="paper" width="680" height="{y}" rx="6"/>')
print(*parts, "</svg>", sep="\n")
